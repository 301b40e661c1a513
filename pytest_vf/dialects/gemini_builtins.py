"""The tools that Gemini runs itself. Each has the name under which a request turns it on."""

from pytest_vf.dialects.provider_calls import add_result, fields_besides, provider_call
from pytest_vf.records.messages import Json, ProviderCall

_CODE = "code_execution"
_NAMES = {"GOOGLE_SEARCH_WEB": "google_search", "GOOGLE_SEARCH_IMAGE": "google_search"}
_SOURCES = {"web": "google_search", "image": "google_search", "maps": "google_maps"}


def in_parts(parts: list[Json]) -> list[ProviderCall]:
    calls: list[ProviderCall] = []
    for part in parts:
        if code := part.get("executableCode"):
            calls.append(provider_call(code.get("id") or _CODE, _CODE, fields_besides(code, ["id"])))
        elif ran := part.get("codeExecutionResult"):
            has_failed = ran.get("outcome", "OUTCOME_OK") != "OUTCOME_OK"
            add_result(calls, ran.get("id") or _CODE, _CODE, ran.get("output"), has_failed)
        elif call := part.get("toolCall"):
            calls.append(provider_call(_id_of(call), _name_of(call), call.get("args")))
        elif result := part.get("toolResponse"):
            add_result(calls, _id_of(result), _name_of(result), result.get("response"), is_error=False)
    return calls


def in_metadata(candidate: Json, known: list[ProviderCall]) -> list[ProviderCall]:
    """Read the tool uses that show only in a candidate's metadata, as they do unless the request asks."""
    grounding = candidate.get("groundingMetadata") or {}
    found: dict[str, list[Json]] = {}
    for chunk in grounding.get("groundingChunks") or []:
        for kind, source in chunk.items():
            found.setdefault(_SOURCES.get(kind, "file_search"), []).append(source)
    searched = (grounding.get("webSearchQueries") or []) + (grounding.get("imageSearchQueries") or [])
    # A search of Maps has its queries in the same field.
    searcher = "google_maps" if found.keys() == {"google_maps"} else "google_search"
    queries = {searcher: searched, "file_search": grounding.get("retrievalQueries")}
    found["url_context"] = (candidate.get("urlContextMetadata") or {}).get("urlMetadata") or []
    calls = []
    for name in found | queries:
        was_used = found.get(name) or queries.get(name)
        if was_used and all(call.name != name for call in known):
            arguments = {"queries": queries[name]} if queries.get(name) else {}
            calls.append(provider_call(name, name, arguments, found.get(name)))
    return calls


def _id_of(use: Json) -> str:
    return use.get("id") or use.get("toolType") or ""


def _name_of(use: Json) -> str:
    kind = use.get("toolType", "tool")
    return str(use.get("toolName") or _NAMES.get(kind, kind.lower()))
