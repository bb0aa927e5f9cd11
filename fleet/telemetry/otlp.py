"""OTLP over HTTP: spans as protobuf, and the collector that takes them.

The SDK's span objects are passed over. They exist to time work as it happens, ours are already
timed, and going through them costs several times the CPU (see bench/telemetry.py).
"""

import asyncio
import gzip
import socket
import ssl
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from time import monotonic
from typing import Literal, TypeAlias

import aiohttp
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2 as otlp

from fleet.core.values import well_formed
from fleet.errors import Refused
from fleet.telemetry.logs import get_logger
from fleet.telemetry.spans import Span
from fleet.telemetry.tracing import Tracing

Verdict: TypeAlias = Literal["accepted", "rejected", "failed"]  # only a failure is worth another try

MOST_SPANS = 512  # in one request
MOST_BYTES = 2_000_000
_LONGEST_CACHED = 256
_LONGEST_BACK_OFF_SECONDS = 30
_CLIENT, _INTERNAL = otlp.Span.SPAN_KIND_CLIENT, otlp.Span.SPAN_KIND_INTERNAL
_log = get_logger()


def encode(trace_id: bytes, spans: Iterable[Span]) -> list[bytes]:
    """Protobuf messages that are joined together are merged, so each attribute is encoded once and kept."""
    encoded = []
    for span in spans:
        head = otlp.Span(
            trace_id=trace_id,
            span_id=span.id,
            parent_span_id=span.parent,
            name=span.name,
            kind=_CLIENT if span.is_client else _INTERNAL,
            start_time_unix_nano=span.started_ms * 1_000_000,
            end_time_unix_nano=span.ended_ms * 1_000_000,
        )
        pieces = [
            (_attribute if type(value) is str and len(value) > _LONGEST_CACHED else _cached)(key, value)
            for key, value in span.attributes.items()
            if value is not None
        ]
        if span.error:
            head.status.code, head.status.message = otlp.Status.STATUS_CODE_ERROR, span.error
            pieces.append(_cached("error.type", span.error))
        encoded.append(head.SerializeToString() + b"".join(pieces))
    return encoded


def _attribute(key: str, value: object) -> bytes:
    holder = otlp.Span()
    slot = holder.attributes.add(key=key).value
    if isinstance(value, str):
        slot.string_value = well_formed(value)
    elif isinstance(value, bool):
        slot.bool_value = value
    elif isinstance(value, int):
        slot.int_value = value
    elif isinstance(value, float):
        slot.double_value = value
    else:
        assert isinstance(value, tuple)
        slot.array_value.CopyFrom(ArrayValue(values=[AnyValue(string_value=text) for text in value]))
    return holder.SerializeToString()


_cached = lru_cache(maxsize=4096, typed=True)(_attribute)


def request_body(resource: Mapping[str, str], spans: Iterable[bytes]) -> bytes:
    request = service.ExportTraceServiceRequest()
    ours = request.resource_spans.add()
    ours.resource.attributes.extend(
        KeyValue(key=key, value=AnyValue(string_value=text)) for key, text in resource.items()
    )
    scoped = ours.scope_spans.add()
    scoped.scope.name = "fleet"
    for span in spans:
        scoped.spans.add().MergeFromString(span)
    return request.SerializeToString()


class Collector:
    """After a failure it counts as down for a while, each time for twice as long."""

    def __init__(self, tracing: Tracing) -> None:
        self.failures = 0  # in a row
        self._tracing, self._down_until = tracing, 0.0
        self._resource = {
            "host.name": socket.gethostname(),
            "service.version": version("turnfleet"),
            **tracing.resource,
        }
        headers = {**tracing.headers, "Content-Type": "application/x-protobuf"}
        if tracing.compression != "none":
            headers["Content-Encoding"] = tracing.compression
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=_tls(tracing)),
            headers=headers,
            timeout=aiohttp.ClientTimeout(tracing.timeout_seconds),
            trust_env=True,
        )

    @property
    def is_down(self) -> bool:
        return monotonic() < self._down_until

    async def aclose(self) -> None:
        await self._session.close()

    async def send(self, spans: list[bytes]) -> tuple[Verdict, int]:
        """What became of the request, and how many of its spans the collector has turned away for good."""
        body, tracing = request_body(self._resource, spans), self._tracing
        if tracing.compression != "none":
            body = await asyncio.to_thread(_compressed, body, tracing.compression)
        try:
            async with self._session.post(tracing.endpoint, data=body, allow_redirects=False) as response:
                status, reply = response.status, await response.content.read(65_536)
                asked_for = response.headers.get("Retry-After", "")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return self._failed(type(error).__name__, 0), 0
        if status in (400, 413):
            _log.warning("traces.rejected", status=status, spans=len(spans))
            return "rejected", len(spans)
        if not 200 <= status < 300:  # even 401 and 404, since the spans can wait for a setting to be mended
            return self._failed(f"HTTP {status}", int(asked_for[:6]) if asked_for.isdecimal() else 0), 0
        if self.failures:
            _log.info("traces.collector_back")
        self.failures = 0
        with suppress(DecodeError):
            partial = service.ExportTraceServiceResponse.FromString(reply).partial_success
            return "accepted", min(len(spans), max(0, partial.rejected_spans))
        return "accepted", 0

    def _failed(self, cause: str, asked_for_seconds: int) -> Verdict:
        if not self.failures:
            advice = (
                "Spans wait in Redis. Check OTEL_EXPORTER_OTLP_ENDPOINT, which must be an OTLP/HTTP port."
            )
            _log.warning("traces.collector_down", cause=cause, advice=advice)
        self.failures += 1
        back_off = max(0.25 * 2 ** min(self.failures, 10), asked_for_seconds)
        self._down_until = monotonic() + min(back_off, _LONGEST_BACK_OFF_SECONDS)
        return "failed"


def _compressed(body: bytes, how: str) -> bytes:
    return gzip.compress(body, 1) if how == "gzip" else zlib.compress(body, 1)


def _tls(tracing: Tracing) -> ssl.SSLContext | bool:
    if not (tracing.certificate or tracing.client_certificate):
        return True
    try:
        context = ssl.create_default_context(cafile=tracing.certificate)
        if tracing.client_certificate:
            context.load_cert_chain(tracing.client_certificate, tracing.client_key)
    except OSError as error:
        raise Refused(
            f"The files for the collector's TLS cannot be loaded: {error.strerror}. Correct "
            "OTEL_EXPORTER_OTLP_CERTIFICATE, _CLIENT_CERTIFICATE and _CLIENT_KEY."
        ) from None
    return context
