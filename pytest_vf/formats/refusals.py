"""Says which keys of another project's file we cannot honour."""

from pydantic import ValidationError


def refusals(error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"])) or "this"
        cause = "" if problem["type"] == "extra_forbidden" else f" ({problem['msg']})"
        lines.append(f"{key} is not supported{cause}")
    return "; ".join(lines)
