"""One attempt at a model call through LiteLLM, which signs in to Bedrock, Vertex and many more."""

import json
import os
import re
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pytest_vf.config import secrets
from pytest_vf.dialects.dialect import Dialect, Response
from pytest_vf.errors import ConfigError, needs_extra
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.failures import Failure, Kind, classify, retry_after
from pytest_vf.models.replies import complaint, parse_reply
from pytest_vf.records.messages import Json
from pytest_vf.threads import once

_CREDENTIAL = re.compile(
    r"(API_KEY|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK|AD_TOKEN|CLIENT_SECRET)$"
)


class LiteLlmConnection:
    """Does what `http.Connection` does, through LiteLLM's SDK."""

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        if not find_spec("litellm"):
            raise ConfigError(needs_extra(endpoint.full_name, "litellm"))
        for name, value in os.environ.items():
            if _CREDENTIAL.search(name):
                secrets.remember(value)
        given = {
            "api_base": endpoint.base_url,
            "api_key": endpoint.key,
            "extra_headers": dict(endpoint.headers),
        }
        self._settings: Json = {name: value for name, value in given.items() if value}
        self._settings |= {"timeout": timeout, "num_retries": 0, "max_retries": 0}

    async def send(self, dialect: Dialect, body: Json, headers: dict[str, str]) -> Response:
        litellm = await once(_import_litellm)
        try:
            reply = await litellm.acompletion(**body | self._settings)
            if body.get("stream"):
                chunks = [json.dumps(chunk.model_dump()) async for chunk in reply]
        except Exception as error:
            raise _failure_of(error, litellm) from None
        if body.get("stream"):
            return parse_reply(dialect, "".join(f"data: {chunk}\n\n" for chunk in chunks))
        response = parse_reply(dialect, json.dumps(reply.model_dump()))
        if response.usage:
            response.usage.cost = reply._hidden_params.get("response_cost") or None  # 0 if it knows no price
        return response

    async def embed(self, body: Json) -> str:
        litellm = await once(_import_litellm)
        known = {name: body[name] for name in body.keys() & {"model", "input", "dimensions"}}
        try:
            return json.dumps((await litellm.aembedding(**known | self._settings)).model_dump())
        except Exception as error:
            raise _failure_of(error, litellm) from None

    async def close(self) -> None:
        return None


def _import_litellm() -> Any:
    """Import LiteLLM, set so that it fetches no lists from GitHub and reads no .env file."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    litellm: Any = import_module("litellm")
    litellm.suppress_debug_info = True
    return litellm


def _failure_of(error: Exception, litellm: Any) -> Failure:
    status = getattr(error, "status_code", None) or 500
    text = str(error)
    kind = classify(status, text)
    if isinstance(error, litellm.ContextWindowExceededError):
        kind = Kind.CONTEXT_FULL
    headers = getattr(error, "litellm_response_headers", None) or {}
    return Failure(kind, complaint(text), status, retry_after(headers))
