"""Each field that a maker's SDK offers reaches the provider, or the user is told that it did not."""

import json
import re
from contextlib import suppress

import anthropic
import openai
import pytest
from google import genai

from support.episodes import listening
from support.model_server import error
from support.pipelines import DIALECTS, serving

pytestmark = pytest.mark.usefixtures("one_authority")

SCHEMA = {"type": "object", "properties": {"marked": {"type": "integer"}}, "required": ["marked"]}
SAID = [{"role": "user", "content": "hi"}]
FUNCTION = {"name": "add", "parameters": SCHEMA, "strict": True}
OF_OPENAI = {
    "metadata": {"k": "marked"},
    "moderation": {"model": "marked"},
    "prompt_cache_key": "marked",
    "prompt_cache_options": {"mode": "marked"},
    "prompt_cache_retention": "marked",
    "safety_identifier": "marked",
    "service_tier": "marked",
    "store": True,
    "temperature": 0.777,
    "top_logprobs": 777,
    "top_p": 0.777,
    "user": "marked",
    "parallel_tool_calls": False,
}
FIELDS = {
    "chat": OF_OPENAI
    | {
        "audio": {"voice": "marked", "format": "wav"},
        "frequency_penalty": 0.777,
        "function_call": {"name": "marked"},
        "functions": [{"name": "marked"}],
        "logit_bias": {"777": 1},
        "logprobs": True,
        "max_completion_tokens": 777,
        "max_tokens": 777,
        "modalities": ["marked"],
        "n": 777,
        "prediction": {"type": "content", "content": "marked"},
        "presence_penalty": 0.777,
        "reasoning_effort": "xhigh",
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
        "seed": 777,
        "stop": ["marked"],
        "tool_choice": {"type": "function", "function": {"name": "marked"}},
        "tools": [{"type": "function", "function": FUNCTION}],
        "verbosity": "marked",
        "web_search_options": {"search_context_size": "marked"},
    },
    "responses": OF_OPENAI
    | {
        "access_programs": {"cyber": "marked"},
        "background": True,
        "background_options": {"k": "marked"},
        "context_management": [{"type": "marked"}],
        "conversation": "marked",
        "image": {"k": "marked"},
        "include": ["marked"],
        "instructions": "marked",
        "max_output_tokens": 777,
        "max_tool_calls": 777,
        "previous_response_id": "marked",
        "prompt": {"id": "marked"},
        "reasoning": {"effort": "xhigh"},
        "storage_routing": {"k": "marked"},
        "text": {"verbosity": "marked"},
        "tool_choice": {"type": "function", "name": "marked"},
        "tools": [{"type": "function", **FUNCTION}],
        "truncation": "marked",
    },
    "messages": {
        "cache_control": {"type": "marked"},
        "container": "marked",
        "diagnostics": {"k": "marked"},
        "inference_geo": "marked",
        "max_tokens": 777,
        "metadata": {"user_id": "marked"},
        "output_config": {"effort": "xhigh"},
        "service_tier": "marked",
        "speed": "marked",
        "stop_sequences": ["marked"],
        "system": "marked",
        "thinking": {"type": "enabled", "budget_tokens": 1777},
        "tool_choice": {"type": "tool", "name": "marked"},
        "tools": [{"name": "add", "input_schema": SCHEMA, "strict": True}],
    },
    "gemini": {
        "audio_transcription_config": {"language_codes": ["marked"]},
        "cached_content": "marked",
        "candidate_count": 777,
        "continuation_token": b"token",
        "enable_enhanced_civic_answers": True,
        "frequency_penalty": 0.777,
        "image_config": {"aspect_ratio": "marked"},
        "labels": {"k": "marked"},
        "logprobs": 777,
        "max_output_tokens": 777,
        "media_resolution": "MEDIA_RESOLUTION_LOW",
        "presence_penalty": 0.777,
        "response_json_schema": SCHEMA,
        "response_logprobs": True,
        "response_mime_type": "text/marked",
        "response_modalities": ["marked"],
        "response_schema": SCHEMA,
        "safety_settings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}],
        "seed": 777,
        "service_tier": "flex",
        "speech_config": {"language_code": "marked"},
        "stop_sequences": ["marked"],
        "store": True,
        "system_instruction": "marked",
        "temperature": 0.777,
        "thinking_config": {"thinking_level": "XHIGH"},
        "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["marked"]}},
        "tools": [{"function_declarations": [{"name": "add", "parameters": SCHEMA}]}],
        "top_k": 777,
        "top_p": 0.777,
    },
}
OFFERED = {
    "chat": openai.types.chat.completion_create_params.CompletionCreateParamsBase.__annotations__,
    "responses": openai.types.responses.response_create_params.ResponseCreateParamsBase.__annotations__,
    "messages": anthropic.types.message_create_params.MessageCreateParamsBase.__annotations__,
    "gemini": genai.types.GenerateContentConfig.model_fields,
}
OF_THE_CALL = {"model", "messages", "input", "stream_options"}
NOT_IN_THE_BODY = {
    *("user_profile_id", "workspace_id", "http_options", "should_return_http_response"),
    *("automatic_function_calling", "automatic_continuation"),
}
ONLY_ON_VERTEX = {
    *("routing_config", "model_selection_config", "audio_timestamp", "model_armor_config"),
    *("generation_output_config", "cache_control"),
}


async def ask(dialect, origin, key, **fields):
    if dialect == "gemini":
        async with genai.Client(api_key=key, http_options={"base_url": origin}).aio as client:
            await client.models.generate_content(model="any", contents="hi", config=fields)
    elif dialect == "messages":
        async with anthropic.AsyncAnthropic(base_url=origin, api_key=key) as client:
            await client.messages.create(model="any", messages=SAID, **{"max_tokens": 2000} | fields)
    else:
        async with openai.AsyncOpenAI(base_url=f"{origin}/v1", api_key=key) as client:
            if dialect == "chat":
                await client.chat.completions.create(model="any", messages=SAID, **fields)
            else:
                await client.responses.create(model="any", input="hi", **fields)


@pytest.mark.parametrize("client", DIALECTS)
def test_no_field_is_left_untried(client):
    assert OFFERED[client].keys() - FIELDS[client].keys() - OF_THE_CALL - NOT_IN_THE_BODY <= ONLY_ON_VERTEX


@pytest.mark.parametrize(
    ("client", "provider"),
    [(a, b) for a in DIALECTS for b in DIALECTS],
)
async def test_each_field_arrives_or_is_reported(model, client, provider):
    """In the same dialect, a system prompt is imposed, so that the request is written anew."""
    model.plays("ok")
    for name, value in FIELDS[client].items():
        needs = {"tools": FIELDS[client]["tools"]} if "tool" in name else {}
        needs |= {"response_mime_type": "application/json"} if name.endswith("_schema") else {}
        outcomes = []
        for fields in ({k: v for k, v in needs.items() if k != name}, needs | {name: value}):
            model.calls.clear()
            with listening() as told, suppress(openai.APIError, anthropic.APIError, genai.errors.APIError):
                async with serving(model, provider, system_prompt="Be kind.") as (origin, key, trace):
                    await ask(client, origin, key, **fields)
            outcomes.append(([call.body for call in model.calls], told))
        (before, told_before), (after, told) = outcomes
        if not after:
            assert trace.stop_condition == "error", name
        elif told == told_before:
            assert after != before, name
            assert not re.search(mark := "marked|777|xhigh", str(value), re.I) or re.search(
                mark, str(after), re.I
            ), name
        else:
            assert client != provider, name


@pytest.mark.parametrize(
    ("provider", "expected", "lost"),
    [
        (
            "responses",
            {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}},
            "seed, presence_penalty",
        ),
        ("messages", {"output_config": {"effort": "low"}}, "seed, presence_penalty, verbosity"),
        (
            "gemini",
            {
                "generationConfig": {
                    "seed": 7,
                    "presencePenalty": 1,
                    "thinkingConfig": {"thinkingLevel": "LOW"},
                }
            },
            "verbosity",
        ),
    ],
)
async def test_what_is_lost_is_said_once(model, provider, expected, lost):
    fields = {"seed": 7, "presence_penalty": 1, "verbosity": "low", "reasoning_effort": "low"}
    with listening() as told:
        async with serving(model, provider) as (origin, key, _):
            for _ in range(2):
                await ask("chat", origin, key, **fields)
    assert expected.items() <= model.calls[0].body.items()
    [warning] = told
    assert (warning[0], set(warning[:-1].partition("without ")[2].split(", "))) == (
        "!",
        set(lost.split(", ")),
    )


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("client", DIALECTS[:3])
async def test_a_strict_tool_stays_strict(model, client, provider):
    async with serving(model, provider, system_prompt="Be kind.") as (origin, key, _):
        await ask(client, origin, key, tools=FIELDS[client]["tools"])
    assert re.search('"strict": true|VALIDATED', json.dumps(model.calls[0].body))


async def test_an_option_that_the_provider_refuses_is_left_out_and_named_unless_the_user_set_it(model):
    refusal = "Unrecognized request argument supplied: reasoning_effort"
    model.script = lambda call: error(400, refusal) if "reasoning_effort" in call.body else "ok"
    with listening() as told:
        async with serving(model) as (origin, key, _):
            for _ in range(2):
                await ask("responses", origin, key, reasoning={"effort": "low"})
    assert ["reasoning_effort" in call.body for call in model.calls] == [True, False, False]
    assert told == [
        "!scripted cannot take all that the agent asks for, and is called without reasoning_effort."
    ]
    async with serving(model, sampling={"reasoning_effort": "high"}) as (origin, key, trace):
        with pytest.raises(openai.APIError):
            await ask("responses", origin, key, reasoning={"effort": "low"})
    assert (trace.stop_condition, len(model.calls)) == ("error", 4)


async def test_a_schema_is_fitted_to_anthropic_as_its_own_sdk_would(model):
    age = {"type": "integer", "minimum": 0}
    schema = {
        "type": "object",
        "properties": {
            "minimum": age,
            "pets": {"type": "array", "maxItems": 3, "items": {"oneOf": [SCHEMA, age]}},
        },
    }
    with listening() as told:
        async with serving(model, "messages") as (origin, key, _):
            wanted = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}
            await ask("chat", origin, key, response_format=wanted)

    def without_descriptions(value):
        return re.sub(
            r', "description": "(\\.|[^"])*"|"description": "(\\.|[^"])*", ',
            "",
            json.dumps(value, sort_keys=True),
        )

    sent = model.calls[0].body["output_config"]["format"]["schema"]
    assert without_descriptions(sent) == without_descriptions(anthropic.transform_schema(schema))
    assert sent["properties"]["minimum"]["description"] == '{"minimum": 0}'
    assert "maxItems (except as a description)" in told[0]
