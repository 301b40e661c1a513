"""YAML, with errors that name the file."""

from pathlib import Path
from typing import Any

import yaml

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError


def read_yaml(path: Path) -> dict[str, Any]:
    with open_text(path) as file:
        return parse_yaml(file.read(), path)


def parse_yaml(text: str, path: Path, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> dict[str, Any]:
    try:
        table = yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise DataError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(table, dict):
        raise DataError(f"{path}: expected keys and values")
    return {str(key): value for key, value in table.items()}
