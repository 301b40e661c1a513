"""OpenHands: the default agent of its SDK, without the browser."""

import json
from pathlib import PurePosixPath

import pytest_vf as vf
from pytest_vf_harnesses.bundles import Bundle, Bundled
from pytest_vf_harnesses.prompt_files import inline_image

# It is a library. Each turn is a process, which takes up the conversation that the last one saved.
_DRIVER = """
import json, os, pathlib, sys, uuid
from openhands.sdk import LLM, AgentContext, Conversation, ImageContent, Message, TextContent
from openhands.sdk.conversation.response_utils import get_agent_final_response
from openhands.sdk.skills import load_skills_from_dir
from openhands.tools.preset.default import get_default_agent

home = pathlib.Path(sys.argv[1])
turn = json.loads((home / "turn.json").read_text())
llm = LLM(
    model="openai/model", base_url=turn["base_url"], api_key=os.environ.pop("VF_KEY"),
    capability_overrides={"supports_vision": True}, num_retries=0, timeout=86400,
)
skills = [skill for kind in load_skills_from_dir(home / "skills", strict=False) for skill in kind.values()]
context = AgentContext(skills=skills, load_project_skills=True)
default = get_default_agent(llm, cli_mode=True)
agent = type(default)(**dict(default) | {"agent_context": context, "mcp_config": turn["servers"]})
conversation = Conversation(
    agent, workspace=os.getcwd(), persistence_dir=home / "saved", conversation_id=uuid.UUID(int=0),
    delete_on_close=False,
)
images = [ImageContent(image_urls=[url]) for url in turn["images"]]
conversation.send_message(Message(role="user", content=[TextContent(text=turn["text"]), *images]))
before = len(conversation.state.events)
conversation.run()
answer = get_agent_final_response(conversation.state.events[before:])
(home / "answer.json").write_text(json.dumps(answer))
sys.stdout.flush()
os._exit(0)  # closing the conversation would end the servers that the agent started
"""
_WITH_TMUX = 'PATH="$PATH:$0/bin" exec "$0/bin/python" -I -u -X utf8 "$@"'
_ENV = {
    "OPENHANDS_SUPPRESS_BANNER": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    # Any of these, if the image has it, turns on telemetry.
    "LMNR_PROJECT_API_KEY": "",
    "OTEL_ENDPOINT": "",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "",
}


class OpenHands(Bundled):
    supports = frozenset({"images", "turns", "tools", "skills"})
    cache_ignore = (r"(?<=The current date and time is: ).*",)
    bundle = Bundle("pip", "openhands-tools", "1.58.2", tools=("tmux",), companions=("openhands-sdk",))

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        session.impose_system_prompt()
        home = PurePosixPath(session.runtime.scratch, f"openhands-{session.number}")
        servers = {}
        if url := await session.mcp_url():
            servers[session.mcp_name] = {"url": url, "transport": "http"}
        turn = {
            "base_url": f"{origin}/v1",
            "servers": servers,
            "text": messages[-1].text,
            "images": ["data:{};base64,{}".format(*inline_image(image)) for image in messages[-1].images],
        }
        await session.runtime.write(home / "turn.json", json.dumps(turn))
        await session.install_skills(home / "skills")
        env = _ENV | {
            "VF_KEY": key,
            "OH_PERSISTENCE_DIR": str(home),
            "TMUX_TMPDIR": str(home),
            "TERMINFO_DIRS": f"{session.program}/share/terminfo:",
        }
        await session.launch(["sh", "-c", _WITH_TMUX, f"{session.program}", "-c", _DRIVER, str(home)], env)
        # It may answer through its `finish` tool, and not in a message.
        session.conclude(json.loads(await session.runtime.read(home / "answer.json")))
