"""Works out the config of the image that a Dockerfile builds, which hosted platforms do not pass on."""

import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_vf_runtimes.remote.image_config import ImageConfig

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PLATFORM = {"PLATFORM": "linux/amd64", "OS": "linux", "ARCH": "amd64"}
_BUILT_IN = {side + name: value for side in ("BUILD", "TARGET") for name, value in _PLATFORM.items()}
_HERE_DOCUMENT = re.compile(
    r"""^([ \t]*(?i:run|copy|add)\s.*?)<<-?(["']?)(\w+)\2.*\n(?:.*\n)*?\s*\3$""", re.MULTILINE
)
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")
_VARIABLE = r"\$(?P<name>\w+)|\$\{(?P<braced>(?:\$\{[^}]*\}|[^}])*)\}"
_IN_QUOTES = re.compile(rf"""\\(?P<literal>["$\\])|{_VARIABLE}""")
_OUTSIDE_QUOTES = re.compile(
    rf"""\\(?P<literal>.)|'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|{_VARIABLE}"""
)


@dataclass
class Stage:
    """A stage of a Dockerfile, together with the earlier ones that it builds on."""

    base: str
    """The image from a registry at the bottom of them."""
    instructions: list[tuple[str, str]] = field(default_factory=list)
    global_arguments: Mapping[str, str] = field(default_factory=dict)
    """The ARGs before the first FROM, which a stage may declare again without a value."""

    def config(self, base: ImageConfig) -> ImageConfig:
        """Apply the instructions to the config of the base."""
        env = {"PATH": DEFAULT_PATH} | base.env
        fields = base.model_dump(exclude={"env"})
        arguments: dict[str, str] = {}
        shell = ["/bin/sh", "-c"]
        for word, value in self.instructions:
            variables = arguments | env
            if word == "ARG":
                arguments |= _arguments(value, variables, self.global_arguments)
            elif word == "ENV":
                env |= _variables(value, variables)
            elif word == "WORKDIR":
                folder = posixpath.join(fields["workdir"] or "/", _expand(value, variables))
                fields["workdir"] = posixpath.normpath(folder)
            elif word == "USER":
                fields["user"] = _expand(value, variables) or None
            elif word == "SHELL":
                shell = _argv(value, shell)
            elif word == "ENTRYPOINT":
                fields["entrypoint"] = _argv(value, shell)
        return ImageConfig(env=env, **fields)


def last_stage(text: str) -> Stage:
    """Return the stage that a Dockerfile builds. Raise `ValueError` for what we cannot read."""
    if re.match(r"(?i)(#.*\n)*#\s*escape\s*=\s*`", text):
        raise ValueError("the directive escape is not supported")
    text = re.sub(r"(?m)^\s*#.*\n?", "", text)  # drop comments
    text = re.sub(r"\\[ \t]*\n(?:[ \t]*\n)*", "", text)  # join continued lines
    text = _HERE_DOCUMENT.sub(r"\1", text)  # their lines are no instructions
    arguments = dict(_BUILT_IN)
    named: dict[str, Stage] = {}
    stage = None
    for word, value in re.findall(r"(?m)^\s*(\w+)[ \t]+(\S.*?)\s*$", text):
        if word.upper() == "FROM":
            # FROM [--flags] BASE [AS NAME]
            base, *alias = [part for part in value.split() if not part.startswith("--")] or [""]
            base = _expand(base, arguments)
            parent = named.get(base.lower()) or Stage(base)
            stage = Stage(parent.base, list(parent.instructions), arguments)
            named |= {name.lower(): stage for name in alias[1:]}
        elif stage:
            stage.instructions.append((word.upper(), value))
        elif word.upper() == "ARG":
            arguments |= _arguments(value, arguments, arguments)
    if not (stage and stage.base):
        raise ValueError("it names no image in a FROM")
    return stage


def _arguments(value: str, variables: Mapping[str, str], outer: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for word in _WORD.findall(value):
        name, equals, default = word.partition("=")
        if equals:
            found[name] = _expand(default, variables)
        elif name in outer:
            found[name] = outer[name]
    return found


def _variables(value: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Read `ENV A=1 B=2`, or the older `ENV A the rest of the line`."""
    words = _WORD.findall(value)
    if "=" not in words[0]:
        words = [f"{words[0]}={value.removeprefix(words[0]).lstrip()}"]
    pairs = (word.partition("=") for word in words)
    return {_expand(name, variables): _expand(text, variables) for name, _, text in pairs}


def _expand(text: str, variables: Mapping[str, str], pattern: re.Pattern[str] = _OUTSIDE_QUOTES) -> str:
    """Remove quotes and escapes, and fill in variables."""

    def replacement(found: re.Match[str]) -> str:
        part = found[found.lastgroup or 0]
        if found.lastgroup == "double":
            return _expand(part, variables, _IN_QUOTES)
        if found.lastgroup in ("name", "braced"):
            return _value_of(part, variables)
        return part

    return pattern.sub(replacement, text)


def _value_of(reference: str, variables: Mapping[str, str]) -> str:
    """Return the value of `NAME`, `NAME:-default` or `NAME:+alternative`. The colon is optional."""
    found = re.fullmatch(r"(\w+)(?:(:?)([-+])(.*))?", reference)
    if not found:
        raise ValueError(f"${{{reference}}} is not supported")
    name, colon, sign, word = found.groups()
    value = variables.get(name, "")
    is_set = bool(value) if colon else name in variables
    if sign == ("+" if is_set else "-"):
        return _expand(word, variables)
    return value


def _argv(value: str, shell: list[str]) -> list[str]:
    with suppress(ValueError):
        words = json.loads(value)
        if isinstance(words, list):
            return words
    return [*shell, value]
