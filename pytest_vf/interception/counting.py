"""How many tokens a call used, also where its provider does not say."""

from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.records.messages import Message

_CHARACTERS_PER_TOKEN = 4


def has_credible_usage(response: Response) -> bool:
    """Whether the provider has counted. One that does not may send zeros."""
    usage = response.usage
    if usage is None or not usage.is_credible:
        return False
    has_content = bool(response.message.text or response.message.tool_calls)
    return usage.output_tokens > 0 or not has_content


def tokens_of(request: Request, response: Response) -> int:
    """Give the provider's count, or else an estimate, since limits and budgets must bind without one."""
    if response.usage and has_credible_usage(response):
        return response.usage.input_tokens + response.usage.output_tokens
    return estimate_tokens([*request.messages, response.message])


def estimate_tokens(messages: list[Message]) -> int:
    text = sum(len(message.text) for message in messages)
    arguments = sum(len(call.arguments) for message in messages for call in message.tool_calls)
    return tokens_in(text + arguments)


def tokens_in(characters: int) -> int:
    return characters // _CHARACTERS_PER_TOKEN + 1
