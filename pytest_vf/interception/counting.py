"""How many tokens a call used, also where its provider does not say."""

from pytest_vf.dialects.base import Request, Response
from pytest_vf.records.messages import Message

CHARACTERS_PER_TOKEN = 4


def has_credible_usage(response: Response) -> bool:
    usage, message = response.usage, response.message
    has_content = bool(message.text or message.tool_calls)
    return usage is not None and usage.is_credible and (usage.output_tokens > 0 or not has_content)


def tokens_of(request: Request, response: Response) -> int:
    """Limits and budgets must bind even where the provider counts nothing."""
    if (usage := response.usage) and has_credible_usage(response):
        return usage.input_tokens + usage.output_tokens
    return estimate_tokens([*request.messages, response.message])


def estimate_tokens(messages: list[Message]) -> int:
    size = sum(len(m.text) + sum(len(call.arguments) for call in m.tool_calls) for m in messages)
    return size // CHARACTERS_PER_TOKEN + 1
