"""One bounded GET, with no cookies, proxy or redirects."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from fleet.toolkit.protocol import ToolContext, ToolError

MAX_BYTES = 5 * 1024 * 1024  # once decompressed

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Fleet)", "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    media_type: str
    charset: str | None
    body: bytes
    is_cut: bool


class _Pinned(AbstractResolver):
    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        """It holds nothing open."""


@asynccontextmanager
async def half_the_timeout(context: ToolContext) -> AsyncIterator[None]:
    """A slow site is the model's to give up on. Left to the call's own deadline, it would be tried again."""
    seconds = (context.timeout_seconds or 60) / 2
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ToolError(f"There was no whole answer within {seconds:g} s.") from None


async def get(
    url: URL, *, addresses: Sequence[str] = (), headers: Mapping[str, str] | None = None
) -> Response:
    """With `addresses`, it connects to those, and a certificate is still checked against the URL's host."""
    connector = aiohttp.TCPConnector(resolver=_Pinned(addresses) if addresses else None)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, headers=_HEADERS, max_field_size=65536) as session,
            session.get(url, headers=headers, allow_redirects=False) as reply,
        ):
            body = bytearray()
            while len(body) <= MAX_BYTES and (chunk := await reply.content.read(65536)):
                body += chunk
            kind = reply.content_type if "content-type" in reply.headers else ""
            is_cut = len(body) > MAX_BYTES
            return Response(reply.status, reply.headers, kind, reply.charset, bytes(body[:MAX_BYTES]), is_cut)
    except (aiohttp.ClientError, ValueError) as error:  # whose text may quote a key in the URL or a header
        raise ToolError(f"{url.host} could not be read ({type(error).__name__}).") from None
