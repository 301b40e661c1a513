"""Text from tasks and models, made safe and short enough to show."""

import re

# Control characters, direction overrides, and code points that terminals or XML cannot take.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CI_COMMAND = re.compile(r"^([ \t]*:):|(##)(?=\[|vso\[)", re.MULTILINE)
_NAMED_TASKS = 8
_NAME_LENGTH = 200


def printable(text: str) -> str:
    """Escape what a terminal or a CI system would obey and not show."""
    text = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    # CI systems obey log lines such as "::error::" and "##[group]".
    return _CI_COMMAND.sub(lambda found: f"{found[1]} :" if found[1] else "# #", text)


def one_line(text: str) -> str:
    """Return a text as `printable` does, with its line breaks and tabs escaped too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def clip(text: str, length: int) -> str:
    """Shorten a text to about `length` characters by leaving out its middle."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]} [... {len(text) - length} characters ...] {text[-length // 2 :]}"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 task" or "1,200 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def listed(tasks: list[str], what: str) -> str:
    """Return how many tasks there are and their first names, such as "2 lost: a, b"."""
    heading = f"{len(tasks):,} {what}"
    return f"{heading}: {named(tasks)}" if tasks else heading


def named(tasks: list[str]) -> str:
    """Return the first few names, and how many more there are."""
    names = [one_line(clip(task, _NAME_LENGTH)) for task in tasks[:_NAMED_TASKS]]
    if len(tasks) > _NAMED_TASKS:
        names.append(f"and {len(tasks) - _NAMED_TASKS:,} more")
    return ", ".join(names)
