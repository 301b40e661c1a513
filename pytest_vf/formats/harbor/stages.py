"""A Harbor task as a list of stages, with every default filled in. A task without steps has one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError
from pytest_vf.formats.harbor.environment import is_defined_in, resolved, sandbox_of
from pytest_vf.formats.harbor.spec import AgentPhase, Artifact, Spec, Step, Verifier
from pytest_vf.sandbox.sandbox_settings import Network, Sandbox

LOG_ARTIFACTS = "/logs/artifacts"
_CANARY = re.compile(r"\A([ \t]*(<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*([ \t]*\n)*", re.IGNORECASE)


@dataclass(frozen=True)
class Stage:
    step: Step
    folder: Path
    instruction: str
    agent: AgentPhase
    agent_network: Network
    verifier: Verifier
    verifier_env: dict[str, str]
    verifier_network: Network
    verifier_sandbox: Sandbox | None
    """The verifier's own sandbox, if it is separate."""
    tests: list[Path]
    """The folders of tests to upload. There are none if the verifier's image holds the tests."""
    test_script: str
    """The text of its test.sh, which tells in which folders planted files matter."""
    artifacts: list[Artifact]


@dataclass(frozen=True)
class Script:
    """All that is needed to play a task. Its episodes share one."""

    spec: Spec
    folder: Path
    stages: list[Stage]
    solution_env: dict[str, str]
    uploads_environment: bool
    reward_key: str | None
    keep: Sequence[str] = ()
    """The files that the user wants a verifier to find as the agent left them."""
    needs_entrypoint: bool = True

    def __deepcopy__(self, memo: Any) -> "Script":
        return self


def stages_of(
    spec: Spec,
    folder: Path,
    passed: Collection[str],
    network: Network | None,
    ignored_mounts: Collection[str] = (),
) -> list[Stage]:
    """List a task's stages. `network` replaces all that the task says about the network."""
    steps = [(step, folder / "steps" / step.name) for step in spec.steps] or [(Step(name="task"), folder)]
    return [_stage(spec, folder, step, own, passed, network, ignored_mounts) for step, own in steps]


def _stage(
    spec: Spec,
    root: Path,
    step: Step,
    folder: Path,
    passed: Collection[str],
    forced: Network | None,
    ignored_mounts: Collection[str],
) -> Stage:
    agent = spec.agent.model_copy(
        update={key: getattr(step.agent, key) for key in step.agent.model_fields_set}
    )
    own = {key: getattr(step.verifier, key) for key in step.verifier.model_fields_set}
    if step.verifier.environment:
        own["environment_mode"] = "separate"
    verifier = spec.verifier.model_copy(
        update=own | {"collect": spec.verifier.collect + step.verifier.collect}
    )
    if agent.user != spec.agent.user:
        raise DataError(f"{root / 'task.toml'}: a step's own agent.user is not supported")
    tests = [path for path in dict.fromkeys([root / "tests", folder / "tests"]) if path.is_dir()]
    scripts = [path / "test.sh" for path in tests if (path / "test.sh").is_file()]
    environment = spec.environment
    if verifier.is_separate and verifier.environment:
        environment = verifier.environment
    network = forced or verifier.network(environment.network("open"))
    sandbox = None
    if verifier.is_separate:
        defining = next((path for path in reversed(tests) if is_defined_in(path)), None)
        own_image = verifier.environment and verifier.environment.docker_image
        image = own_image or (None if defining else spec.environment.docker_image)
        environment = environment.model_copy(update={"docker_image": image})
        sandbox = sandbox_of(
            environment, defining or root / "environment", passed, ignored_mounts, network=network
        )
        if own_image or defining:
            tests = []
    if not scripts and (tests or sandbox is None):
        raise DataError(f"{folder} has no tests/test.sh.")
    with open_text(folder / "instruction.md") as file:
        instruction = _CANARY.sub("", file.read())
    declared = (*spec.artifacts, *step.artifacts)
    artifacts = [Artifact(source=item) if isinstance(item, str) else item for item in declared]
    if all(artifact.source.rstrip("/") != LOG_ARTIFACTS for artifact in artifacts):
        artifacts.insert(0, Artifact(source=LOG_ARTIFACTS))
    return Stage(
        step=step,
        folder=folder,
        instruction=instruction,
        agent=agent,
        agent_network=forced or agent.network(spec.environment.network("open")),
        verifier=verifier,
        verifier_env=resolved(spec.verifier.env | step.verifier.env, passed),
        verifier_network=network,
        verifier_sandbox=sandbox,
        tests=tests,
        test_script=scripts[-1].read_text(errors="replace") if scripts else "",
        artifacts=artifacts,
    )
