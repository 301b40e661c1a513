from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.records.graph import Graph
from pytest_vf.records.messages import Message, ToolCall
from pytest_vf.records.trace import Trace

messages = st.builds(
    Message, role=st.sampled_from(["system", "user", "assistant"]), content=st.sampled_from("abc")
)


@given(st.lists(st.lists(messages, min_size=1, max_size=5), min_size=1, max_size=6))
def test_every_conversation_comes_back_and_each_message_is_stored_once(conversations):
    trace = Trace()
    graph = Graph(trace.nodes)
    for conversation in conversations:
        graph.add_history(conversation)
    assert all(any(branch[: len(said)] == said for branch in trace.branches) for said in conversations)
    assert len(trace.nodes) == len({repr(said[: n + 1]) for said in conversations for n in range(len(said))})


def test_a_reply_that_the_agent_rewrote_is_still_the_same_turn():
    def calling(arguments, **more):
        return Message(
            role="assistant", tool_calls=[ToolCall(id="1", name="sh", arguments=arguments)], **more
        )

    trace = Trace()
    graph = Graph(trace.nodes)
    question = Message(role="user", content="?")
    graph.add_reply(graph.add_history([question])[-1], calling('{"a": 1}', reasoning="hm"))
    graph.add_history([question, calling('{"a":1}'), Message(role="tool", content="ok", tool_call_id="1")])
    assert [node.sampled for node in trace.nodes] == [False, True, False]
