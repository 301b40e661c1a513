"""Stores each message once, although agents resend their whole history with every call.

A first call sends [system, user] and gets the reply A. The second sends [system, user, A, tool], which adds
one node under A. A third sends [system, summary], as after compaction, and starts a branch under `system`.
"""

import json
from collections.abc import Hashable, Iterable

from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Node


class Graph:
    """Adds messages to a trace's nodes, and finds those that it has already."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._children: dict[tuple[int | None, Hashable], int] = {}

    def add_history(self, messages: Iterable[Message]) -> list[int]:
        """Return each message's node. A branch starts where the history departs from all known ones."""
        path: list[int] = []
        for message in messages:
            parent = path[-1] if path else None
            index = None
            if message.role == "assistant":
                index = self._children.get((parent, _as_echoed(message)))
            if index is None:
                key = (parent, _exactly(message))
                index = self._children.get(key)
                if index is None:
                    index = self._append(key, Node(parent=parent, sampled=False, message=message))
            path.append(index)
        return path

    def add_reply(self, parent: int | None, message: Message, logprobs: list[float] | None = None) -> int:
        node = Node(parent=parent, sampled=True, message=message, logprobs=logprobs)
        return self._append((parent, _as_echoed(message)), node)

    def extend_reply(self, index: int, rest: Message) -> None:
        """Add the rest of a reply that paused to its first piece."""
        node = self._nodes[index]
        first = node.message
        node.message = Message(
            role="assistant",
            content=first.text + rest.text or None,
            reasoning=(first.reasoning or "") + (rest.reasoning or "") or None,
            tool_calls=first.tool_calls + rest.tool_calls,
            provider_calls=first.provider_calls + rest.provider_calls,
        )
        self._children[node.parent, _as_echoed(node.message)] = index

    def add_tokens(self, path: list[int], prompt: list[int]) -> tuple[int, list[int]]:
        """Give the parent for the reply to this prompt, and the prompt's tokens that no node holds yet.

        Where a chat template has rewritten an earlier reply, the history goes on as a copy, on a new branch.
        """
        known = 0
        for depth, index in enumerate(path):
            tokens = self._nodes[index].token_ids or []
            if prompt[known : known + len(tokens)] != tokens:
                parent = path[depth - 1]
                for message in (self._nodes[at].message for at in path[depth:]):
                    key = _as_echoed(message) if message.role == "assistant" else _exactly(message)
                    parent = self._append((parent, key), Node(parent=parent, sampled=False, message=message))
                return parent, prompt[known:]
            known += len(tokens)
        return path[-1], prompt[known:]

    def _append(self, key: tuple[int | None, Hashable], node: Node) -> int:
        self._children[key] = len(self._nodes)
        self._nodes.append(node)
        return self._children[key]


def _exactly(message: Message) -> Hashable:
    """Return a key that two messages share only if they are the same."""
    content = message.content
    return (
        message.role,
        json.dumps(content, sort_keys=True) if isinstance(content, list) else (content,),
        tuple((call.id, call.name, call.arguments) for call in message.tool_calls),
        message.tool_call_id,
        message.reasoning,
        message.name,
    )


def _as_echoed(reply: Message) -> Hashable:
    """Return a key for a reply that survives when an agent rewrites its arguments or drops its reasoning."""
    return tuple(call.id for call in reply.tool_calls) or reply.text.strip()
