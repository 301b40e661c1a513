"""A row as a task: the agent's run, and what the server is told of it."""

from typing import Any

from pydantic import Field

from pytest_vf.agents.agent import Agent
from pytest_vf.agents.prompts import to_messages
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.formats.driving import Caller, drive
from pytest_vf.formats.nemo_gym.resources_server import Session
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import MCP_PREFIX, Json, Message
from pytest_vf.records.trace import Trace, replies_in
from pytest_vf.tasks import marks
from pytest_vf.tasks.task import Task

PARAMS = "responses_create_params"


class Row(Task):
    row: Json
    """The row as the file has it, with `agent_ref` and `verifier_metadata`."""
    session: Session = Session()
    verdict: Json = {}
    max_steps: int = Field(10, exclude=True)

    async def run(self, episode: Episode, agent: Agent) -> None:
        if self.session.reset is not None:
            if episode.harness != "null":
                problem = (
                    "The resources server is a game with reset and step, which takes no harness but null."
                )
                raise Fault("task", problem, fatal=True)
            self.verdict = await drive(self._step_through, episode, agent)
            return
        trace = await agent.run(self)
        answer = await self.session.ask(
            "verify", {**self.row, "response": _response_of(trace, self.row[PARAMS])}
        )
        if failure := answer.get("_ng_failure_class"):  # which comes with a reward of 0
            raise Fault("judge", f"The resources server could not grade the episode: {failure}")
        self.verdict = {key: value for key, value in answer.items() if key not in (*self.row, "response")}
        self.verdict["reward"] = answer.get("reward")

    @marks.reward
    @marks.versioned("nemo_gym 1", reads=("verdict",))
    def reward(self) -> Any:
        return self.verdict["reward"]

    @marks.metric
    def verifier(self) -> Json:
        return {k: v for k, v in self.verdict.items() if isinstance(v, int | float) and k != "reward"}

    async def _step_through(self, agent: Caller) -> Json:
        """Play a game as NeMo Gym's gymnasium_agent does: each reply is an action, and rewards add up."""
        step = self.session.reset or {}
        messages = to_messages(self.prompt or "")
        verdict = {"reward": 0.0, "terminated": False, "truncated": True}
        for _ in range(self.max_steps):
            for result in (step.get("info") or {}).get("tool_outputs", ()):
                messages.append(
                    Message(role="tool", tool_call_id=result["call_id"], content=result["output"])
                )
            if step.get("observation"):
                messages += to_messages(step["observation"])
            try:
                response = await agent.call(Request([*messages], self.session.tools))
            except Stopped:
                break
            messages.append(response.message)
            action = _written(response, {**self.row[PARAMS], "model": agent.pipeline.model})
            step = await self.session.ask("step", {**self.row, "response": action})
            verdict["reward"] += step["reward"]
            if step["terminated"] or step["truncated"]:
                return verdict | {"terminated": step["terminated"], "truncated": step["truncated"]}
        return verdict


class ShapedRow(Row):
    """A row that sets the sampling, the tool choice or the format of its requests."""

    @marks.intercept
    def as_the_row_asks(self, request: Request) -> None:
        wanted = DIALECTS["responses"].read_request(self.row[PARAMS])
        request.sampling = request.sampling.model_copy(
            update=wanted.sampling.model_dump(exclude_defaults=True)
        )
        for name in ("tool_choice", "parallel_tool_calls", "response_format"):
            if getattr(wanted, name) is not None:
                setattr(request, name, getattr(wanted, name))


def _response_of(trace: Trace, params: Json) -> Json:
    """Write all that the agent added to the conversation as one object of the Responses API."""
    messages = trace.messages
    replies = {id(trace.nodes[node].message) for node, _ in replies_in(trace)}
    first = next((at for at, message in enumerate(messages) if id(message) in replies), len(messages))
    output: list[Json] = []
    for message in messages[first:]:
        if message.role == "tool":
            output.append(
                {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.text}
            )
        elif message.role == "assistant":
            calls = [
                c.model_copy(update={"name": c.name.removeprefix(MCP_PREFIX)}) for c in message.tool_calls
            ]
            reply = Response(message.model_copy(update={"tool_calls": calls}), "stop")
            output += _written(reply, {})["output"]
    ending = "length" if trace.truncated else "stop"
    shell = _written(Response(messages[-1], ending, trace.usage), {**params, "model": trace.model})
    return shell | {"output": output}


def _written(response: Response, params: Json) -> Json:
    """Write a response for NeMo Gym, which reads reasoning from its summary."""
    body = DIALECTS["responses"].write_response(response, params)
    for item in body["output"]:
        if item["type"] == "reasoning":
            item["summary"] = [{"type": "summary_text", "text": part["text"]} for part in item.pop("content")]
    return body
