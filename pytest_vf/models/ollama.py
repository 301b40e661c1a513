"""Warns when Ollama cuts a prompt that is over its context length, which it does without saying so."""

import re

from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.notices import warn

_AT_LEAST_A_TOKEN = re.compile(r"[A-Za-z]+|\d+|[^\x00-\x7f\s]{1,8}")
_SMALLEST_CONTEXT = 1024


def warn_of_a_cut_prompt(request: Request, response: Response, url: str, model: str) -> None:
    """Warn if Ollama read fewer tokens than the prompt must have.

    This is no error, since some versions also leave the tokens that they had cached out of the count.
    """
    if not (response.usage and _is_ollama(response, url, model)):
        return
    least = sum(len(_AT_LEAST_A_TOKEN.findall(message.text)) for message in request.messages)
    if least > max(_SMALLEST_CONTEXT, response.usage.input_tokens):
        warn(
            f"Ollama read fewer tokens than a prompt for {model} has words, so it has probably cut it, "
            "and scores may be too low. Start Ollama with a higher OLLAMA_CONTEXT_LENGTH."
        )


def _is_ollama(response: Response, url: str, model: str) -> bool:
    """Whether the model is named as Ollama's, is served on Ollama's port, or says so in its reply."""
    body = response.native.body if response.native else {}
    return model.startswith("ollama:") or ":11434" in url or body.get("system_fingerprint") == "fp_ollama"
