"""Answers that take a while: they show that they are alive, and end as soon as the server stops.

FastAPI's own streams do not end then, and would hold each restart up for the whole grace period.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import IO, TypeVar
from urllib.parse import quote

from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event

from fleet.api.bodies import JSON_LINES
from fleet.api.errors import error_body, status_of
from fleet.api.site import Site
from fleet.core.jobs import Result
from fleet.core.values import to_json
from fleet.errors import FleetError, Unavailable
from fleet.views.events import RunEvent

T = TypeVar("T")

EVENT_STREAM, BYTES = "text/event-stream", "application/octet-stream"
KEEP_ALIVE_SECONDS = 15.0
_READ_AHEAD = 4
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


async def wait_at_most(site: Site, seconds: float, work: Awaitable[T]) -> T | None:
    """None if the time ran out, or the server is stopping."""
    working, stopping = asyncio.ensure_future(work), asyncio.ensure_future(site.stopping.wait())
    try:
        await asyncio.wait([working, stopping], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        stopping.cancel()


def event_stream(site: Site, events: AsyncIterator[RunEvent]) -> StreamingResponse:
    async def messages() -> AsyncIterator[str]:
        async for event in events:
            yield _framed(event.type, to_json(event.to_row()), event.position)
        yield _framed("end", "{}")

    body = _kept_alive(site, messages(), ": alive\n\n", partial(_framed, "error"))
    return StreamingResponse(body, media_type=EVENT_STREAM, headers=_UNBUFFERED)


def _framed(event: str, data: str, position: int | None = None) -> str:
    return format_sse_event(
        data_str=data, event=event, id=None if position is None else str(position)
    ).decode()


def result_stream(site: Site, results: AsyncIterator[Result]) -> StreamingResponse:
    lines = (f"{to_json(result.to_row())}\n" async for result in results)
    body = _kept_alive(site, lines, "\n", "{}\n".format)
    return StreamingResponse(body, media_type=JSON_LINES, headers=_UNBUFFERED)


def download(file: IO[bytes], name: str) -> StreamingResponse:
    """It closes the file. A model may have written that, so no browser is to show it as a page of this site."""

    def blocks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(1 << 16), b"")

    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(blocks(), media_type=BYTES, headers=headers)


async def _kept_alive(
    site: Site, pieces: AsyncIterator[str], filler: str, framed: Callable[[str], str]
) -> AsyncIterator[str]:
    """The status has been sent by now, so an error can only be the stream's last piece."""
    ready = asyncio.Queue[str | Exception | None](_READ_AHEAD)

    async def read() -> None:
        try:
            async for piece in pieces:
                await ready.put(piece)
        except Exception as error:
            await ready.put(error)
        await ready.put(None)

    async def stop() -> None:
        await site.stopping.wait()
        await ready.put(Unavailable("The server is stopping. Connect again."))

    tasks = [asyncio.create_task(read()), asyncio.create_task(stop())]
    try:
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    piece = await ready.get()
            except TimeoutError:
                piece = filler
            if piece is None:
                return
            if isinstance(piece, Exception):
                raise piece
            yield piece
    except FleetError as error:
        yield framed(to_json(error_body(status_of(error), site.message_of(error))))
    finally:
        for task in tasks:
            task.cancel()
