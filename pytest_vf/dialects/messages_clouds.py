"""Anthropic's Messages as Bedrock and Vertex take them. The URL names the model, and the body the version."""

import re
from urllib.parse import unquote

from yarl import URL

from pytest_vf.records.messages import Json

BEDROCK = re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$")
VERTEX = re.compile(r"/publishers/anthropic/models/(?P<model>.+):(rawPredict|(?P<stream>streamRawPredict))$")


def fields_in(path: str) -> Json | None:
    """Return the fields that a cloud's path adds to the body, or None if it is no such path."""
    found = BEDROCK.search(path) or VERTEX.search(path)
    if not found:
        return None
    fields: Json = {"model": unquote(found["model"])}
    if found["stream"]:
        fields["stream"] = True
    return fields


def for_anthropic(body: Json) -> tuple[Json, dict[str, str]]:
    """Return a cloud's body as Anthropic's own API takes it, and the headers that stand for the rest."""
    rest = {
        name: value for name, value in body.items() if name not in ("anthropic_version", "anthropic_beta")
    }
    betas = body.get("anthropic_beta")
    if not isinstance(betas, list):
        return rest, {}
    return rest, {"anthropic-beta": ",".join(map(str, betas))}


def address(url: URL, body: Json) -> tuple[URL, Json] | None:
    """Return the URL and the body that ask a cloud for a whole reply, or None if the URL is no cloud's."""
    if fields_in(url.raw_path) is None:
        return None
    path = url.raw_path.removesuffix("-with-response-stream").replace(":streamRawPredict", ":rawPredict")
    rest = {name: value for name, value in body.items() if name not in ("model", "stream")}
    return url.with_path(path, encoded=True).with_query(url.query), rest
