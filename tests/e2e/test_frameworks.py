"""Other frameworks' evals give the same scores through us as through their own runners."""

import base64
import json
import re
import zlib
from pathlib import Path

import pytest

from support import sandboxes
from support.framework_runs import Framework, rewards, stay_local
from support.model_server import Reply, error
from support.project import DATA

pytestmark = pytest.mark.large_install("the frameworks")
JUDGE, HELPER = "--vf-set=agents.judge.model=grader", "--vf-set=agents.helper.model=user"


@pytest.fixture
def framework(project, provider, monkeypatch, tmp_path):
    stay_local(provider, monkeypatch, tmp_path)
    return lambda name, variable="FRAMEWORKS_PYTHON": Framework(project, provider, name, variable)


def roles(run):
    return {tuple(trace["agent"] for trace in episode["traces"]) for episode in run.episodes}


def dice(text, sides):
    return zlib.crc32(text.encode()) % sides


def adding(call):
    """Is right on three sums of four. As a grader, it agrees with even numbers."""
    if call.body["model"] in ("grader", "their-judge"):
        return "no" if int(re.search(r"(\d+) \+", call.prompt)[1]) % 2 else "yes"
    number = int(re.search(r"\d+", call.prompt)[0])
    if call.body.get("tools") and not call.turn:
        return Reply(calls=[(call.body["tools"][0]["function"]["name"], {"a": number, "b": 1})])
    return str(number + 1 if number % 4 else 0)


def test_inspect_evals_persistbench_with_its_grader_and_its_epochs(framework, provider):
    def script(call):
        if call.body["model"] == "grader":
            return json.dumps({"score": 1 + dice(call.prompt, 5), "reasoning": "Scripted."})
        return f"Reply {dice(call.prompt, 100)}"

    provider.script, inspect = script, framework("inspect", "INSPECT_PYTHON")
    task = "inspect_evals/persistbench_sycophancy"
    flags = [task, "--vf-tasks=20", "--vf-rollouts=3", JUDGE, "--vf-set=rewards.reward.range=[1, 5]"]
    run = inspect.run_twenty_at_once(*flags, slots=21)  # a group of 3 takes 3
    expected = inspect.own_scores("inspect", task, ",".join(run.by_task))
    assert (rewards(run), roles(run)) == (expected, {("agent", "judge")})
    assert len(set(expected.values())) > 2
    inspect.check_the_gate(lambda call: '{"score": 1, "reasoning": "Worse."}', *flags)


def test_inspect_evals_tau2_with_its_tools_and_its_simulated_user(framework, provider):
    def script(call):
        if call.body["model"] == "user":
            return "###STOP###" if call.turn else "Hello."
        return "Done." if call.turn else Reply(calls=[("list_all_airports", {})])

    provider.script, inspect = script, framework("inspect", "INSPECT_PYTHON")
    run = inspect.run("inspect_evals/tau2_airline", "--vf-tasks=4", HELPER)
    expected = inspect.own_scores("inspect", "inspect_evals/tau2_airline", ",".join(run.by_task))
    assert (rewards(run), roles(run)) == (expected, {("agent", "helper")})


INSPECT = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText
from inspect_ai.scorer import Score, accuracy, match, model_graded_qa, scorer
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool

@tool
def add():
    async def execute(a: int, b: int):
        '''Add.

        Args:
            a: One.
            b: Another.
        '''
        return a + b
    return execute

@task
def sums(size: int = 8):
    solver = [system_message("Add."), use_tools(add()), generate(cache=True)]
    return Task(dataset=json_dataset("sums.jsonl", limit=size), solver=solver, scorer=match("exact"))

@task
def graded():
    picture = [ChatMessageUser(content=[ContentImage(image="red.png"), ContentText(text="1 + 1?")])]
    samples = [Sample("2 + 1?", target="3"), Sample(picture, target="2")]
    return Task(dataset=samples, scorer=model_graded_qa(model="anthropic/claude", grade_pattern="(yes|no)"))

@scorer(metrics=[accuracy()])
def vague():
    async def score(state, target):
        return Score(value="perhaps")
    return score

@task
def unscored():
    return Task(dataset=[Sample("1 + 1?")], scorer=vague())

@task
def sandboxed():
    return Task(dataset=[Sample("1 + 1?")], scorer=match(), sandbox="k8s")
"""


@pytest.fixture
def own_tasks(project, provider, framework):
    project.write("evals/sums.py", INSPECT)
    project.write_rows("evals/sums.jsonl", [{"input": f"{n} + 1?", "target": str(n + 1)} for n in range(30)])
    project.path.joinpath("red.png").write_bytes(base64.b64decode(sandboxes.png()))
    provider.script = adding
    return framework("inspect", "INSPECT_PYTHON")


def test_an_inspect_file_under_two_workers_and_what_a_baseline_notices(own_tasks, project, provider):
    run = own_tasks.run("evals/sums.py::Sums", "-n2", "--vf-rollouts=2", "--vf-set=taskset.args.size=12")
    assert (run.cell["episodes"], run.cell["solved"], len(provider.calls)) == (24, 18, 48)
    again = ["evals/sums.py::Sums", "--vf-rollouts=2", "--vf-set=taskset.args.size=12"]
    project.write("evals/sums.py", INSPECT.replace('"Add."', '"Add well."'))
    assert own_tasks.run(*again, f"--vf-baseline={run.folder}").gate["verdict"] != "incomplete"
    project.write("evals/sums.py", INSPECT.replace('"exact"', '"any"'))
    refusal = own_tasks.run(*again, f"--vf-baseline={run.folder}", code=4).out
    assert ("was not scored as" in refusal, "Make a new baseline" in refusal) == (True, True)
    assert "cannot take --vf-rescore" in own_tasks.run(*again, f"--vf-rescore={run.folder}", code=4).out


def test_an_inspect_grader_is_the_judge_whatever_model_it_names(own_tasks, provider):
    assert "agents.judge.model=MODEL" in own_tasks.run("evals/sums.py::Graded", code=1).out
    run = own_tasks.run("evals/sums.py::Graded", JUDGE)
    assert rewards(run) == {"1": 1, "2": 0}
    assert {call.body["model"] for call in provider.calls} == {"scripted", "grader"}
    assert any(sandboxes.IMAGE_URL in json.dumps(call.body) for call in provider.calls)


def test_what_inspect_cannot_do_here_is_no_score(own_tasks, provider):
    assert "and this is k8s" in own_tasks.run("evals", code=2).out
    assert "'perhaps', which is no score" in own_tasks.run("evals/sums.py::Unscored", code=1).out
    assert "cannot take the harness codex" in own_tasks.run("evals/sums.py::Sums", "-m", "codex", code=4).out
    limited = own_tasks.run("evals/sums.py::Sums", "--vf-set=limits.max_turns=1").cell
    assert (limited["mean"], limited["truncated"]) == (0, 8)
    provider.script = lambda call: error(500)
    failed = own_tasks.run("evals/sums.py::Sums", "--vf-set=provider.retries=0", code=1)
    assert {episode["error"]["kind"] for episode in failed.episodes} == {"provider"}


V0 = """
import verifiers as vf
from datasets import Dataset

def add(a: int, b: int) -> int:
    '''Add.'''
    return a + b

def right(completion, answer):
    return float(completion[-1]["content"] == answer)

async def liked(judge, prompt, completion, answer, state):
    asked = [{"content": prompt[-1]["content"]}]
    return float("yes" in await judge(asked, completion, answer, state))

def load_environment(size=24):
    rows = Dataset.from_list([{"question": f"{n} + 1?", "answer": str(n + 1)} for n in range(size)])
    rubric = vf.JudgeRubric(judge_model="their-judge")
    rubric.add_reward_func(right)
    rubric.add_reward_func(liked, weight=0.25)
    return vf.ToolEnv(dataset=rows, tools=[add], rubric=rubric, system_prompt="Add.")
"""


def test_verifiers_v0(framework, project, provider, monkeypatch):
    project.write("adder.py", V0)
    provider.script, verifiers = adding, framework("verifiers", "VERIFIERS_V0_PYTHON")
    expected = verifiers.own_scores("verifiers_v0", "adder")
    monkeypatch.delenv("OPENAI_API_KEY")
    provider.calls.clear()
    run = verifiers.run_twenty_at_once("adder.py", JUDGE)
    assert (rewards(run), roles(run)) == (expected, {("agent", "judge")})
    assert set(expected.values()) == {0.25, 1, 1.25}
    assert {call.body["model"] for call in provider.calls} == {"scripted", "grader"}
    project.write("adder.py", V0.replace('system_prompt="Add."', 'system_prompt="Add well."'))
    verifiers.check_the_gate(lambda call: "no", "adder.py", JUDGE)
    project.write("adder.py", V0.replace("== answer", "!= answer"))
    assert (
        "was not scored as adder is now" in verifiers.run("adder.py", JUDGE, "--vf-baseline=base", code=4).out
    )
    project.write("adder.py", V0.replace("== answer", "== answer / 0"))
    broken = verifiers.run("adder.py", JUDGE, code=1)
    assert (broken.cell["errors"], "The reward function right raised TypeError" in broken.out) == (24, True)


V1 = """
import verifiers.v1 as vf

class Data(vf.TaskData):
    answer: str

class Add(vf.Task[Data, vf.State, vf.TaskConfig]):
    @vf.reward
    async def right(self, trace) -> float:
        return float(trace.last_reply == self.data.answer)

    @vf.reward(weight=0.25)
    async def liked(self, trace) -> float:
        judge = vf.Judge(vf.JudgeConfig(model="their-judge"))
        return float((await judge.complete(self.data.prompt)).text == "yes")

class Adder(vf.Taskset[Add, vf.TasksetConfig]):
    def load(self):
        return [Add(Data(prompt=f"{n} + 1?", answer=str(n + 1)), self.config.task) for n in range(20)]

__all__ = ["Adder"]
"""


def test_verifiers_v1(framework, project, provider):
    project.write("adder/__init__.py", "from .taskset import Adder\n__all__ = ['Adder']")
    project.write("adder/taskset.py", V1)
    provider.script, verifiers = adding, framework("verifiers")
    expected = verifiers.own_scores("verifiers_v1", "adder")
    provider.calls.clear()
    run = verifiers.run_twenty_at_once("adder", JUDGE)
    assert (rewards(run), roles(run)) == (expected, {("agent", "judge")})
    assert set(expected.values()) == {0.25, 1, 1.25}
    assert {call.body["model"] for call in provider.calls} == {"scripted", "grader"}
    provider.script = lambda call: "no"
    assert verifiers.run("adder", JUDGE, "--vf-baseline=base", code=1).gate["verdict"] == "regressed"
    hosted = "--vf-set=taskset.args.agent.runtime.type=prime"
    assert "the hosted runtime prime" in verifiers.run("adder", hosted, code=2).out
    project.write("adder/taskset.py", V1.replace("right(self, trace)", "right(self, trace, runtime)"))
    assert "you have not chosen" in verifiers.run("adder", code=2).out


WITH_TOOLS = """
import itertools
import verifiers.v1 as vf

class Vault(vf.Toolset[vf.ToolsetConfig, vf.State]):
    @vf.tool
    def code(self) -> str:
        \"Give the code.\"
        return "7351"

class Open(vf.Task[vf.TaskData, vf.State, vf.TaskConfig]):
    @classmethod
    def toolsets(cls, config):
        return [Vault(vf.ToolsetConfig())]

    @vf.reward
    async def right(self, trace) -> float:
        return float("7351" in trace.last_reply)

class Vaults(vf.Taskset[Open, vf.TasksetConfig]):
    INFINITE = True

    def load(self):
        return (Open(vf.TaskData(prompt=f"Open vault {n}."), self.config.task) for n in itertools.count())

__all__ = ["Vaults"]
if __name__ == "__main__":
    Vault.run()
"""


def test_an_endless_verifiers_taskset_with_a_tool_server_in_a_folder(framework, project, provider):
    def script(call):
        if call.turn:
            return str(call.messages[-1]["content"])
        return Reply(calls=[(call.body["tools"][0]["function"]["name"], {})])

    project.write("envs/vaults/__init__.py", "from .taskset import Vaults\n__all__ = ['Vaults']")
    project.write("envs/vaults/taskset.py", WITH_TOOLS)
    provider.script = script
    verifiers = framework("verifiers")
    assert len(verifiers.run("envs", "--collect-only", "-q").ids) == 100
    assert rewards(verifiers.run("envs", "--vf-tasks=2", "--vf-out=old")) == {"0": 1, "1": 1}

    # These tasks cannot be rescored, so no message may advise that.
    project.edit("envs/vaults/taskset.py", '"7351" in', '"73" in')
    refusal = verifiers.run("envs", "--vf-tasks=2", "--vf-baseline=old", code=4).out
    verifiers.run("envs", "--vf-tasks=1", "--vf-out=new")
    refusal += project.vf("compare", "old", "new", code=4)
    assert refusal.count("a reward's code has changed") + refusal.count("reads has changed") == 2
    assert "rescore" not in refusal.lower()


def test_lm_evals_own_gsm8k(framework, project, provider, with_gsm8k):
    lm_eval = framework("lm_eval")
    [theirs] = Path(lm_eval.python).parents[1].glob("lib/*/site-packages/lm_eval/tasks/gsm8k/gsm8k.yaml")
    files = dict.fromkeys(("train", "test"), str(DATA / "gsm8k/test.jsonl"))
    local = {"include": str(theirs), "dataset_path": "json", "dataset_name": None}
    task = project.write("local.yaml", json.dumps(local | {"dataset_kwargs": {"data_files": files}}))
    rows = map(json.loads, (DATA / "gsm8k/test.jsonl").read_text().splitlines())
    golds = {f"Question: {row['question']}\nAnswer:": row["answer"].rpartition(" ")[2] for row in rows}
    forms = ["#### {}", "#### {}", "It is {}.", "#### -7"]
    provider.script = lambda call: forms[dice(call.prompt, 4)].format(golds[call.prompt])
    expected = lm_eval.own_scores("lm_eval", str(task), "40")
    their_requests = {call.prompt: call.body for call in provider.calls}
    provider.calls.clear()
    run = lm_eval.run_twenty_at_once("local.yaml", "--vf-tasks=40")
    assert rewards(run) == {str(n): expected[f"{n} strict-match"] for n in range(40)}
    flexible = {task: e["metrics"]["scores.exact_match,flexible-extract"] for task, e in run.by_task.items()}
    assert flexible == {str(n): expected[f"{n} flexible-extract"] for n in range(40)} != rewards(run)
    assert {call.prompt: call.body for call in provider.calls} == their_requests
    lm_eval.check_the_gate(lambda call: "#### -7", "local.yaml", "--vf-tasks=40")
    project.write("local.yaml", task.read_text()[:-1] + ', "output_type": "loglikelihood"}')
    assert "the output type loglikelihood" in lm_eval.run("local.yaml", code=2).out


def test_reasoning_gym_gives_the_same_puzzles_under_two_workers(framework, provider):
    gym = framework("reasoning_gym")
    flags = ["chain_sum", "--vf-set=taskset.size=12", "--vf-set=taskset.args.max_terms=2"]

    def script(call):
        a, sign, b = re.search(r"(\d+) ([+-]) (\d+) =", call.prompt).groups()
        return f"<answer>{int(a) + int(b)}</answer>" if sign == "+" else "I cannot subtract."

    provider.script = script
    one, two = gym.run(*flags), gym.run(*flags, "-n2")
    assert rewards(one) == {task: int("+" in e["task"]["data"]["prompt"]) for task, e in one.by_task.items()}
    assert 0 < one.cell["solved"] < 12
    assert one.cell["scores"] == two.cell["scores"]
    assert "12 valid" in gym.run(*flags, "--vf-validate").out
    assert "chain_sum" in gym.run("chain_sun", code=2).out


def test_a_textarena_game_gives_the_same_tasks_under_two_workers(framework, provider):
    def halving(call):
        low, high = 1, 20
        for guess, hint in re.findall(r"\[(\d+)\]\n.*?(higher|lower)", call.prompt):
            low, high = (int(guess) + 1, high) if hint == "higher" else (low, int(guess) - 1)
        return f"[{(low + high) // 2}]"

    def moves(run):
        return {task: len(episode["traces"]) for task, episode in run.by_task.items()}

    provider.script, arena = halving, framework("textarena")
    flags = ["GuessTheNumber-v0", "--vf-set=taskset.size=12"]
    one, two = arena.run(*flags), arena.run(*flags, "-n2")
    assert (one.cell["solved"], one.cell["scores"], moves(one)) == (12, two.cell["scores"], moves(two))
    assert len(set(moves(one).values())) > 2


def test_a_textarena_game_of_two_players(framework, provider):
    def first_free_cell(call):
        return re.findall(r"Available Moves: '(\[\d\])'", call.prompt)[-1]

    provider.script, arena = first_free_cell, framework("textarena")
    flags = ["TicTacToe-v0", "--vf-set=taskset.size=4"]
    assert "agents.opponent.model" in arena.run(*flags, code=4).out
    run = arena.run(*flags, "--vf-set=agents.opponent.model=other")
    assert rewards(run) == {"0": 1, "1": -1, "2": 1, "3": -1}  # whoever begins wins this way
    assert [trace["agent"] for trace in run.by_task["1"]["traces"]][:2] == ["opponent", "agent"]
    provider.script = lambda call: "Pass." if call.body["model"] == "other" else first_free_cell(call)
    assert arena.run(*flags, "--vf-set=agents.opponent.model=other").cell["solved"] == 4
