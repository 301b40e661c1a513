"""One problem: its data, and how it is set up, played and scored."""

import inspect
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, PrivateAttr, field_validator, model_validator

from pytest_vf.agents.prompts import Prompt, to_messages
from pytest_vf.errors import DataError
from pytest_vf.sandbox.sandbox_settings import Sandbox
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.rows import read_models

_NOT_HASHED = {"system_prompt", "tags", "sandbox", "skills"}
_ID_LENGTH = 12


class Task(BaseModel):
    """One problem, with its data as fields and its rewards, tools and other hooks as methods.

    It is a pydantic model. Each episode plays a copy, so a hook may change the fields.

        class Problem(vf.Task):
            answer: str

            @vf.reward
            def correct(self, trace: vf.Trace) -> bool:
                return vf.scoring.same_number(trace.last_reply, self.answer)
    """

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True)

    id: str = ""
    """Its name in results, by which it pairs with a baseline. By default it is the start of `hash`."""
    prompt: Prompt | None = None
    """What the agent is asked: a text, or a list of messages."""
    system_prompt: str | None = None
    """The agent's instructions. The config key of this name replaces them."""
    tags: list[str] = []
    """Labels by which you can select tasks and split the results."""
    cluster: str | None = None
    """Tasks of one cluster are not independent, such as the questions on one passage."""
    sandbox: Sandbox | None = None
    """What it needs of its runtime, such as an image."""
    skills: list[Path] = []
    """Folders of skills for the agent. A relative path starts at the file that defines this class."""

    _hash: str | None = PrivateAttr(None)
    _refusal: str | None = PrivateAttr(None)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if _is_method(vars(cls).get("cluster")):  # or pydantic would take it for the field's default
            cls.__annotations__["cluster"] = ClassVar

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        refuse_shadowing(cls, reserved=("setup", "solve"))

    @model_validator(mode="before")
    @classmethod
    def _nan_is_no_text(cls, values: Any) -> Any:
        """Turn NaN, which pandas gives for a missing value, into None. A text field would make it "nan"."""
        if not isinstance(values, dict):
            return values
        missing = (k for k, v in values.items() if isinstance(v, float) and v != v and k in cls.model_fields)
        kinds = {name: cls.model_fields[name].annotation for name in missing}
        return values | {name: None for name, kind in kinds.items() if str in (kind, *get_args(kind))}

    @field_validator("prompt")
    @classmethod
    def _is_conversation(cls, prompt: Prompt | None) -> Prompt | None:
        if isinstance(prompt, list):
            to_messages(prompt)
        return prompt

    @field_validator("tags", mode="before")
    @classmethod
    def _split_tags(cls, tags: object) -> object:
        if not isinstance(tags, str):
            return tags
        return [tag.strip() for tag in tags.split(",") if tag.strip()]

    def model_post_init(self, context: Any, /) -> None:
        self._name_by_content()

    @property
    def hash(self) -> str:
        """A digest of the fields that were set, by which a gate notices an edited task.

        It leaves out `system_prompt`, `tags`, `cluster`, `sandbox` and `skills`.
        """
        if known := (self.__pydantic_private__ or {}).get("_hash"):  # `self._hash` is much slower
            return str(known)
        try:
            left_out = _NOT_HASHED if has_own_cluster(type(self)) else {*_NOT_HASHED, "cluster"}
            return digest(self.model_dump(exclude_unset=True, exclude=left_out))
        except ValueError as error:
            raise DataError(
                f"A field of {type(self).__name__} cannot be stored as JSON ({error}). "
                "Give it `Field(exclude=True)`, or set it in `setup`."
            ) from None

    @property
    def refusal(self) -> str | None:
        """The reason that was given to `refused`, or None."""
        return (self.__pydantic_private__ or {}).get("_refusal")

    @property
    def _skills_in_runtime(self) -> str | None:
        """A folder of skills that its image already holds."""
        return None

    @property
    def _former_id(self) -> str | None:
        """Another id under which an earlier version may have stored it."""
        return None

    def refused(self, reason: str) -> Self:
        """Make each episode of this task an error, for a task that cannot be played as it was written."""
        self._refusal = reason
        return self

    @classmethod
    def from_file(cls, path: str | Path, /, **field_to_column: str) -> Iterator[Self]:
        """Make a task of each row of a JSONL, JSON, CSV, TSV or Parquet file, which may be at `hf://`.

        A relative path starts at the file that defines this class.
        """
        source = path if str(path).startswith("hf://") else folder_of(cls) / Path(path).expanduser()
        return read_models(cls, source, field_to_column)

    if TYPE_CHECKING:  # an override chooses its own parameters

        def run(self, *args: Any, **kwargs: Any) -> Any: ...

    else:

        async def run(self, agent):
            """Play the episode. Override this for several turns or several roles."""
            await agent.run(self)

    def _name_by_content(self, repeat: int = 1) -> None:
        if "id" not in self.model_fields_set:
            # Through __dict__, so that the id does not count as set and stays out of the hash.
            name = self.hash[:_ID_LENGTH]
            self.__dict__["id"] = name if repeat == 1 else f"{name}-{repeat}"


@cache
def has_own_cluster(cls: type[Task]) -> bool:
    """Whether the class declares `cluster` for something else, such as the answer to a clustering task."""
    return any("cluster" in inspect.get_annotations(base) for base in cls.__mro__ if base is not Task)


def cluster_of(task: Task) -> str | None:
    return None if has_own_cluster(type(task)) else task.cluster or None


@cache  # another taskset's module of the same name may take this one's place later
def folder_of(cls: type) -> Path:
    """Find the folder of the file that defines a class."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(file).parent if file and cls is not Task else Path.cwd()


def refuse_shadowing(cls: type[BaseModel], reserved: tuple[str, ...] = ()) -> None:
    """Refuse a field and a method of one name.

    pydantic would take the method for the field's default, and a reward would silently vanish.
    """
    for name, field in cls.model_fields.items():
        inherited = (inspect.getattr_static(base, name, None) for base in cls.__bases__)
        if name in reserved or any(_is_method(found) for found in (field.default, *inherited)):
            raise DataError(f"{cls.__name__} has a field and a method both named {name!r}. Rename one.")


def _is_method(value: object) -> bool:
    return inspect.isfunction(value) or isinstance(value, property | classmethod | staticmethod)
