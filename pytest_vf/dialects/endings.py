"""What each way in which a provider ends a reply means. An ending that is not listed here is never clean.

One table serves all dialects, since gateways pass on the words of the provider behind them.
"""

from pytest_vf.dialects.dialect import UnusableReply
from pytest_vf.records.messages import Message, ProviderCall

CLEAN = ("stop", "tool_calls")
"""The finish reasons of a reply that the model has finished. Only such a reply's tool calls are run."""
FAULT = "fault"
MISTAKE = "mistake"
"""The provider turned down what the model wrote. That is the model's own doing, so the reply is scored."""

_WORDS = {
    "stop": """
        stop tool_calls function_call end_turn stop_sequence tool_use completed complete tool_call
        eos eos_token
    """,
    "length": """
        length max_tokens max_output_tokens model_length model_context_window_exceeded max_messages
        reasoning_deadline_exceeded too_many_tool_calls repetition incomplete
    """,
    "content_filter": """
        content_filter content_filtered refusal sensitive guardrail_intervened safety recitation language
        blocklist prohibited_content spii escalation model_armor
        image_safety image_prohibited_content image_recitation
    """,
    "paused": "pause_turn compaction continuation",
    MISTAKE: "malformed_function_call unexpected_tool_call no_image function_call_filter",
    FAULT: """
        error abort insufficient_system_resource network_error schema_enforcement_failed server_timeout
        failed cancelled queued in_progress steered finish_reason_unspecified other image_other
        malformed_response missing_thought_signature pup_limited_disabled
    """,
}
MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}


def meaning_of(ending: str) -> str | None:
    """Look an ending up. Gemini's chat endpoint adds a cause to it, as in `content_filter: SPII`."""
    return MEANINGS.get(ending.partition(":")[0].lower())


def finish_reason(ending: str, reply: Message, *, is_whole: bool = True, can_resume: bool = False) -> str:
    """Give our finish reason for a provider's ending, or raise if the reply must not be used.

    `is_whole` is False if a part of the reply is marked as incomplete. `can_resume` says whether the API
    has a way to go on with it. A tool call that the provider turned down is moved to `reply.provider_calls`.
    """
    meaning = meaning_of(ending)
    if meaning is None:
        raise UnusableReply(f"the reply ended with {ending!r}, which pytest-vf does not know")
    if meaning == FAULT:
        raise UnusableReply(f"the reply ended with {ending!r}")
    if meaning == "paused" and not can_resume:
        return "length"
    if meaning not in ("stop", MISTAKE):
        return meaning
    if not is_whole:
        raise UnusableReply(f"the reply ended with {ending!r}, but a part of it is marked as incomplete")
    if meaning == MISTAKE:
        for call in reply.tool_calls:
            reply.provider_calls.append(ProviderCall(**call.model_dump(), result=ending, is_error=True))
        reply.tool_calls = []
    return "tool_calls" if reply.tool_calls else "stop"
