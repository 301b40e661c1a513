"""A Harbor task as a list of stages, with every default filled in. A task without steps has one."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError
from pytest_vf.formats.harbor.environment import is_defined_in, resolved, sandbox_of
from pytest_vf.formats.harbor.spec import AgentPhase, Spec, Step, Verifier
from pytest_vf.sandbox.sandbox_settings import Network, Sandbox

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
    artifacts: list[str]


def stages_of(spec: Spec, folder: Path, passed: Collection[str], network: Network | None) -> list[Stage]:
    """List a task's stages. `network` replaces all that the task says about the network."""
    steps = [(step, folder / "steps" / step.name) for step in spec.steps] or [(Step(name="task"), folder)]
    return [_stage(spec, folder, step, own, passed, network) for step, own in steps]


def _stage(
    spec: Spec, root: Path, step: Step, folder: Path, passed: Collection[str], forced: Network | None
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
        sandbox = sandbox_of(environment, defining or root / "environment", passed, network=network)
        if own_image or defining:
            tests = []
    if not any((path / "test.sh").is_file() for path in tests) and (tests or sandbox is None):
        raise DataError(f"{folder} has no tests/test.sh.")
    with open_text(folder / "instruction.md") as file:
        instruction = _CANARY.sub("", file.read())
    named = (item if isinstance(item, str) else item.source for item in (*spec.artifacts, *step.artifacts))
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
        artifacts=["/logs/artifacts", *named],
    )
