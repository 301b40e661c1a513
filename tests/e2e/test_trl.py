"""The real TRL, on the CPU."""

import json
import re
import shutil

import pytest
from aiohttp import web

from support.model_server import error
from support.project import REPO, blocks
from support.tokens import SMOL, generated, named, tokenizer

pytestmark = pytest.mark.large_install("torch")

WATCHED = """
import json, torch
from trl import GRPOConfig, GRPOTrainer
import pytest_vf as vf

played = []

class TwoTurns(vf.Task):
    async def run(self, agent):
        async with agent.chat() as chat:
            await chat.say(self.prompt)
            await chat.say("Masked words.")

    @vf.reward
    def by_turn(self):
        played.append(self.id)
        if len(played) % 4 == 0 or len(played) > 8:
            raise RuntimeError("the grader is down")
        return 0.6 + len(played) % 4 / 10

class Watched(GRPOTrainer):
    def _compute_loss(self, model, inputs):
        ids = torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], 1)
        mask = torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], 1)
        width = inputs["completion_ids"].shape[1]
        with torch.no_grad():
            own = self._get_per_token_logps_and_entropies(model, ids, mask, width)[0]
        trained = (inputs["completion_mask"] * inputs["tool_mask"]).bool()
        step = {
            "advantages": inputs["advantages"].tolist(),
            "trained": [row[keep].tolist() for row, keep in zip(inputs["completion_ids"], trained)],
            "masked": [row[~keep].tolist() for row, keep in zip(inputs["completion_ids"], trained)],
            "gap": (own - inputs["sampling_per_token_logps"])[trained].abs().max().item(),
        }
        print("STEP", json.dumps(step))
        return super()._compute_loss(model, inputs)

def constant(completions, **_):
    return [0.5] * len(completions)

settings = GRPOConfig(
    "out", max_steps=3, learning_rate=1e-4, num_generations=4, per_device_train_batch_size=4,
    max_completion_length=6, use_cpu=True, bf16=False, model_init_kwargs={"dtype": "float32"},
    scale_rewards="none", report_to="none", temperature=TEMPERATURE,
)
with vf.TrlAdapter([TwoTurns(prompt=f"Name {n} animals.") for n in range(4)]) as adapter:
    rewards = [adapter.reward, constant][:REWARDS]
    Watched(MODEL, rewards, settings, adapter.dataset, rollout_func=adapter.rollout_func).train()
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """torch's threads spin while they wait for each other, which is very slow beside other tests."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.mark.parametrize(("rewards", "temperature"), [(1, 1.0), (2, 0.6)])
def test_the_loss_sees_the_current_weights_tokens_and_no_error_as_a_zero(project, rewards, temperature):
    script = WATCHED.replace("REWARDS", str(rewards)).replace("TEMPERATURE", str(temperature))
    project.write("train.py", script.replace("MODEL", repr(SMOL)))
    out = project.run(command=[named("TORCH_PYTHON"), "train.py"], code=1).out
    steps = [json.loads(line.partition("STEP")[2]) for line in out.splitlines() if "STEP" in line]
    assert len(steps) == 2
    for step in steps:
        rows = list(zip(step["advantages"], step["trained"], step["masked"], strict=True))
        assert [advantage for advantage, trained, _ in rows if not trained] == pytest.approx([0], abs=1e-6)
        assert sorted(step["advantages"]) == pytest.approx([-0.1, 0, 0, 0.1], abs=1e-6)
        for _, trained, masked in (row for row in rows if row[1]):
            assert (len(trained) <= 12, "Masked words." in tokenizer(SMOL).decode(masked)) == (True, True)
        assert step["gap"] < 1e-3
    assert "An episode is left out of training" in out
    assert "Fault: Every episode of this step is an error" in out


ON_A_SERVER = """
import sys
from trl import GRPOConfig, GRPOTrainer
import pytest_vf as vf

class Anything(vf.Task):
    @vf.reward
    def one(self):
        return 1

class Watched(GRPOTrainer):
    def _compute_loss(self, model, inputs):
        print("OUTCOME", "given" if "sampling_per_token_logps" in inputs else "withheld")
        return super()._compute_loss(model, inputs)

name, url = sys.argv[1:]
for temperature, threshold in [(1.0, 0.5), (0.6, None), (0.6, 0.5), (0.6, 0.5), (0.6, 0.5)]:
    settings = GRPOConfig(
        "out", max_steps=1, num_generations=2, per_device_train_batch_size=2, use_cpu=True, bf16=False,
        report_to="none", temperature=temperature, off_policy_mask_threshold=threshold, save_strategy="no",
    )
    with vf.TrlAdapter([Anything(prompt="Hi.")], model="served", base_url=url) as adapter:
        trainer = Watched(name, adapter.reward, settings, adapter.dataset, rollout_func=adapter.rollout_func)
        try:
            trainer.train()
        except vf.ConfigError as error:
            print("OUTCOME", "refused" if "--logprobs-mode" in str(error) else error)
"""


def test_a_servers_logprobs_reach_the_loss_only_if_they_are_from_after_the_temperature(project, model):
    def info(mode):
        return web.json_response({"vllm_config": {"model_config": {"logprobs_mode": mode}}})

    answers = [info("raw_logprobs"), info("raw_logprobs"), error(404), info("processed_logprobs")]
    model.other = lambda _: answers.pop(0)
    model.plays(generated(tokenizer(SMOL).encode("Hello.<|im_end|>")))
    project.write("train.py", ON_A_SERVER)
    out = project.run(command=[named("TORCH_PYTHON"), "train.py", SMOL, model.url]).out
    assert re.findall(r"OUTCOME (\w+)", out) == ["given", "withheld", "refused", "refused", "given"]
    assert {path for _, path, _ in model.others} == {"/server_info?config_format=json"}


def test_the_docs_example_trains(project):
    shutil.copytree(REPO / "environments/last_word", project.path / "environments/last_word")
    project.write(
        "train.py", blocks("docs/how-to/training.md", "python")[0] + "assert trainer.state.global_step == 2"
    )
    project.run(command=[named("TORCH_PYTHON"), "train.py"])


def test_the_script_trains_two_steps_and_gates_the_new_model_against_the_old(project):
    script = [named("TORCH_PYTHON"), REPO / "scripts/train_with_trl.py", "out", "--steps=2", "--held-out=8"]
    run = project.finish(project.start(command=script), timeout=900)
    [gate] = json.loads((project.path / "out/after/summary.json").read_text())["gates"]
    assert (gate["kind"], gate["paired"]) == ("baseline", 8)
    assert (
        len(run.out.partition("The mean reward of each step")[2].splitlines()[0].partition(":")[2].split())
        == 2
    )
