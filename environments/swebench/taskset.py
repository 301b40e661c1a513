"""SWE-bench: real GitHub issues to resolve, by default the 500 of Verified. It needs the extra `swebench`.

Jimenez et al., 2024, "SWE-bench: Can Language Models Resolve Real-World GitHub Issues?". MIT licence.

The authors fixed no prompt for agents, so the one here is ours. Their script and parser decide the score.
"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pytest_vf_benchmarks.swebench.official import apply_patch, import_swebench, report_on, run_tests
from pytest_vf_benchmarks.swebench.repository import NoPatch, prepare, take_patch

import pytest_vf as vf
from pytest_vf.extend import Seconds, in_thread
from pytest_vf.records.predictions import keep_patch
from pytest_vf.sandbox.sandbox_settings import Network
from pytest_vf.tasks.readers import read_rows

NEW_COLUMNS = {"image", "eval_script", "log_parser", "eval_type"}
"""What rows have since version 5 of `swebench`."""
Text = Annotated[str, Field(min_length=1)]
FromJson = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)


class Row(BaseModel):
    """The columns of a data set that are needed to play and grade an instance."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    instance_id: Text
    repo: Text
    version: str | None
    base_commit: Text
    problem_statement: Text
    patch: Text
    image: Text
    eval_script: Text
    log_parser: Text
    eval_type: Literal["pass_and_fail", "fail_only"]
    FAIL_TO_PASS: Annotated[list[str], FromJson]
    PASS_TO_PASS: Annotated[list[str], FromJson]
    image_assets: Any = None


class Instance(vf.Task):
    system_prompt: str = (
        "Resolve the issue by changing the repository in /testbed. You have no network. "
        "Hidden tests will check your changes, which you need not commit."
    )
    row: dict[str, Any]
    # These are no part of the task's hash, so they count towards the reward's fingerprint.
    test_timeout: float = Field(exclude=True)
    test_network: Network = Field(exclude=True)
    grader: str = Field(exclude=True)

    async def setup(self, runtime):
        await prepare(runtime, self.row["base_commit"])

    async def solve(self, runtime):
        if problem := await apply_patch(runtime, self.row["patch"]):
            raise vf.Fault("task", f"The gold patch does not apply: {problem}")

    @vf.reward
    async def resolved(self, runtime: vf.Runtime, episode: vf.Episode) -> vf.Score:
        try:
            patch = await take_patch(runtime)
        except NoPatch as problem:  # if the sandbox is lost, the episode is an error all the same
            keep_patch(episode, "")
            return vf.Score(0, f"No patch could be taken: {problem}")
        await in_thread(keep_patch, episode, patch)
        if not patch:
            return vf.Score(0, "The patch is empty.")
        score = await self.grade(runtime, patch, episode)
        if score is not None:
            return score
        # Either the patch or the image keeps the tests from running. The gold patch shows which.
        control = await self.grade(runtime, self.row["patch"], episode, folder="gold/")
        if not control:  # None or 0
            raise vf.Fault(
                "task", f"{self.grader} finds no results in the log, and fails the gold patch too."
            )
        return vf.Score(0, f"{self.grader} finds no results in the test log.")

    async def grade(self, runtime, patch, episode, folder=""):
        """Score a patch in a fresh sandbox. Return None if the official parser finds nothing in the log."""
        env = {name: value for name, value in runtime.sandbox.env.items() if name != "BASH_ENV"}
        settings = {"network": self.test_network, "setup_network": None, "env": env}
        async with runtime.fresh(sandbox=runtime.sandbox.model_copy(update=settings)) as fresh:
            if problem := await apply_patch(fresh, patch):
                return vf.Score(0, f"The patch does not apply: {problem}")
            log, ended = await run_tests(fresh, self.row, self.test_timeout)
            episode.attach(f"{folder}test_output.txt", log)
        if not ended:
            return vf.Score(0, f"The tests ran for over {self.test_timeout:g} s, or printed without end.")
        report = await in_thread(report_on, self.row, patch, log)
        episode.attach(f"{folder}report.json", json.dumps(report, indent=2))
        if "tests_status" not in report:
            return None
        if report["resolved"]:
            return vf.Score(1)
        failed = [test for tests in report["tests_status"].values() for test in tests["failure"]]
        return vf.Score(0, f"{len(failed)} of the tests did not pass, such as {', '.join(failed[:3])}")


class SweBench(vf.Taskset):
    harnesses: list[str] = ["bash"]
    runtimes: list[str] = ["docker"]
    dataset: str = "SWE-bench/SWE-bench_Verified"
    """A data set on Hugging Face, or a file of rows."""
    split: str = "test"
    test_timeout: Seconds = 1800
    test_network: Network = "open"
    """The network of the sandbox that grades. The official harness leaves it open, and some tests need it."""

    def load(self):
        import_swebench()
        from swebench.harness.log_parsers import PARSER_REGISTRY

        grader = f"swebench {version('swebench')}"
        for place, columns in self.rows():
            row = checked(place, columns)
            if row.log_parser not in PARSER_REGISTRY:
                raise vf.DataError(f"{place}: {grader} has no log_parser {row.log_parser!r}.")
            # The images activate the repository's environment in .bashrc, which `bash -c` does not read.
            env = {"BASH_ENV": "/root/.bashrc"}
            yield Instance(
                id=row.instance_id,
                prompt=row.problem_statement,
                tags=[row.repo.rpartition("/")[2]],
                sandbox=vf.Sandbox(image=row.image, workdir="/testbed", user="root", network="none", env=env),
                row=row.model_dump(exclude={"problem_statement"}),
                test_timeout=self.test_timeout,
                test_network=self.test_network,
                grader=grader,
            )

    def rows(self):
        """Give each row with its place, for messages."""
        from swebench.harness.utils import load_swebench_dataset

        path = Path(self.dataset).expanduser()
        if path.is_file():
            return read_rows(path, ["instance_id"])
        try:
            rows = load_swebench_dataset(self.dataset, self.split)
        except Exception as error:  # `datasets` has no one base class for its errors
            raise vf.DataError(f"Cannot load the split {self.split!r} of {self.dataset}: {error}") from None
        return ((f"{self.dataset}, row {number}", row) for number, row in enumerate(rows, 1))


def checked(place: str, columns: dict) -> Row:
    if missing := NEW_COLUMNS - columns.keys():
        raise vf.DataError(
            f"{place} lacks {', '.join(sorted(missing))}, as rows from before swebench 5 do. "
            "Use a current data set, such as SWE-bench/SWE-bench_Verified, or add those columns."
        )
    try:
        return Row.model_validate(columns)
    except ValidationError as error:
        problems = (f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
        raise vf.DataError(f"{place}: {'; '.join(problems)}") from None
