"""One call to a model API, on any wire.

A request that was refused cost nothing, so where the refusal names something that the request can do
without, it is sent again at once without it. Nothing that may have been billed is ever sent again here.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, replace

import httpx2

from fleet.core.json_text import InvalidJson
from fleet.core.messages import Message
from fleet.core.values import map_strings, to_json, well_formed
from fleet.providers.anthropic_batches import AnthropicBatches
from fleet.providers.batch_api import BatchApi
from fleet.providers.bodies import Body, UnusableReply, decode
from fleet.providers.failures import Failures
from fleet.providers.headers import request_id
from fleet.providers.openai_batches import OpenAIBatches
from fleet.providers.protocol import (
    OLD_REASONING,
    ModelReply,
    ModelRequest,
    OnDelta,
    PieceKind,
    ProviderError,
)
from fleet.providers.rate_limits import advertised
from fleet.providers.settings import ProviderSettings
from fleet.providers.tokens import output_cap
from fleet.providers.translation import MALFORMED, more_to_leave_out, reply_to, request_body, wire_for
from fleet.providers.transport import Transport, error_body, events
from fleet.providers.wire import ErrorInReply, Reading


@dataclass(slots=True)
class _Receipt:
    """What is known of a call's latest request, however the call ends."""

    request_id: str | None = None


class RemoteProvider:
    def __init__(self, settings: ProviderSettings) -> None:
        self._settings, self._wire = settings, wire_for(settings)
        self._transport = Transport(settings)
        self._failures = Failures(settings)
        self._declined: dict[str, frozenset[str]] = {}  # the optional fields refused, by `_settings_key`

    def batch_api(self) -> BatchApi:
        if self._settings.kind == "anthropic":
            return AnthropicBatches(self._transport, self._failures, self._wire.path)
        is_dated_chat = self._transport.routes_by_model and self._settings.kind == "openai-chat"  # Azure's
        endpoint = self._wire.path if is_dated_chat else f"/v1{self._wire.path}"
        return OpenAIBatches(self._transport, self._failures, endpoint)

    async def call(self, request: ModelRequest, on_delta: OnDelta | None = None) -> ModelReply:
        receipt, deadline = _Receipt(), asyncio.timeout(request.timeout_seconds)
        try:
            async with deadline:
                return await self._negotiate(request, on_delta, receipt)
        except ProviderError as error:
            failure = error
        except (UnusableReply, InvalidJson) as error:
            failure = self._failures.unusable(error)
        except self._transport.errors as error:
            late = f"gave no full reply within {request.timeout_seconds:g} s"
            failure = self._failures.cut(late) if deadline.expired() else self._failures.broken(error)
        failure.request_id = receipt.request_id
        raise failure

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _negotiate(
        self, request: ModelRequest, on_delta: OnDelta | None, receipt: _Receipt
    ) -> ModelReply:
        """Each round gives up something more, so there are only a few."""
        wire, key = self._wire, _settings_key(request)
        known = without = self._declined.get(key, frozenset())
        # A batch file's row wants the API's own body back, which a stream gives only in part.
        is_watched = on_delta is not None and not request.verbatim
        stream = is_watched or output_cap(request) > wire.longest_plain_reply
        while True:
            try:
                sent = request_body(wire, request, without, stream=stream)
                body, reading = await self._exchange(sent, stream, on_delta, receipt)
                break
            except ProviderError as error:
                if (fewer := more_to_leave_out(wire, request, without, error, stream=stream)) is None:
                    raise
                without = fewer
        if (declined := without - {OLD_REASONING}) != known:
            self._declined[key] = declined
        reply = reply_to(request, reading, body, without)
        temperature = request.temperature if "temperature" in sent else None
        return replace(reply, request_id=receipt.request_id, temperature=temperature)

    async def _exchange(
        self, sent: Body, stream: bool, on_delta: OnDelta | None, receipt: _Receipt
    ) -> tuple[Body, Reading]:
        receipt.request_id = None
        response = await self._transport.post(self._wire.path, sent, stream=stream)
        headers = dict(response.headers.items())  # in which a look-up is not a search
        receipt.request_id = request_id(headers)
        if response.status_code >= 300:
            raise self._failures.reported(response.status_code, error_body(response), headers)
        body: Body = {}
        try:
            streamed = stream and "json" not in headers.get("content-type", "")
            body = await self._gather(response, on_delta) if streamed else decode(await response.aread())
            if body.get("error"):
                raise ErrorInReply(body)
            reading = self._wire.read(body)
            reading.limits = advertised(headers)
        except ErrorInReply as error:
            usage = self._wire.usage(body or error.body)
            raise self._failures.reported(response.status_code, error.body, headers, usage) from None
        except RecursionError:
            raise UnusableReply("it is nested too deep") from None
        except MALFORMED as error:
            raise self._failures.unreadable(body, headers) from error
        finally:
            if not response.is_closed:
                await response.aclose()
        if on_delta and not streamed and (text := Message("assistant", tuple(reading.parts)).text):
            on_delta("text", text)
        return body, reading

    async def _gather(self, response: httpx2.Response, on_delta: OnDelta | None) -> Body:
        deltas = _WholeCharacters(on_delta)
        gatherer = self._wire.gatherer(deltas.add)
        try:
            async with aclosing(events(response)) as stream:
                async for data in stream:
                    if data == b"[DONE]":
                        gatherer.close()
                    elif data:
                        gatherer.add(decode(data, mend=False))
        except self._transport.errors:
            if not gatherer.complete:  # a reply that lacks only its usage is not worth buying again
                raise
        if not gatherer.complete:
            raise self._failures.cut("ended its stream before the reply was complete")
        body: Body = map_strings(gatherer.body(), well_formed)
        deltas.flush()
        return body


class _WholeCharacters:
    """Passes deltas on as well-formed text, though a stream may split a surrogate pair between two."""

    def __init__(self, on_delta: OnDelta | None) -> None:
        self._on_delta = on_delta
        self._half = ""
        self._kind: PieceKind = "text"

    def add(self, kind: PieceKind, piece: str) -> None:
        text, self._half, self._kind = self._half + piece, "", kind
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        if text and self._on_delta:
            self._on_delta(kind, well_formed(text))

    def flush(self) -> None:
        if self._half and self._on_delta:
            self._on_delta(self._kind, well_formed(self._half))


def _settings_key(request: ModelRequest) -> str:
    """A model that refuses one agent's schema or level of effort may well take another's."""
    return to_json([request.route.model, request.effort, request.thinking, request.output_schema])
