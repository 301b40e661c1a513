"""A budget binds whatever pytest is doing, and in every way to run."""

import pytest

import pytest_vf as vf
from support.servers import served

TEN_TURNS = """
async def run(self, agent):
    async with agent.chat() as chat:
        for _ in range(10):
            await chat.say(self.prompt)
"""


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_budget_worth_30_episodes_stores_at_least_24_and_a_resume_goes_on(project, model, workers):
    project.echoes(60, task=TEN_TURNS)
    run = project.run(*model.flags, f"--vf-budget-tokens={30 * 150}", "-n", workers, code=1)
    assert 24 <= len(run.episodes) <= 30
    project.run(f"--vf-resume={run.folder}", code=None)
    assert len(run.episodes) >= 54


def test_a_slow_fixture_does_not_let_calls_through(project, model):
    forever = TEN_TURNS.replace("10", "30")
    project.echoes(4, task=forever, name="a/taskset.py")
    project.echoes(4, task="def setup(self, slow): ...", taskset="name: str = 'B'", name="b/taskset.py")
    project.write(
        "conftest.py", "import pytest, time\n@pytest.fixture(scope='session')\ndef slow(): time.sleep(2)"
    )
    project.run(*model.flags, "--vf-budget-tokens=120", code=1)
    assert len(model.calls) == 8


@pytest.mark.parametrize(
    "ray", [[], pytest.param(["--ray=local"], marks=pytest.mark.large_install("ray"))], ids=["here", "ray"]
)
async def test_the_server_refuses_requests_once_its_budget_is_spent(project, model, ray):
    if ray:
        pytest.importorskip("ray")
    project.echoes(1)
    with served(project, ".", f"--base-url={model.url}", "--set=budget_tokens=60", *ray) as (url, _):
        async with vf.Client(url) as client:
            for _ in range(2):
                assert len(await client.run_group("t0", 2, model="m")) == 2
            with pytest.raises(vf.Fault, match="402: The budget of 60 tokens is spent"):
                await client.run_rollout("t0", model="m")
    assert len(model.calls) == 4


def test_optimize_ends_its_search_in_time_to_measure_the_gain(project, model):
    project.echoes(90)
    model.script = lambda call: f"```\nTry {call.number}.\n```"
    flags = ("--model=m", f"--base-url={model.url}", "--budget=5000", "--held-out=10")
    assert "On 10 held-out tasks" in project.vf("optimize", ".", *flags, "--set=budget_tokens=2400")
    assert 60 < len(model.calls) <= 160
    model.calls.clear()
    assert "is spent" in project.vf("optimize", ".", *flags, "--set=budget_tokens=150", code=4)
    assert len(model.calls) <= 10


THREE_CHOICES = """
import openai, pytest

@pytest.mark.vf_eval(rollouts=2)
def test_it():
    openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}], n=3)
"""


def test_a_call_that_is_not_recorded_still_has_a_cost(project, provider):
    project.write("test_app.py", THREE_CHOICES)
    run = project.run("--vf-budget-cost=5", "--vf-set=price.input=1000", "--vf-set=price.output=2000")
    assert run.cell["usage"]["cost"] == pytest.approx(0.04)
