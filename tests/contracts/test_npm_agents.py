"""What Gemini CLI, Qwen Code and opencode must do beyond the harness contract."""

import json

import pytest

import pytest_vf as vf
from pytest_vf.contracts.tasks import Counter, Done
from support import sandboxes
from support.agents import config_for, params, play_in, shell
from support.episodes import play
from support.model_server import Reply

pytestmark = pytest.mark.parametrize("harness", params(["gemini_cli", "qwen_code", "opencode"]))

NOWHERE = "http://127.0.0.1:9"  # in a container that has no network
OTHER = {"package": "@opencode/ai/providers/openai-compatible", "settings": {"baseURL": NOWHERE}}
OTHER_SETTINGS = {
    ".gemini/settings.json": {"security": {"auth": {"selectedType": "vertex-ai"}}},
    ".qwen/settings.json": {
        "security": {"auth": {"selectedType": "anthropic", "baseUrl": NOWHERE}},
        "modelProviders": {"openai": [{"id": "scripted", "baseUrl": NOWHERE, "envKey": "OPENAI_API_KEY"}]},
        "proxy": NOWHERE,
    },
    "opencode.json": {
        "model": "other/m",
        "agents": {"build": {"model": "other/m"}},
        "providers": {"other": OTHER | {"models": {"m": {}}}, "vf": OTHER},
    },
}
OTHER_VARIABLES = ("OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "HTTP_PROXY")
SUB_AGENTS = {
    "gemini_cli": ("invoke_agent", {"agent_name": "generalist", "prompt": "Look about."}),
    "qwen_code": ("agent", {"description": "Look", "prompt": "Look about.", "run_in_background": False}),
    "opencode": ("subagent", {"agent": "general", "description": "Look", "prompt": "Look about."}),
}


class Furnished(Done):
    files: dict[str, str]

    async def setup(self, runtime):
        for path, text in self.files.items():
            await runtime.write(path, text)


async def test_settings_cannot_name_another_server_and_instructions_are_read(harness, model):
    variables = "".join(f"{name}={NOWHERE}\n" for name in OTHER_VARIABLES)
    texts = {path: json.dumps(settings) for path, settings in OTHER_SETTINGS.items()}
    texts |= dict.fromkeys((".env", ".gemini/.env", ".qwen/.env"), variables)
    files = {f"{folder}/{path}": text for folder in ("/root", ".") for path, text in texts.items()}
    files["/root/.config/opencode/opencode.json"] = texts["opencode.json"]
    for path in (".gemini/GEMINI.md", ".qwen/QWEN.md", ".config/opencode/AGENTS.md"):
        files |= {f"/root/{path}": "Mind the boom.", path.rpartition("/")[2]: "Coil the ropes."}
    files["/root/.agents/skills/sails/SKILL.md"] = "---\nname: sails\ndescription: Knows sails.\n---\nSo.\n"
    model.plays("Done.")
    episode = await play_in(harness, Furnished(files=files), model)
    assert (episode.error, episode.status, len(model.calls)) == (None, "solved", 1)
    sent = json.dumps(model.calls[0].body)
    assert [text in sent for text in ("Mind the boom.", "Coil the ropes.", "Knows sails.")] == [True] * 3


@pytest.mark.parametrize("prompt", ["@notes.txt  and @property\n  too", "$memory show", "/init"])
async def test_a_prompt_is_only_text(harness, model, prompt):
    model.plays("Done.")
    episode = await play_in(harness, Furnished(prompt=prompt, files={"notes.txt": "Unasked for."}), model)
    sent = json.dumps(model.calls[0].body)
    assert (episode.error, json.dumps(prompt)[1:-1] in sent, "Unasked for." in sent) == (None, True, False)


async def test_it_searches_files_and_its_sub_agents_call_through_us(harness, model):
    search = ("grep" if harness == "opencode" else "grep_search", {"pattern": "bow.ine"})
    report = Reply(calls=[("complete_task", {"result": {"response": "Land ho."}})])
    steps = Reply(calls=[search]), Reply(calls=[SUB_AGENTS[harness]])
    model.plays(*steps, report if harness == "gemini_cli" else "Land ho.", "Done.")
    episode = await play_in(harness, Furnished(files={"knots.txt": "a bowline\n"}), model)
    assert (episode.error, episode.status, len(episode.traces[0].calls)) == (None, "solved", 4)
    assert "a bowline" in json.dumps(model.calls[1].messages[-1])
    assert "Land ho." in json.dumps(model.calls[3].messages[-1])


async def test_it_takes_any_model_name_and_a_network_and_its_tools_keep_their_names(harness, model):
    model.plays(Reply(calls=[("mcp__vf__add", {"n": 2})]), "Done.")
    task = Counter(sandbox=vf.Sandbox(network=["pypi.invalid"]))
    settings = config_for(harness) | {"base_url": model.url}
    episode = await play(task, "maker/model:7b", harness, "docker", **settings)
    assert (episode.error, [call.name for call in episode.traces[0].tool_calls]) == (None, ["add"])
    assert [call.body["model"] for call in model.calls] == ["maker/model:7b"] * 2
    assert not model.calls[0].body.keys() & {"top_p", "top_k"}  # which many models refuse


def test_it_replays_from_the_cache_on_another_day(harness, project, model):
    config_for(harness)
    project.echoes(1)
    model.plays(shell(harness, "echo hi"), "0")
    flags = (*model.flags, "--vf-cache=cache", "-m", f"docker and {harness}", sandboxes.IMAGE_FLAG)
    for zone, mode in (("Etc/GMT+12", "auto"), ("Etc/GMT-14", "offline")):  # 26 hours apart
        run = project.run(*flags, f"--vf-set=runtimes.docker.env.TZ={zone}", f"--vf-cache-mode={mode}")
        assert (run.cell["solved"], len(model.calls)) == (1, 2)
