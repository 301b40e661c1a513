"""Harbor's task folders, as Terminal-Bench has them."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from pytest_vf.config.tables import Names
from pytest_vf.errors import DataError
from pytest_vf.formats.format import Format
from pytest_vf.formats.harbor.environment import is_defined_in, resolved, resolved_headers, sandbox_of
from pytest_vf.formats.harbor.harbor_task import HarborTask
from pytest_vf.formats.harbor.spec import Server, read_spec
from pytest_vf.formats.harbor.stages import Script, stages_of
from pytest_vf.formats.refusals import refusals
from pytest_vf.sandbox.sandbox_settings import Network
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.mcp import McpServer

_GRADED_PARTS = ("task.toml", "instruction.md", "environment", "tests", "steps")


class Harbor(Format):
    """The tasks in the folders under `path`."""

    harnesses: Names = ["bash"]
    pass_env: Names = []
    """The variables of this machine that a task may ask for as `${NAME}`."""
    ignored_mounts: Names = []
    """The paths in `main` whose Compose volumes are left out. A task with any other volume is refused."""
    network: Network | None = None
    """The network policy for every task, in place of its own."""
    reward_key: str | None = None
    keep: Names = []
    """The files that are never set aside before a verifier runs, such as `conftest.py` or `/app/queue.py`."""
    # It changes no episode that has a score, so a resume need not compare it.
    needs_entrypoint: bool = Field(default=True, exclude=True)
    """False lets the tasks play without their images' ENTRYPOINT, in a runtime that cannot read it."""

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        root = file.parent.parent
        return {root.name: {"path": root}} if file.name == "task.toml" else {}

    @classmethod
    def longer_name(cls, file: Path) -> str:
        """Add the folder above to the name, since many catalogs call theirs `tasks`."""
        root = file.parent.parent
        return f"{root.parent.name}-{root.name}"

    @classmethod
    def skips_subfolders(cls, folder: Path) -> bool:
        return (folder / "task.toml").is_file()

    @classmethod
    def belongs_to(cls, task_id: str, file: Path) -> bool:
        return task_id == file.parts[-2]  # far quicker than `parent`, and asked of every task for every file

    def load(self) -> Iterator[HarborTask]:
        for file in sorted(self.location.glob("*/task.toml")):
            try:
                yield self._task(file.parent)
            except DataError as error:  # the other tasks can still be played
                yield HarborTask(id=file.parent.name, content="").refused(str(error))

    def _task(self, folder: Path) -> HarborTask:
        spec = read_spec(folder / "task.toml")
        home = folder / "environment"
        stages = stages_of(spec, folder, self.pass_env, self.network, self.ignored_mounts)
        first = self.network or spec.environment.network("open")
        shared = (stage.verifier_network for stage in stages if stage.verifier_sandbox is None)
        # Only a sandbox that is open throughout gets a network of its own.
        later = next((p for p in (*(s.agent_network for s in stages), *shared) if p != "open"), "open")
        sandbox = sandbox_of(
            spec.environment,
            home,
            self.pass_env,
            self.ignored_mounts,
            user=spec.agent.user,
            setup_network=first,
            network=later,
        )
        uploads = home.is_dir() and not is_defined_in(home)
        script = Script(
            spec,
            folder,
            stages,
            resolved(spec.solution.env, self.pass_env),
            uploads,
            self.reward_key,
            self.keep,
            self.needs_entrypoint,
        )
        tags = [
            spec.metadata.get("category"),
            spec.metadata.get("difficulty"),
            *spec.metadata.get("tags", []),
        ]
        task = HarborTask(
            id=folder.name,
            prompt=stages[0].instruction,
            content=_content_of(folder),
            tags=[str(tag) for tag in tags if tag],
            sandbox=sandbox,
            script=script,
        )
        task.servers = [
            _server(server, set(sandbox.services or ()), self.pass_env)
            for server in spec.environment.mcp_servers
        ]
        return task


def _server(server: Server, services: set[str], passed: Names) -> McpServer:
    if server.transport == "stdio" and server.headers:
        raise DataError(f"The MCP server {server.name} has headers, which stdio cannot carry.")
    if server.transport == "stdio" and server.command:
        return McpServer(command=[server.command, *server.args])
    inside = {"localhost", "127.0.0.1", "main", *services}
    if server.transport == "stdio" or urlsplit(server.url or "").hostname not in inside:
        raise DataError(
            f"The MCP server {server.name} is not supported: it must run in the task's environment."
        )
    headers = resolved_headers(server.headers, passed)
    try:
        return McpServer(url=server.url, in_runtime=True, sse=server.transport == "sse", headers=headers)
    except ValidationError as error:
        raise DataError(f"The MCP server {server.name}: {refusals(error)}") from None


def _content_of(folder: Path) -> str:
    """Digest the files of a task, apart from its solutions."""
    files = (
        path
        for part in _GRADED_PARTS
        for path in (folder / part, *(folder / part).rglob("*"))
        if path.is_file()
    )
    hashes = {}
    for file in files:
        name = file.relative_to(folder)
        is_solution = name.parts[0] == "steps" and name.parts[2:3] == ("solution",)
        if "__pycache__" not in name.parts and not is_solution:
            with file.open("rb") as data:
                hashes[str(name)] = hashlib.file_digest(data, "sha256").hexdigest()
    return digest(hashes)
