"""Inspect's model providers, replaced by one that calls the pipeline."""

from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import uuid4

from inspect_ai._util.entrypoints import ensure_entry_points
from inspect_ai._util.registry import registry_add, registry_find, registry_info
from inspect_ai.model import ModelAPI, _openai, get_model, modelapi
from inspect_ai.util import LimitExceededError
from openai.types.chat import ChatCompletion

from pytest_vf.dialects import DIALECTS
from pytest_vf.errors import Stopped
from pytest_vf.interception.meter import Abandoned

IS_SCORING = ContextVar("vf_is_scoring", default=False)


class ThroughPipeline(ModelAPI):  # type: ignore[misc]
    """A provider that sends each call to the role which is making it.

    Only a sample's own model has `callers` and `sandboxes`. The rest of the sample finds them there.
    """

    def __init__(
        self, model_name: str, config: Any, callers: Any = None, sandboxes: Any = None, **_: Any
    ) -> None:
        # The address is part of the key in Inspect's cache, which so never serves another episode's reply.
        super().__init__(model_name, base_url=uuid4().hex, config=config)
        self.callers = callers
        self.sandboxes = sandboxes

    async def generate(self, input: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        agent, judge, helper = get_model().api.callers
        if IS_SCORING.get():
            caller = judge
        elif self.callers:
            caller = agent
        else:
            caller = helper
        body = _openai.openai_completion_params(caller.pipeline.model, config, bool(tools))
        body = body | body.pop("extra_body", {}) | {"messages": await _openai.messages_to_openai(input)}
        if tools:
            body["tools"] = _openai.openai_chat_tools(tools)
            body["tool_choice"] = _openai.openai_chat_tool_choice(tool_choice)
        try:
            response = await caller.call(DIALECTS["chat"].read_request(body))
        except (Stopped, Abandoned) as ending:  # Inspect scores a sample that has met a limit
            raise LimitExceededError("custom", value=0, limit=0, message=str(ending)) from None
        reply = ChatCompletion.model_construct(**DIALECTS["chat"].body_of(response, body))
        return _openai.model_output_from_openai(reply, _openai.chat_choices_from_openai(reply, tools))


@cache
def replace_providers() -> None:
    """Replace every provider, so that a grader such as `openai/gpt-4o` does not reach that host."""
    ensure_entry_points()  # other packages add providers too
    ours = modelapi("vf")(ThroughPipeline)
    for provider in registry_find(lambda info: info.type == "modelapi"):
        info = registry_info(provider)
        if info.name.rpartition("/")[2] not in ("vf", "none", "mockllm"):
            registry_add(lambda **arguments: ours(**arguments), info)
