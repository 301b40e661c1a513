"""Works out the id and the hash that format 1 gave each eval test, so that what it stored still matches."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from pytest_vf.plugin import private
from pytest_vf.plugin.collect.case_ids import counted
from pytest_vf.tasks.case_identity import Parameter, without_numbers
from pytest_vf.tasks.former.case_hash import Code, FormerIdentity


class FormerCases:
    """Gives out the former identities of one taskset's cases. `items` are all eval tests, by node id."""

    def __init__(self, config: pytest.Config, items: Mapping[str, Any]) -> None:
        self._config = config
        self._items = items
        self._given = Counter[str]()
        self._code: dict[tuple[Any, ...], Code] = {}
        self._is_test_file = cache(self._matches_python_files)

    def identity_of(self, item: Any, nodeid: str, parameters: Mapping[str, Parameter]) -> FormerIdentity:
        values = {name: item.callspec.params[name] for name in parameters}
        numbered = [name for name in values if not isinstance(values[name], str | bytes | int | float)]
        head, bracket, text = nodeid.partition("[")
        return FormerIdentity(
            counted(head + bracket + without_numbers(text, parameters, numbered), self._given),
            {name: parameter.json for name, parameter in parameters.items()},
            lambda: self._code_of(item).digest_for(values.values()),
        )

    def _code_of(self, item: Any) -> Code:
        """Collect the code of a test and of the fixtures that it asks for. Autouse ones did not count."""
        key = (item.parent, item.originalname)
        if key not in self._code:
            fixtures = private.fixtures_of(item)
            asked = [fixtures[name].func for name in private.fixtures_asked_for(item)]
            self._code[key] = Code([item.function, *asked], item.cls, self._is_test_file)
        return self._code[key]

    def _matches_python_files(self, file: str) -> bool:
        path = Path(file)
        patterns = ("conftest.py", *self._config.getini("python_files"))
        if file and any(map(path.match, patterns)):
            return True
        return any(item.path == path for item in self._items.values())
