"""Sends traces to an OpenTelemetry receiver over HTTP. They go as protobuf, since some take no JSON."""

import base64
import json
import sys
import time
from collections.abc import Iterable

import httpx2
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from pytest_vf.config.secrets import public_url, redact, remember_credentials
from pytest_vf.errors import ConfigError, describe
from pytest_vf.records.messages import Json
from pytest_vf.report.interchange import strict_json
from pytest_vf.text import clip, count, one_line

_PROTOBUF = "application/x-protobuf"
_BUSY = (429, 502, 503, 504)
"""The statuses after which OTLP has a client try again."""
_PAUSES = (1, 2, 4, 8)
_LONGEST_PAUSE = 60


class _Refused(Exception):
    """The receiver did not confirm that it took a whole request."""


def send(requests: Iterable[Json], endpoint: str, headers: list[str]) -> str:
    """Send each export request, and return a sentence that says what was sent."""
    url = _url_of(endpoint)
    given = _headers_of(headers)
    remember_credentials(str(url), given, {})
    place = public_url(str(url))
    sent = 0
    with httpx2.Client(headers=given, timeout=60) as client:
        for request in requests:
            message = _as_protobuf(request)
            try:
                _check(_post(client, url, message.SerializeToString()))
            except _Refused as refusal:
                raise ConfigError(f"{place} {refusal}\nIt had taken {count(sent, 'span')} before.") from None
            sent += len(message.resource_spans[0].scope_spans[0].spans)
    return f"Sent {count(sent, 'span')} to {place}"


def _url_of(endpoint: str) -> httpx2.URL:
    try:
        url = httpx2.URL(endpoint)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("--endpoint takes a URL for OTLP over HTTP, such as http://localhost:4318.")
    return url.copy_with(path="/v1/traces") if url.path == "/" else url


def _headers_of(assignments: list[str]) -> dict[str, str]:
    headers = {}
    for assignment in assignments:
        name, _, value = map(str.strip, assignment.partition("="))
        if not (name and value and assignment.isascii() and assignment.isprintable()) or " " in name:
            raise ConfigError("--header takes NAME=VALUE, in printable ASCII.")
        headers[name] = value
    return headers


def _as_protobuf(request: Json) -> ExportTraceServiceRequest:
    copy = json.loads(strict_json(request))
    for span in copy["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        # OTLP's JSON has ids in hex, where protobuf's has base64.
        for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
    message = ExportTraceServiceRequest()
    json_format.ParseDict(copy, message)
    return message


def _post(client: httpx2.Client, url: httpx2.URL, body: bytes) -> httpx2.Response:
    pauses = list(_PAUSES)
    while True:
        try:
            response = client.post(url, content=body, headers={"content-type": _PROTOBUF})
        except httpx2.HTTPError as error:
            raise _Refused(f"gave no answer: {describe(error)}") from None
        if response.status_code not in _BUSY or not pauses:
            return response
        pause = pauses.pop(0)
        asked = response.headers.get("retry-after", "")
        time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)


def _check(response: httpx2.Response) -> None:
    """Raise unless the answer says that all spans were taken. A web page at a wrong URL does not."""
    said = f"{response.status_code} {clip(one_line(redact(response.text)), 400)}"
    if not response.is_success:
        raise _Refused(f"refused the traces: {said}")
    answer = ExportTraceServiceResponse()
    kind = response.headers.get("content-type", "").partition(";")[0]
    try:
        if kind == "application/json" and response.content:
            json_format.Parse(response.text, answer, ignore_unknown_fields=True)
        elif kind == _PROTOBUF:
            answer.ParseFromString(response.content)
        elif response.content:
            raise DecodeError
    except (DecodeError, json_format.ParseError):
        raise _Refused(f"did not answer as an OTLP receiver does: {said}") from None
    partial = answer.partial_success
    reason = one_line(redact(partial.error_message))
    if partial.rejected_spans:
        raise _Refused(f"rejected {count(partial.rejected_spans, 'span')}: {reason}")
    if reason:
        print(f"vf: the receiver took all spans, and warns: {reason}", file=sys.stderr)
