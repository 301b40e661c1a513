"""OpenAI's Codex CLI."""

import json
from pathlib import PurePosixPath
from shlex import join, quote

import pytest_vf as vf
from pytest_vf_harnesses.programs import Packaged, Wheel
from pytest_vf_harnesses.prompt_files import image_files, launch_with_texts

CONFIG = """\
model = {model}
model_provider = "vf"
check_for_update_on_startup = false
web_search = "disabled"
allow_login_shell = false  # a login shell would reset the image's PATH
{instructions}
[model_providers.vf]
name = "vf"
base_url = "{origin}/v1"
env_key = "VF_KEY"
wire_api = "responses"
request_max_retries = 0  # retries and timeouts are the pipeline's
stream_max_retries = 0
stream_idle_timeout_ms = 86400000
[analytics]
enabled = false
[feedback]
enabled = false
[features]
apps = false
plugins = false
multi_agent = false
goals = false
shell_snapshot = false
unbounded_connection_retries = false
[tools.experimental_request_user_input]
enabled = false
[skills.bundled]
enabled = false
[shell_environment_policy]
exclude = ["VF_KEY"]
"""
# A login shell would read the home's profile, where many images activate their environment. Each command's
# bash reads it through BASH_ENV instead, and Codex itself, which knows the model's address, never does.
_READ_PROFILE = """\
BASH_ENV=$VF_BASH_ENV
unset VF_BASH_ENV
for vf_profile in ~/.bash_profile ~/.bash_login ~/.profile ~/.bashrc; do
    [ -r "$vf_profile" ] && { . "$vf_profile"; break; }
done
[ ! -r "$BASH_ENV" ] || . "$BASH_ENV"
"""
_TOOLS = """\
[mcp_servers.{name}]
url = "{url}"
required = true
startup_timeout_sec = 120
tool_timeout_sec = 86400  # the agent's time limit is the pipeline's
omit_tools_from = ["deferred", "code_mode"]
"""
FLAGS = ("--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")


class Codex(Packaged):
    supports = frozenset({"images", "turns", "tools", "skills"})
    cache_ignore = (
        r"(?<=<current_date>)[^<]*",
        r"(?<=<timezone>)[^<]*",
        r"(?m)(?<=^Chunk ID: )\w+",
        r"(?m)(?<=^Wall time: )[\d.]+",
    )
    wheel = Wheel(
        "openai-codex-cli-bin",
        "0.169.0",
        {
            ("linux", "x86_64"): "8e0a30a55b05a44f2a8228afca04bbc5e231592be375d2f98fc99eb24bd1ebb5",
            ("linux", "aarch64"): "23ca658c8bf6b19807ab33cfa27d0d4fec240cf4679e9e7addd5af8870e40222",
            ("darwin", "x86_64"): "d550485eb2d20d50f3b4a9cff03b8835cf4a9d7ddeec14bb1113169d4429576a",
            ("darwin", "aarch64"): "19929a5742ba1d043855fd184ec1fbce1a563478a77b1999b126c0e08c799eeb",
        },
        folder="codex_cli_bin",
        executable="bin/codex",
    )

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"codex-{session.number}")
        system = session.system_prompt
        instructions = f"developer_instructions = {_quoted(system)}" if system else ""
        config = CONFIG.format(model=_quoted(session.model), origin=origin, instructions=instructions)
        if session.runtime.isolated:
            config += f"set.BASH_ENV = {_quoted(str(home / 'profile'))}\n"
        if url := await session.mcp_url():
            config += _TOOLS.format(name=session.mcp_name, url=url)
        await session.install_skills(home / "skills")
        images = image_files(messages[-1], home / f"image-{session.turn}")
        if images:
            await session.runtime.put(images)
        command = [self.executable(session), "exec"]
        if session.turn:
            command += ["resume", "--last"]
        command += FLAGS
        command += [f"--image={image.path}" for image in images]
        await launch_with_texts(
            session,
            {
                home / "config.toml": config,
                home / "prompt": messages[-1].text,
                home / "profile": _READ_PROFILE,
            },
            f"VF_BASH_ENV=$BASH_ENV exec {join(command)} -- - < {quote(str(home / 'prompt'))}",
            {"CODEX_HOME": str(home), "VF_KEY": key},
        )


def _quoted(text: str) -> str:
    """Return a TOML string. That is a JSON string, except that TOML forbids a bare DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
