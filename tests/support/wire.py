"""A scripted reply as each provider's documentation spells it: whole, and as a stream in small pieces."""

import json


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def chat(reply, number):
    calls = [
        {
            "id": f"call_{number}_{n}",
            "type": "function",
            "function": {"name": name, "arguments": as_text(args)},
        }
        for n, (name, args) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text}
    deltas = [{"role": "assistant"}]
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
        deltas += [{"reasoning_content": piece} for piece in halves(reply.reasoning)]
    deltas += [{"content": piece} for piece in halves(reply.text or "") if piece]
    for index, call in enumerate(calls):
        message["tool_calls"] = calls
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {"name": call["function"]["name"]}}]}
        )
        pieces = halves(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    reason = "length" if reply.cut_short else "tool_calls" if calls else "stop"
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 1, "model": "scripted"}
    usage = {}
    if reply.usage:
        read, written = reply.usage
        usage = {
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        }
    whole = {**head, "choices": [{"index": 0, "message": message, "finish_reason": reason}], **usage}
    head["object"] = "chat.completion.chunk"
    stream = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    stream.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    return whole, [*stream, {**head, "choices": [], **usage}, "[DONE]"]


WRITERS = {"chat": chat}
