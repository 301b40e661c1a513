"""Finds the sandbox that Inspect would give a sample."""

import hashlib
import os
from pathlib import Path
from typing import Any

from inspect_ai._eval.task.util import task_run_dir
from inspect_ai.util import ComposeConfig, is_dockerfile
from inspect_ai.util._sandbox.docker.docker import DockerSandboxEnvironment
from inspect_ai.util._sandbox.paths import resolve_config_paths

from pytest_vf.errors import DataError
from pytest_vf.formats.compose import ComposeService, table_in
from pytest_vf.formats.compose_variables import Variables, with_env_file
from pytest_vf.formats.inspect_ai.compose_layouts import Layout, compose_layout
from pytest_vf.sandbox.sandbox_settings import Network, Sandbox
from pytest_vf.tasks.identity import digest

_DEFAULT_IMAGE = "python:3.12-bookworm"


def layout_of(task: Any, sample: Any, network: Network | None, variables: Variables) -> Layout | None:
    """Return the containers of a sample, or None if it has no sandbox. `network` replaces their own."""
    specs = [spec for spec in (sample.sandbox, task.sandbox) if spec]
    if not specs:
        return None
    kind = specs[-1].type  # the task's type wins, and the sample's config
    if kind == "local":
        return Layout(Sandbox(network=network))
    if kind != "docker":
        raise DataError(f"Only the sandbox types docker and local are supported, and this is {kind}.")
    config = _config_of(task, specs)
    if config is None:
        return Layout(Sandbox(image=_DEFAULT_IMAGE, network=network or "none"))
    if isinstance(config, ComposeConfig):
        table = config.model_dump(mode="json", by_alias=True, exclude_none=True)
        return compose_layout(table, Path("ComposeConfig").absolute(), variables, network)
    if not isinstance(config, str):
        raise DataError(f"A sandbox's config of the type {type(config).__name__} is not supported.")
    path = Path(config).resolve()
    if is_dockerfile(path.name):
        idling = ComposeService(command=["tail", "-f", "/dev/null"])
        return Layout(Sandbox(dockerfile=path, network=network or "none"), service=idling)
    metadata = {**(sample.metadata or {}), "__sample_id__": sample.id}
    own = {f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value) for key, value in metadata.items()}
    variables = with_env_file(path.with_name(".env"), {**variables, **own})
    return compose_layout(table_in(path), path, variables, network)


def _config_of(task: Any, specs: list[Any]) -> Any:
    """Return the first config that is given, or else a file beside the task or in the working folder."""
    home = task_run_dir(task)
    for spec in specs:
        if spec.config is not None:
            return resolve_config_paths(spec.config, home)
    for folder in (home, "") if task.sandbox else ("",):
        for name in DockerSandboxEnvironment.config_files():
            if Path(folder, name).is_file():
                return str(Path(folder, name))
    return None


def digest_of_files(sample: Any) -> str:
    """Digest a sample's `files` and `setup` by what they hold, since their paths differ between machines."""
    files = {name: _content_of(source) for name, source in (sample.files or {}).items()}
    return digest([files, _content_of(sample.setup or "")])


def _content_of(source: str) -> object:
    """Return what stands for a file, a folder, or else a text or an address."""
    if os.path.isdir(source):  # noqa: PTH112 (a Path raises for a long text, and takes "" for ".")
        # pip compiles the Python files of an installed eval, differently on each machine.
        files = (path for path in Path(source).rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(source).as_posix(): _content_of(str(path)) for path in sorted(files)}
    if os.path.isfile(source):  # noqa: PTH113
        with Path(source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return source
