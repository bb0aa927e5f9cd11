"""The backend that talks to `fleet serve`. It gives the same values and raises the same errors as Direct.

Whatever only waits (for a result, events or a batch's rows) goes on across a restart of the server.
Whatever changes something is sent once, so that the caller decides whether to send it again.
"""

import asyncio
import io
import json
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import fields
from datetime import datetime
from time import monotonic
from typing import IO, Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

import httpx2

from fleet.core.jobs import Artifact, Result
from fleet.core.units import to_nanos
from fleet.core.usage import Usage
from fleet.core.validation import checked
from fleet.core.values import Json, to_json
from fleet.errors import Conflict, FleetError, Forbidden, NotFound, OverCapacity, Refused, Unavailable
from fleet.jobs.checking import InvalidRow, plain_json
from fleet.jobs.rows import own_id
from fleet.providers.proxy_router import ProxyRouter
from fleet.service.finding.filters import checked_filters
from fleet.service.inspecting.comparing import RowLimit
from fleet.service.inspecting.story import TreeSize
from fleet.service.submitting.options import BatchOptions, Overrides, refuse_overrides
from fleet.views.batches import BatchStatus
from fleet.views.comparison import Comparison
from fleet.views.decisions import Waiting
from fleet.views.events import RunEvent, TranscriptMessage
from fleet.views.pages import Page
from fleet.views.runs import Changed, Control, Filters, ListedRun, RunTree
from fleet.views.tenants import Spend

T = TypeVar("T")
R = TypeVar("R", bound=Result)

RECONNECT_SECONDS = 60
_POLL_SECONDS = 25  # under the idle limit of most proxies
_TIMEOUT = httpx2.Timeout(60, connect=10, pool=None)
_AS_LONG_AS_IT_TAKES = httpx2.Timeout(None, connect=10)  # for work that grows with a batch
_ERRORS: dict[int, type[FleetError]] = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    429: OverCapacity,
    500: FleetError,
}


class Remote:
    def __init__(self, url: str, api_key: str) -> None:
        key = api_key.strip()
        if not (key and key.isascii() and key.isprintable()):
            raise Refused("That is not an API key. Get one with: fleet tenant key NAME")
        try:
            self._http = httpx2.AsyncClient(
                base_url=f"{url.rstrip('/')}/v1/",
                headers={"Authorization": f"Bearer {key}"},
                timeout=_TIMEOUT,
                transport=ProxyRouter(httpx2.Limits(max_connections=None)),  # every wait holds one
            )
        except httpx2.InvalidURL:
            raise Refused("The url is not a web address. Write one such as http://127.0.0.1:8080.") from None
        self._server = self._http.base_url.netloc.decode()

    async def submit(
        self, row: Json, overrides: Overrides, *, idempotency_key: str | None, traceparent: str | None
    ) -> "_Named":
        refuse_overrides(overrides)
        headers = _header("Idempotency-Key", idempotency_key) | _header("traceparent", traceparent)
        return _Named((await self._call("POST", "runs", json=plain_json(row), headers=headers))["run_id"])

    async def rework(self, run_id: str, feedback: str) -> "_Named":
        body = plain_json({"feedback": feedback})
        return _Named((await self._call("POST", f"runs/{_segment(run_id)}/rework", json=body))["run_id"])

    async def run_result(self, run_id: str, *, wait: bool) -> Result:
        path, reconnection = f"runs/{_segment(run_id)}", _Reconnection()
        while True:
            async with reconnection.attempt():
                seconds = _POLL_SECONDS if wait and reconnection.has_connected else 0
                result = _result(await self._call("GET", path, {"wait": seconds}), Result)
                if result.finished or not wait:
                    return result
                reconnection.connected()

    async def follow_events(self, run_id: str, after: int) -> AsyncIterator[RunEvent]:
        path, reconnection = f"runs/{_segment(run_id)}/events", _Reconnection()
        told = 0  # characters of the reply that is being written, which a new stream tells again
        while True:
            repeated, headers = told, {"Last-Event-ID": str(after)} if after >= 0 else {}
            async with reconnection.attempt(), self._stream("GET", path, headers=headers) as response:
                reconnection.connected()
                async for event in self._events_in(response):
                    if event.position is not None:
                        after, told, repeated = event.position, 0, 0
                    elif event.type == "text":
                        skipped = min(repeated, len(event.text))
                        event.data["text"], repeated = event.text[skipped:], repeated - skipped
                        told += len(event.text)
                    if event.type != "text" or event.text:
                        yield event
                return

    async def follow_tree(self, run_id: str) -> AsyncIterator[RunEvent]:
        """A new stream begins again at each run's first step, so those that were told are passed over."""
        path, reconnection, told = f"runs/{_segment(run_id)}/events", _Reconnection(), Counter[str]()
        while True:
            async with reconnection.attempt(), self._stream("GET", path, params={"tree": True}) as response:
                reconnection.connected()
                async for event in self._events_in(response):
                    if event.position == told[event.run_id]:
                        told[event.run_id] += 1
                        yield event
                return

    async def _events_in(self, response: httpx2.Response) -> AsyncIterator[RunEvent]:
        async for message in httpx2.EventSource(response, max_event_size=None):
            if message.event == "end":
                return
            if message.event == "error":
                raise _error(json.loads(message.data))
            if message.data:
                yield _event(json.loads(message.data))
        raise Unavailable(f"The Fleet server at {self._server} ended the stream early.")

    async def read_events(self, run_id: str) -> list[RunEvent]:
        return [_event(row) for row in await self._call("GET", f"runs/{_segment(run_id)}/steps")]

    async def read_tree(self, run_id: str, limit: int) -> RunTree:
        query = {"limit": checked(TreeSize, limit, "limit")}
        return _tree(await self._call("GET", f"runs/{_segment(run_id)}/tree", query))

    async def read_transcript(self, run_id: str) -> list[TranscriptMessage]:
        return list(await self._call("GET", f"runs/{_segment(run_id)}/transcript"))

    async def open_artifact(self, run_id: str, path: str) -> IO[bytes]:
        async with self._stream("GET", f"runs/{_segment(run_id)}/artifacts/{_escaped(path)}") as response:
            return io.BytesIO(await response.aread())

    async def list_runs(self, filters: Filters, *, limit: int, cursor: str | None) -> Page[ListedRun]:
        page = await self._call("GET", "runs", {**checked_filters(filters), "limit": limit, "cursor": cursor})
        return {"items": [_listed(row) for row in page["items"]], "next": page["next"]}

    async def list_batches(self, *, limit: int, cursor: str | None) -> Page[BatchStatus]:
        return cast(Page[BatchStatus], await self._call("GET", "batches", {"limit": limit, "cursor": cursor}))

    async def control(self, action: Control, name: str | None, filters: Filters, **how: bool) -> Changed:
        query = {**checked_filters(filters), "name": name, **{option: True for option in how if how[option]}}
        return cast(Changed, await self._call("POST", f"runs/{action}", query, timeout=_AS_LONG_AS_IT_TAKES))

    async def submit_batch(self, name: str, items: AsyncIterable[Json], options: BatchOptions) -> None:
        options = checked(BatchOptions, options, "A batch")
        refuse_overrides(options)
        body = b"".join([_line(item) async for item in items])
        query, headers = {**options, "name": name}, {"Content-Type": "application/x-ndjson"}
        await self._call(
            "POST", "batches", query, content=body, headers=headers, timeout=_AS_LONG_AS_IT_TAKES
        )

    async def batch_status(self, name: str) -> BatchStatus:
        return cast(BatchStatus, await self._call("GET", f"batches/{_segment(name)}"))

    async def batch_results(self, name: str, *, wait: bool, ordered: bool) -> AsyncIterator[Result]:
        path, options = f"batches/{_segment(name)}/results", {"wait": wait, "ordered": ordered}
        reconnection, given = _Reconnection(), Counter[str]()  # counted, since equal invalid rows share a run
        while True:
            repeated = given.copy()
            async with reconnection.attempt(), self._stream("GET", path, params=options) as response:
                reconnection.connected()
                async for row in _rows(response):
                    if "run_id" not in row:
                        raise _error(row)
                    if repeated[row["run_id"]]:
                        repeated[row["run_id"]] -= 1
                    else:
                        given[row["run_id"]] += 1
                        yield _result(row, Result)
                return

    async def compare(
        self, a: str, b: str, *, expect: str | None, field: str | None, limit: int
    ) -> Comparison:
        query = {"a": a, "b": b, "expect": expect, "field": field, "limit": checked(RowLimit, limit, "limit")}
        return cast(Comparison, await self._call("GET", "compare", query, timeout=_AS_LONG_AS_IT_TAKES))

    async def waiting(self) -> list[Waiting]:
        return [_built(Waiting, row) for row in await self._call("GET", "waiting")]

    async def decide(
        self,
        waiting_id: str,
        *,
        approved: bool,
        note: str | None,
        result: tuple[Json] | None,
        arguments: Json = None,
    ) -> None:
        body = {"note": note} | ({"result": result[0]} if result else {})
        body |= {} if arguments is None else {"arguments": arguments}
        path = f"waiting/{_segment(waiting_id)}/{'approve' if approved else 'reject'}"
        await self._call("POST", path, json=plain_json(body))

    async def answer(self, waiting_id: str, text: str) -> None:
        await self._call("POST", f"waiting/{_segment(waiting_id)}/answer", json=plain_json({"text": text}))

    async def send(self, run_id: str, text: str, *, idempotency_key: str | None = None) -> None:
        body, headers = plain_json({"text": text}), _header("Idempotency-Key", idempotency_key)
        await self._call("POST", f"runs/{_segment(run_id)}/send", json=body, headers=headers)

    async def usage(self, since: str | None, until: str | None) -> list[Spend]:
        return list(await self._call("GET", "usage", {"since": since or None, "until": until or None}))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _call(
        self, method: str, path: str, query: dict[str, Any] | None = None, **options: Any
    ) -> Json:
        given = {name: item for name, item in (query or {}).items() if item is not None}
        async with self._stream(method, path, params=given, **options) as response:
            try:
                return json.loads(await response.aread())
            except ValueError:
                raise self._not_from_fleet(response) from None

    @asynccontextmanager
    async def _stream(self, method: str, path: str, **options: Any) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    with suppress(ValueError, TypeError, KeyError):
                        raise _error(json.loads(await response.aread()))
                    raise self._not_from_fleet(response)
                yield response
        except httpx2.RequestError as error:
            cause = (str(error) or type(error).__name__).rstrip(".")
            raise Unavailable(
                f"The Fleet server at {self._server} cannot be reached: {cause}. Is `fleet serve` running?"
            ) from None

    def _not_from_fleet(self, response: httpx2.Response) -> FleetError:
        message = (
            f"{self._server} answered {response.status_code} {response.reason_phrase}, and not as "
            "`fleet serve` does. Check the url, and any proxy in front of it."
        )
        return _error({"code": response.status_code, "error": message})


class _Named(NamedTuple):
    name: str


class _Reconnection:
    """A server that was never reached is an error at once. One that was is given time to come back."""

    def __init__(self) -> None:
        self.has_connected = False
        self._lost_at: float | None = None

    def connected(self) -> None:
        self.has_connected, self._lost_at = True, None

    @asynccontextmanager
    async def attempt(self) -> AsyncIterator[None]:
        try:
            yield
        except Unavailable:
            self._lost_at = self._lost_at or monotonic()
            away = monotonic() - self._lost_at
            if not self.has_connected or away > RECONNECT_SECONDS:
                raise
            await asyncio.sleep(min(0.2 + away / 4, 3))


def _error(body: Json) -> FleetError:
    code = body["code"]
    return _ERRORS.get(code, Refused if 400 <= code < 500 else Unavailable)(body["error"])


def _segment(name: str) -> str:
    if not name:
        raise NotFound("There is nothing with an empty name.")
    return _escaped(name)


def _escaped(text: str) -> str:
    """Dots are escaped too, so that no name is taken for a step up the path."""
    return quote(text, safe="", errors="replace").replace(".", "%2E")


def _header(name: str, text: str | None) -> dict[bytes, bytes]:
    if text is None:
        return {}
    if not (text and text.isprintable() and text == text.strip()):
        raise Refused(
            f"{text[:80]!r} cannot be sent as {name}. Use printable text, with no space at its ends."
        )
    return {name.encode(): text.encode()}


def _line(row: Json) -> bytes:
    """The server counts a row that cannot be sent among the invalid ones, which may be skipped."""
    try:
        sent = plain_json(row)
    except InvalidRow as fault:
        sent = {"id": own_id(row), "$fault": str(fault)}
    return f"{to_json(sent)}\n".encode()


async def _rows(response: httpx2.Response) -> AsyncIterator[Json]:
    """Not `aiter_lines`, which also breaks at characters that JSON leaves bare inside a text."""
    pending = bytearray()
    async for chunk in response.aiter_bytes():
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in filter(None, lines):
                yield json.loads(line)


def _built(kind: type[T], row: Json, **parsed: Json) -> T:
    """Fields that a newer server has added are left out."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: item for name, item in (row | parsed).items() if name in known})


def _usage(row: Json) -> Usage:
    return _built(Usage, row, cost_nanos=None if row["cost"] is None else to_nanos(row["cost"]))


def _tree(row: Json) -> RunTree:
    return _built(
        RunTree, row, usage=_usage(row["usage"]), children=[_tree(child) for child in row["children"]]
    )


def _result(row: Json, kind: type[R]) -> R:
    return _built(
        kind,
        row,
        usage=_usage(row["usage"]),
        artifacts=tuple(_built(Artifact, artifact) for artifact in row.get("artifacts", ())),
        warnings=tuple(row.get("warnings", ())),
    )


def _listed(row: Json) -> ListedRun:
    times = {
        name: datetime.fromisoformat(row[name]) for name in ("submitted_at", "ended_at") if row.get(name)
    }
    return _result(row | times, ListedRun)


def _event(row: Json) -> RunEvent:
    return _built(RunEvent, row, at=row["at"] and datetime.fromisoformat(row["at"]))
