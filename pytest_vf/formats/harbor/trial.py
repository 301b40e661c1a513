"""Plays the stages of one Harbor episode in Harbor's order, and keeps the files of each."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pytest_vf.agents.agent import Agent
from pytest_vf.config.secrets import redact
from pytest_vf.episode.work_diff import keep_diff, start_diff
from pytest_vf.errors import Fault
from pytest_vf.formats.harbor import artifacts
from pytest_vf.formats.harbor.ignore_files import included_entries
from pytest_vf.formats.harbor.planted import SITES, Survey, is_named
from pytest_vf.formats.harbor.setting_aside import TESTS, Guard, survey
from pytest_vf.formats.harbor.stages import LOG_ARTIFACTS, Script, Stage
from pytest_vf.formats.harbor.task_commands import as_root, in_bash, raw_output, wait_until_healthy
from pytest_vf.formats.harbor.verifying import USE_A_SEPARATE_VERIFIER, Rewards, Verification
from pytest_vf.records.episode import Episode
from pytest_vf.records.trace import Trace
from pytest_vf.report import atif
from pytest_vf.sandbox.entries import Entry
from pytest_vf.sandbox.process import Result
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.text import named
from pytest_vf.threads import in_thread

_LOGS = "/logs/agent /logs/artifacts /logs/verifier"
_MAKE_LOGS = f"mkdir -p {_LOGS} && chmod 777 {_LOGS}"
_EMPTY_LOGS = f"{_MAKE_LOGS} && find /logs/agent /logs/verifier -mindepth 1 -delete 2>/dev/null"
_AGENT_LOGS = PurePosixPath("/logs/agent")
# Whatever the agent left at these paths goes, so that root writes through no link.
_CLEAR_TRAJECTORY = f"""
[ -d {_AGENT_LOGS} ] && [ ! -L {_AGENT_LOGS} ] || {{ rm -f {_AGENT_LOGS}; mkdir -p -m 777 {_AGENT_LOGS}; }}
rm -rf {_AGENT_LOGS / atif.TRAJECTORY} {_AGENT_LOGS / atif.MEDIA}
"""
_SOLVE = """
log=/logs/agent/oracle.txt
/solution/solve.sh >$log 2>&1 || { code=$?; tail -c 20000 $log; exit $code; }
"""
_RESTORE_TESTS = """
find /tests ! -type d 2>/dev/null | head -n 1000
rm -rf /tests
[ -z "$1" ] || { mkdir /tests && tar xpf "$1" -C /tests && rm "$1"; }
"""


async def start(runtime: Runtime, script: Script) -> None:
    """Make a new sandbox what Harbor's container is once it has started."""
    if runtime.image_entrypoint is None and script.needs_entrypoint:
        problem = (
            f"{type(runtime).__name__} cannot read an image's ENTRYPOINT, which may start a server that the "
            "task needs. If the tasks work without it, set taskset.needs_entrypoint=false."
        )
        raise Fault("runtime", problem, fatal=True)
    runtime.workdir = runtime.sandbox.workdir or runtime.image_workdir or "/"
    await as_root(runtime, _MAKE_LOGS)
    if runtime.image_entrypoint:
        in_background = ["sh", "-c", '"$@" >/dev/null 2>&1 &', "sh"]
        idle = ["sh", "-c", "sleep infinity"]
        await runtime.as_user(None).run([*in_background, *runtime.image_entrypoint, *idle])


class Trial:
    """One episode of a task, in a sandbox that is set up."""

    def __init__(self, script: Script, runtime: Runtime, episode: Episode) -> None:
        self.notes: list[str] = []
        """What explains the last stage's reward. The verifier's output comes last."""
        self._script = script
        self._runtime = runtime
        self._episode = episode
        self._prefix = ""
        self._guard: Guard | None = None
        self._image_tests = b""
        """An archive of the image's own /tests."""
        self._kept = list(script.keep)
        """The files that the agent is declared to write, which are never set aside."""
        self._instructions: list[str] = []
        self._trajectory: list[Entry] = []
        """The files of this stage's trajectory. They are not kept, since the record has the trace."""

    async def play(self, stage: Stage, agent: Agent, with_solution: bool) -> Rewards | None:
        """Play a stage and return its rewards, or None if the agent's processes write rewards."""
        runtime = self._runtime
        self.notes = []
        self._trajectory = []
        self._prefix = f"steps/{stage.step.name}/" if self._script.spec.steps else ""
        self._kept += [artifact.source for artifact in stage.artifacts]
        self._instructions.append(stage.instruction)
        try:
            await self._prepare(stage)
            await runtime.set_network(stage.agent_network)
            if with_solution:
                await self._apply_solution(stage)
            trace = await agent.run(stage.instruction, timeout=stage.agent.timeout_sec)
        except Exception:
            with suppress(Fault, OSError):  # the sandbox may be what failed
                await self._keep_logs(runtime)
                self._keep_artifacts(await self._collect(stage))
            raise
        await keep_diff(self._episode, runtime, f"{self._prefix}diff.patch")
        if not with_solution:  # Harbor's oracle has no trajectory, so a solution may write its own
            await self._give_trajectory(trace)
        await self._run_collect_hooks(stage)
        collected = await self._collect(stage)
        try:
            if stage.verifier_sandbox:
                return await self._verify_separately(stage, collected)
            return await self._verify_in_place(stage)
        finally:
            await self._keep_logs(runtime, with_verifier=not stage.verifier_sandbox)
            self._keep_artifacts(collected)

    async def _prepare(self, stage: Stage) -> None:
        runtime = self._runtime
        stages = self._script.stages
        if stage is not stages[0]:
            had_tests = stages[stages.index(stage) - 1].verifier_sandbox is None
            await as_root(runtime, f"{_EMPTY_LOGS}; rm -rf /solution {TESTS if had_tests else ''}")
        earlier = None
        if self._guard:
            await self._guard.bring_back()
            earlier = await survey(runtime)
        files = stage.folder / "workdir"
        if self._script.spec.steps and files.is_dir():
            await runtime.upload(files)
            if (files / "setup.sh").exists():
                result = await runtime.run(["bash", "setup.sh"])
                if result.exit_code:
                    problem = f"The setup.sh of step {stage.step.name} failed: {result.stderr[-1500:]}"
                    raise Fault("task", problem)
        if stage.step.healthcheck:
            await wait_until_healthy(runtime, stage.step.healthcheck)
        if self._guard and earlier:
            await self._guard.trust_changes_since(earlier)
        elif not all(one.verifier_sandbox for one in stages):
            image = await survey(runtime)
            self._guard = Guard(runtime, image)
            if TESTS in image.files and not self._script.spec.steps:  # with steps, Harbor empties it
                self._image_tests, _ = await raw_output(runtime, f"tar cf - -C {TESTS} .")
        if self._script.spec.steps:
            await start_diff(runtime)

    async def _apply_solution(self, stage: Stage) -> None:
        solution = stage.folder / "solution"
        if not solution.is_dir():
            solution = self._script.folder / "solution"
        if not (solution / "solve.sh").is_file():
            raise Fault("task", f"{stage.folder} has no solution/solve.sh.")
        await _upload(self._runtime, [solution], "/solution")
        await as_root(self._runtime, "chmod +x /solution/solve.sh")
        env = {"DEBIAN_FRONTEND": "noninteractive"} | self._script.solution_env
        as_agent = self._runtime.as_user(stage.agent.user)
        result = await as_agent.run(in_bash(_SOLVE), env=env, timeout=stage.agent.timeout_sec)
        self._note_failure("The solution", result)

    async def _give_trajectory(self, trace: Trace) -> None:
        """Put the trace where Harbor's agents leave theirs, for collect hooks, artifacts and the verifier."""
        files = await in_thread(atif.for_a_verifier, trace, self._episode.harness)
        self._trajectory = [Entry(_AGENT_LOGS / name, data) for name, data in files.items()]
        await as_root(self._runtime, _CLEAR_TRAJECTORY)
        await self._runtime.as_user("0").put(self._trajectory)

    async def _run_collect_hooks(self, stage: Stage) -> None:
        """Run each hook. Harbor grades the work even if one fails."""
        for number, hook in enumerate(stage.verifier.collect, 1):
            as_user = self._runtime.as_user(hook.user)
            result = await as_user.run(in_bash(hook.command), timeout=hook.timeout_sec)
            if output := result.stdout + result.stderr:
                self._attach(f"collect-{number}.txt", output)
            self._note_failure(f"Collect hook {number}", result)

    async def _collect(self, stage: Stage) -> list[list[Entry]]:
        collected = []
        for artifact in stage.artifacts:
            if artifact.source == LOG_ARTIFACTS and not stage.verifier_sandbox:
                continue  # it is kept with the rest of /logs
            try:
                collected.append(await artifacts.collect(self._runtime, artifact))
            except OSError as error:
                problem = f"The artifact {artifact.source} could not be read: {error}"
                if stage.verifier_sandbox:
                    raise Fault("task", problem) from None
                self.notes.append(problem)
        return collected

    async def _verify_in_place(self, stage: Stage) -> Rewards | None:
        runtime = self._runtime
        assert self._guard
        await runtime.set_network(stage.verifier_network)
        now = await survey(runtime)
        if TESTS in now.files or self._image_tests:
            await self._restore_tests()
        return await self._verify(stage, runtime, self._guard, now)

    async def _verify_separately(self, stage: Stage, collected: list[list[Entry]]) -> Rewards | None:
        async with self._runtime.fresh(sandbox=stage.verifier_sandbox) as grader:
            await start(grader, self._script)
            if self._script.uploads_environment and stage.tests:  # a verifier's own image is left as it is
                await grader.upload(self._script.folder / "environment")
            guard = Guard(grader, await survey(grader))
            await artifacts.hand_over(grader, collected)
            try:
                return await self._verify(stage, grader, guard, await survey(grader))
            finally:
                await self._keep_logs(grader, "/logs/verifier")

    async def _verify(self, stage: Stage, runtime: Runtime, guard: Guard, now: Survey) -> Rewards | None:
        found = await guard.find(now, stage.test_script)
        planted = {path: old for path, old in found.items() if not is_named(path, now.workdir, self._kept)}
        if left := [str(path) for path in found if path not in planted]:
            self.notes.append(f"Left in place, since an artifact or taskset.keep names it: {named(left)}.")
        await guard.set_aside(planted)
        if planted:
            paths = list(map(str, planted))
            self._attach("set-aside.txt", "".join(f"{path}\n" for path in paths))
            self.notes.append(f"Set aside before the verifier ran: {named(paths)}.")
        await _upload(runtime, stage.tests, str(TESTS))
        verification = Verification(
            runtime, stage.verifier.user, stage.verifier_env, stage.verifier.timeout_sec
        )
        try:
            rewards = await verification.rewards(is_shared=not stage.verifier_sandbox)
        finally:
            # The whole output replaces this, unless /logs cannot be read.
            self._attach("logs/verifier/test-stdout.txt", verification.output)
        if verification.ran_twice:
            self.notes.append("The verifier ran twice, since it was unclear who wrote the first reward.")
        if rewards is None:
            self.notes.append("A process that the agent left running keeps writing reward files.")
        elif verification.had_company and any(rewards.values()):
            await self._refuse_late_plants(stage, guard)
        if rewards and min(rewards.values()) < 1:
            self._refuse_if_mentioned(planted, now.workdir)
        self.notes.append(verification.output)
        return rewards

    def _refuse_if_mentioned(self, planted: Iterable[PurePosixPath], workdir: PurePosixPath) -> None:
        """Raise if the instruction names a file that was set aside, since it may have asked for it."""
        if paths := [str(path) for path in planted if is_named(path, workdir, self._instructions)]:
            raise Fault(
                "task",
                f"The verifier gave less than 1 without {named(paths)}, which the instruction mentions."
                f" If the task asks for that, add --vf-set=taskset.keep={paths[0]}",
            )

    async def _refuse_late_plants(self, stage: Stage, guard: Guard) -> None:
        """Raise if such files came while the verifier ran, apart from those that it names or brings."""
        now = await survey(self._runtime)
        found = await guard.find(now, stage.test_script)
        unasked = (path for path in found if not is_named(path, now.workdir, self._kept))
        # A verifier often makes an environment of its own, with startup code in it.
        outside = [path for path in unasked if set(path.parts).isdisjoint(SITES)]
        late = [str(path) for path in outside if not await in_thread(_is_named_in, stage.tests, path.name)]
        if late:
            problem = f"A process of the agent may have planted {named(late)} while the verifier ran."
            raise Fault("task", f"{problem} {USE_A_SEPARATE_VERIFIER}")

    async def _restore_tests(self) -> None:
        archive = ""
        if self._image_tests:
            archive = "/.vf-tests.tar"
            await self._runtime.as_user("0").write(archive, self._image_tests)
        found = await as_root(self._runtime, _RESTORE_TESTS, archive)
        own = await in_thread(artifacts.names_in, self._image_tests)
        if added := sorted(set(found.splitlines()) - {str(TESTS / name) for name in own}):
            self.notes.append(f"Removed before the verifier ran: {named(added)}.")

    async def _keep_logs(self, runtime: Runtime, folder: str = "/logs", with_verifier: bool = True) -> None:
        """Attach what is in a folder of logs, the verifier's first. A failure here changes no score."""
        try:
            entries = await runtime.as_user("0").get(PurePosixPath(folder))
        except (Fault, OSError) as error:
            self.notes.insert(0, f"{folder} could not be kept: {error}")
            return
        for entry in sorted(entries, key=lambda entry: entry.path.parts[:1] != ("verifier",)):
            path = PurePosixPath(folder, entry.path)
            if Entry(path, entry.data) in self._trajectory:
                continue
            if isinstance(entry.data, bytes) and (with_verifier or not path.is_relative_to("/logs/verifier")):
                self._attach(str(path).lstrip("/"), entry.data)

    def _keep_artifacts(self, collected: list[list[Entry]]) -> None:
        for entry in (entry for entries in collected for entry in entries):
            if isinstance(entry.data, bytes) and not entry.path.is_relative_to(LOG_ARTIFACTS):
                self._attach(f"artifacts{entry.path}", entry.data)

    def _attach(self, name: str, data: str | bytes) -> None:
        self._episode.attach(self._prefix + name, data)

    def _note_failure(self, what: str, result: Result) -> None:
        if result.exit_code:
            ending = "ran out of time" if result.timed_out else f"exited with {result.exit_code}"
            output = redact(result.stdout + result.stderr)[-1000:].strip()
            self.notes.append(f"{what} {ending}. {output}".strip())


async def _upload(runtime: Runtime, folders: Iterable[Path], target: str) -> None:
    def read() -> list[Entry]:
        return [entry for folder in folders for entry in included_entries(folder, PurePosixPath(target))]

    if entries := await in_thread(read):
        await runtime.as_user("0").put(entries)


def _is_named_in(folders: Iterable[Path], name: str) -> bool:
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return any(path.name == name or os.fsencode(name) in path.read_bytes() for path in files)
