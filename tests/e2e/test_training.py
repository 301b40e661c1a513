import asyncio
import json
import re

import aiohttp
import psutil
import pytest
import requests

import pytest_vf as vf
from support.model_server import never
from support.project import REPO, blocks
from support.servers import listening, served
from support.tokens import llama_server, named

CAPTURE = "--vf-set=capture_tokens=true"
THREE_TURNS = """
async def run(self, agent):
    async with agent.chat() as chat:
        for text in (self.prompt, "Name a colour.", "Another?"):
            await chat.say(text)
"""


def samples_in(project):
    project.vf("export", "--as=msgpack", "--out=samples")
    return list(vf.load_samples(project.path / "samples"))


def by_character(call, text, style="vllm"):
    """A token for each character. Like many templates, this one drops the thoughts of earlier replies."""
    prompt = list(
        re.sub("<think>.*?</think>", "", "".join(f"{m['content']}|" for m in call.messages)).encode()
    )
    reply = list(f"{text}|".encode())
    choice = {
        "message": {"content": text},
        "finish_reason": "stop",
        "logprobs": {"content": [{"logprob": -token / 1000} for token in reply]},
    }
    if style == "sglang":
        return {"choices": [choice | {"prompt_token_ids": prompt, "response_token_ids": reply}]}
    return {"choices": [choice | {"token_ids": reply}], "prompt_token_ids": prompt}


@pytest.mark.parametrize("style", ["vllm", "sglang"])
def test_a_rewritten_history_starts_a_branch_and_no_token_is_trained_twice(project, model, style):
    project.echoes(1, task=THREE_TURNS)
    model.script = lambda call: by_character(
        call, ["a", "<think>x</think>b", str(call.number // 3)][call.turn], style
    )
    project.run(*model.flags, CAPTURE, "--vf-rollouts=2", "--vf-concurrency=1")
    assert model.calls[0].body["return_token_ids"]
    first, second, _, last = samples_in(project)
    texts = [
        (bytes(s["token_ids"].tolist()), bytes(s["token_ids"][s["mask"]].tolist())) for s in (first, second)
    ]
    assert texts == [
        (b"0|a|Name a colour.|<think>x</think>b|", b"a|<think>x</think>b|"),
        (b"0|a|Name a colour.|b|Another?|0|", b"0|"),
    ]
    assert first["logprobs"] == pytest.approx(-first["token_ids"] * first["mask"] / 1000)
    assert (set(first["advantages"][first["mask"]]), set(last["advantages"][last["mask"]])) == ({0.5}, {-0.5})


def test_a_server_without_ids_stops_the_run(project, model):
    project.echoes(2)
    assert "takes return_token_ids" in project.run(*model.flags, CAPTURE, code=1).out
    assert "no token ids" in project.vf("export", "--as=msgpack", code=4)


def transformers_server():
    return listening(named("TORCH_PYTHON"), "-I", REPO / "tests/support/token_server.py")


def logprobs_by_transformers(origin, sample):
    return (
        requests.post(f"{origin}/score", json=sample["token_ids"].tolist(), timeout=200).json()
        * sample["mask"]
    )


@pytest.mark.large_install("torch")
def test_a_real_models_logprobs_come_back_from_the_branchs_ids(project):
    project.echoes(2, task=THREE_TURNS)
    with transformers_server() as (origin, _):
        run = project.run(
            "--vf-model=m", f"--vf-base-url={origin}/v1", CAPTURE, "--vf-set=sampling.max_tokens=16"
        )
        samples = samples_in(project)
        for sample in samples:
            assert sample["logprobs"] == pytest.approx(logprobs_by_transformers(origin, sample), abs=1e-3)
    nodes = [node for episode in run.episodes for node in episode["traces"][0]["nodes"] if node["sampled"]]
    assert sum(sample["mask"].sum() for sample in samples) == sum(len(node["logprobs"]) for node in nodes)
    assert len(samples) < len(nodes) == 6


@pytest.mark.large_install("llama.cpp")
def test_three_turns_on_a_real_llama_server_are_one_sample_with_the_models_logprobs(project, model):
    async def pass_on(call):
        async with aiohttp.request("POST", f"{llama}/completion", json=call.body) as reply:
            answer = await reply.json()
        if "logit_bias" not in call.body:
            sampled.append((call.body["prompt"], answer["tokens"]))
        return answer

    project.echoes(4, task=THREE_TURNS.replace('"Another?"', '"Repeat this: 🙂🙂 日本語"'))
    project.write("tokens.toml", blocks("docs/how-to/training.md", "toml")[0])
    flags = ["--vf-config=tokens.toml", f"--vf-base-url={model.url}", "--vf-set=sampling.max_tokens=24"]
    model.script, sampled, largest = pass_on, [], 0
    exact = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
    with llama_server(project.path, *exact) as llama, transformers_server() as (origin, _):
        for sampling in ("temperature=0", "extra.seed=1", 'stop=["colour", "is a"]'):
            sampled.clear()
            project.run(*flags, "--vf-concurrency=1", f"--vf-set=sampling.{sampling}")
            samples = samples_in(project)
            wholes = [seen + own for seen, own in sampled]
            trained = [token for sample in samples for token in sample["token_ids"][sample["mask"]].tolist()]
            assert trained == [token for _, own in sampled for token in own]
            if not sampling.startswith("stop"):  # the next prompt lacks a stop word, and so branches
                assert [sample["token_ids"].tolist() for sample in samples] == wholes[2::3]
                assert all(wholes[at // 3 * 3 + 2][: len(ids)] == ids for at, ids in enumerate(wholes))
            for sample in samples:
                assert sample["token_ids"].tolist() in wholes
                largest = max(largest, *abs(sample["logprobs"] - logprobs_by_transformers(origin, sample)))
    print(f"The largest difference of a logprob: {largest}")
    assert largest < 1e-2
    assert any("logit_bias" in call.body for call in model.calls)


@pytest.mark.parametrize(
    "ray", [[], pytest.param(["--ray=local"], marks=pytest.mark.large_install("ray"))], ids=["here", "ray"]
)
async def test_groups_get_the_rewards_that_pytest_gives(with_gsm8k, ray):
    if ray:
        pytest.importorskip("ray")
    scores = with_gsm8k.run(f"--vf-tasks={1319 if ray else 200}").cell["scores"]
    with served(with_gsm8k, "environments/gsm8k", *ray) as (url, process):
        async with vf.Client(url) as client:
            groups = [asyncio.create_task(client.run_group(task, 1)) for task in scores]
            if ray:
                await groups[100]
                family = psutil.Process(process.pid).children(recursive=True)
                next(child for child in family if "_Worker" in " ".join(child.cmdline())).kill()
                assert not all(group.done() for group in groups)
            rewards = {episode.task.id: [episode.reward] for [episode] in await asyncio.gather(*groups)}
    assert rewards == {task: found["rewards"] for task, found in scores.items()}
    assert process.returncode == 0


async def test_the_docs_client_back_pressure_and_a_client_that_leaves(project, model):
    project.echoes(1)
    exec(blocks("docs/how-to/serve.md", "python")[0], example := {})
    model.script, model.latency = lambda call: by_character(call, str(call.number % 2)), 0.05
    with served(
        project, ".", f"--base-url={model.url}", "--set=capture_tokens=true", "--set=concurrency=2"
    ) as (url, _):
        groups = await asyncio.gather(*(example["first_group"](url, "step-7") for _ in range(4)))
        assert (model.peak, len(model.calls), model.calls[0].body["model"]) == (2, 16, "step-7")
        for group in groups:
            mean = sum(episode.reward for episode in group) / 4
            assert all(e.traces[0].nodes[-1].advantages == [e.reward - mean] * 2 for e in group)
        model.script = never
        async with vf.Client(url) as client, asyncio.timeout(60):
            leaving = asyncio.create_task(client.run_rollout("t0", model="m"))
            for expected in (1, 0):
                while model.in_flight != expected:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
                leaving.cancel()


async def test_a_request_needs_the_token_and_chooses_no_address(project, model, monkeypatch):
    project.echoes(1)
    assert "--token-env" in project.vf("serve", ".", "--host=0.0.0.0", code=4)
    monkeypatch.setenv("SERVE_TOKEN", "open-sesame")
    with served(project, ".", f"--base-url={model.url}", "--token-env=SERVE_TOKEN") as (url, _):
        for token, asked, cause in [
            ("wrong", {"model": "m"}, "401"),
            ("open-sesame", {"model": "replay:taskset.py"}, "not served here"),
            ("open-sesame", {"model": "m", "sampling": {"extra": {"api_base": model.url}}}, "sampling.extra"),
            ("open-sesame", {"model": "m", "sampling": {"base_url": model.url}}, "unknown key"),
        ]:
            async with vf.Client(url, token=token) as client:
                with pytest.raises(vf.Fault, match=cause):
                    await client.run_rollout("t0", **asked)
    assert not model.calls
    project.echoes(1, task="def setup(self, tmp_path_factory): ...")
    assert "pytest fixture" in project.vf("serve", ".", code=4)


@pytest.mark.parametrize(
    ("assignment", "hint"),
    [
        ("rewards.corect.weight=0", "correct"),
        ("tasksets.Echos.solved_at=1", "Echoes"),
        ("agents.jduge.model=m", "fits no taskset"),
        ("taskset.solved_at=2", "its highest reward is 1"),
    ],
)
def test_serve_refuses_the_config_that_pytest_refuses(project, model, assignment, hint):
    project.echoes(1)
    assert hint in project.run(*model.flags, f"--vf-set={assignment}", code=4).out
    assert hint in project.vf("serve", ".", f"--set={assignment}", code=4)


async def test_serve_finds_the_tasksets_that_pytest_finds(project):
    path = project.echoes(1)
    source = path.read_text() + "\nAlias = Echoes\nclass Off(Echoes): __test__ = False\n"
    path.write_text(source)
    with served(project, ".") as (url, _):
        async with vf.Client(url) as client:
            assert list((await client.info())["tasksets"]) == ["Echoes"]
    path.write_text(source + "class Twin(Echoes): name: str = 'Echoes'")
    assert "Twin and Echoes are both named" in project.vf("serve", ".", code=4)


def test_optimize_finds_the_instruction_and_shows_no_held_out_task(project, model):
    path = project.echoes(90)
    path.write_text(path.read_text().replace("prompt=str(n)", "prompt=f'<{n}>', system_prompt='Be nice.'"))

    def script(call):
        if call.body["model"] == "writer":
            return "```\nRepeat the prompt.\n```" if call.number > 26 else "```\nBe brief.\n```"
        return call.prompt if "Repeat" in call.messages[0]["content"] else "Hello!"

    model.script = script
    flags = ("--model=m", "--reflection-model=writer", f"--base-url={model.url}", "--out=better.toml")
    out = project.vf("optimize", ".", "--budget=150", *flags)
    assert "On 25 held-out tasks: 0.000 before, 1.000 after." in out
    played = [call for call in model.calls if call.body["model"] == "m"]
    held_out, earlier = (
        {call.prompt for call in played[-50:]},
        json.dumps([c.body for c in model.calls[:-50]]),
    )
    assert (len(held_out), len(played) <= 150) == (25, True)
    assert not any(prompt in earlier for prompt in held_out)
    assert project.run(*model.flags, "--vf-config=better.toml").cell["mean"] == 1
