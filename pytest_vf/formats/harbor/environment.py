"""Makes a sandbox of a Harbor environment's settings and folder."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from pytest_vf.errors import DataError
from pytest_vf.formats.compose import ComposeService, read_compose
from pytest_vf.formats.compose_variables import Variables, asking_for, of_host
from pytest_vf.formats.harbor.spec import Environment
from pytest_vf.formats.refusals import refusals
from pytest_vf.sandbox.sandbox_settings import Sandbox

COMPOSE = "docker-compose.yaml"
# In task.toml, a variable is the whole of a value in `env`, and may be a part of a header.
_WHOLE_VALUE = re.compile(r"\A\$\{([^}:]+)(?::-(.*))?\}\Z")
_IN_A_HEADER = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
_LOG_FOLDERS = {
    "VERIFIER_LOGS": "/logs/verifier",
    "AGENT_LOGS": "/logs/agent",
    "ARTIFACTS": "/logs/artifacts",
}


def resolved(env: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """Fill in each `${NAME}`. A stranger's task gets a variable of the host only if it is `passed`."""
    return {name: _filled(text, _WHOLE_VALUE, passed) for name, text in env.items()}


def resolved_headers(headers: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """Fill in the variables of an MCP server's headers, such as `Bearer ${TOKEN}`."""
    for name, text in headers.items():
        if "${" in _IN_A_HEADER.sub("", text):
            raise DataError(f"A variable in the header {name} must read ${{NAME}} or ${{NAME:-default}}.")
    return {name: _filled(text, _IN_A_HEADER, passed).strip() for name, text in headers.items()}


def _filled(text: str, variable: re.Pattern[str], passed: Collection[str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        value = of_host(passed).get(found[1], found[2])
        if value is None:
            raise DataError(asking_for(found[1]))
        return value

    return variable.sub(value_of, text)


def is_defined_in(folder: Path) -> bool:
    return (folder / "Dockerfile").is_file() or (folder / COMPOSE).is_file()


def sandbox_of(
    spec: Environment,
    folder: Path,
    passed: Collection[str],
    ignored_mounts: Collection[str] = (),
    **more: Any,
) -> Sandbox:
    path = folder / COMPOSE
    env = resolved(spec.env, passed)
    sidecars = {}
    if path.is_file():
        # Harbor's old template reads TEST_DIR, which Harbor no longer sets.
        variables = {"TEST_DIR": None, "CPUS": None, "MEMORY": None, **of_host(passed), **env}
        sidecars = read_compose(path, {**variables, **_harbors_variables(spec, folder)})
    main = sidecars.pop("main", None) or ComposeService()
    _refuse_what_main_cannot_have(main, path, bool(sidecars), ignored_mounts)
    composed = main.settings()
    try:
        return Sandbox(
            **_source(spec, main, folder),
            workdir=spec.workdir or composed["workdir"],
            cpus=composed["cpus"] or spec.cpus,
            memory_mb=composed["memory_mb"] or spec.memory_mb,
            storage_mb=spec.storage_mb or None,
            prepare_timeout=spec.build_timeout_sec,
            env=composed["env"] | env,
            services={name: one.as_sidecar(path) for name, one in sidecars.items()} or None,
            **more,
        )
    except ValidationError as error:
        raise DataError(f"{folder}: {refusals(error)}") from None


def _harbors_variables(spec: Environment, folder: Path) -> Variables:
    """Return the variables that Harbor sets for a Compose file."""
    variables = {
        "CONTEXT_DIR": str(folder.absolute()),
        "MAIN_IMAGE_NAME": "main",
        "PREBUILT_IMAGE_NAME": spec.docker_image,
        "CPUS": spec.cpus and f"{spec.cpus:g}",
        "MEMORY": spec.memory_mb and f"{spec.memory_mb}M",
    }
    for name, place in _LOG_FOLDERS.items():
        variables |= {f"HOST_{name}_PATH": place, f"ENV_{name}_PATH": place}
    return {name: value for name, value in variables.items() if value}


def _refuse_what_main_cannot_have(
    main: ComposeService, path: Path, has_sidecars: bool, ignored_mounts: Collection[str]
) -> None:
    idles = main.command is None or " ".join(main.command).endswith(("sleep infinity", "tail -f /dev/null"))
    if main.entrypoint or main.healthcheck or main.user or not idles:
        raise DataError(f"{path}: a command, entrypoint, user or healthcheck of main is not supported")
    # On the bridge, main has the network that it has anyway, but cannot reach a sidecar.
    if main.network_mode and (main.network_mode != "bridge" or has_sidecars):
        raise DataError(f"{path}: the network_mode {main.network_mode} of main is not supported")
    # Harbor puts its own mounts in place of any at the log folders.
    needless = set(map(PurePosixPath, (*_LOG_FOLDERS.values(), *ignored_mounts)))
    for target in main.volumes:
        if PurePosixPath(target) not in needless:
            raise DataError(
                f"{path}: volumes are not supported, and main has one at {target}. "
                "If the task works without it, list that path in taskset.ignored_mounts."
            )


def _source(spec: Environment, main: ComposeService, folder: Path) -> dict[str, Any]:
    """Choose main's image. Harbor lays the Compose file over the `docker_image`, or else over a build."""
    if spec.docker_image and not main.image:
        return {"image": spec.docker_image}
    if not (spec.docker_image or main.build) and (folder / "Dockerfile").is_file():
        return {"dockerfile": folder / "Dockerfile"}  # main's `image` only names what is built
    if source := main.source(folder / COMPOSE):
        return source
    raise DataError(f"{folder} has no Dockerfile, and the task names no docker_image. Add one of them.")
