"""mini-swe-agent, which has one shell tool and ends by submitting."""

import json

import pytest_vf as vf
from pytest_vf_harnesses.bundles import Bundle, Bundled

_ENV = {
    "MSWEA_CONFIGURED": "true",
    "MSWEA_SILENT_STARTUP": "true",
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",  # retries and timeouts are the pipeline's
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


class MiniSweAgent(Bundled):
    bundle = Bundle("pip", "mini-swe-agent", "2.4.6")

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        session.impose_system_prompt()
        home = f"{session.runtime.scratch}/mini-{session.number}"
        model = {
            "cost_tracking": "ignore_errors",
            "model_kwargs": {"api_base": f"{origin}/v1", "timeout": 86400},
        }
        config = {"run": {"task": messages[-1].text}, "model": model}
        await session.runtime.write(f"{home}/task.yaml", _yaml(config))
        command = [*self.launcher(session, "mini"), "--model=openai/model", "--yolo", "--exit-immediately"]
        command += ["--cost-limit=0", "--config=mini", f"--config={home}/task.yaml"]
        command += [f"--output={home}/out.json"]
        await session.launch(command, _ENV | {"OPENAI_API_KEY": key, "MSWEA_GLOBAL_CONFIG_DIR": home})


def _yaml(value: object) -> str:
    """Return a value as YAML. That is JSON, but for the surrogate pairs that JSON uses in its escapes."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(character if " " <= character <= "~" else f"\\U{ord(character):08x}" for character in text)
