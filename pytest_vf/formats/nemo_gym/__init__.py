"""NeMo Gym's rows, played against its resources servers."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from pytest_vf.config.tables import Count
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Request, WireError, reading
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.formats.format import Format
from pytest_vf.formats.nemo_gym.resources_server import Session
from pytest_vf.formats.nemo_gym.row_tasks import PARAMS, Row, ShapedRow
from pytest_vf.records.jsonl import read_jsonl
from pytest_vf.records.messages import Json

_OWN_ROUTES = {"verify", "seed_session", "aggregate_metrics", "mcp"}
_SHAPING = {
    "temperature",
    "top_p",
    "max_output_tokens",
    "reasoning",
    "tool_choice",
    "parallel_tool_calls",
    "text",
}
_KNOWN = {"input", "instructions", "tools", "model", "metadata", "store", "stream", "user", *_SHAPING}


class NemoGym(Format):
    """The rows of one JSONL file, which `path` names."""

    server: str | None = Field(None, exclude=True)
    """The resources server's URL."""
    max_steps: Count = 10
    """The most steps in a game with `reset` and `step`."""

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        is_data = file.suffix == ".jsonl" and file.name != "recording.jsonl"
        return {f"{file.parent.name}-{file.stem}": {"path": file}} if is_data else {}

    @classmethod
    def longer_name(cls, file: Path) -> str | None:
        """Add the server's folder to the name, since each server has a `data/example.jsonl`."""
        return f"{file.parent.parent.name}-{file.parent.name}-{file.stem}"

    def load(self) -> Iterator[Row]:
        if not (self.server or "").startswith(("http://", "https://")):
            raise ConfigError("NeMo Gym needs a resources server: --vf-set=taskset.server=http://HOST:PORT")
        for place, row in read_jsonl(self.location):
            try:
                with reading("the row"):
                    yield self._task(row)
            except WireError as error:
                raise DataError(f"{place}: {error}") from None

    def _task(self, row: Json) -> Row:
        params = {key: value for key, value in row[PARAMS].items() if value is not None}
        request = DIALECTS["responses"].read_request(params)
        kind = ShapedRow if params.keys() & _SHAPING else Row
        task = kind(row=row, max_steps=self.max_steps)
        # Set past pydantic, so that the id depends on the row alone.
        vars(task)["prompt"] = DIALECTS["chat"].write_request(Request(request.messages))["messages"]
        vars(task)["session"] = Session(url=(self.server or "").rstrip("/"), row=row, tools=request.tools)
        unsupported = [*sorted(params.keys() - _KNOWN), *request.untranslatable]
        unsupported += [f"a tool named {tool.name}" for tool in request.tools if tool.name in _OWN_ROUTES]
        if unsupported:
            return task.refused(f"{PARAMS}: {', '.join(unsupported)} is not supported")
        return task
