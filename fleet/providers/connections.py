"""The HTTP client that a provider's SDK is given.

It sends through aiohttp, which costs far less for each call than httpx2's own layers. The SDKs have such an
adapter too, but it sets no TCP keep-alive, keeps cookies, and fails on a proxy that it would not use.
"""

import socket
import ssl
from collections.abc import AsyncIterator
from functools import cache, lru_cache
from typing import Any

import aiohttp
import httpx2
from yarl import URL

from fleet.providers.proxies import http_proxy_for

# A reply may be silent for minutes, so the call's own deadline is the only limit once it is sent.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=15, connect=30)
# Many servers close an idle connection at 5 s, and a call that is lost that way looks billed.
_IDLE_SECONDS = 4
# Load balancers and NAT gateways drop a flow that is silent for a few minutes, and tell neither end.
# The first option is TCP_KEEPALIVE on macOS.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 5}
_parsed = lru_cache(maxsize=64)(httpx2.URL)
_decoded = lru_cache(maxsize=256)(bytes.decode)  # so that the calls in flight share their headers' text


class HttpClient(httpx2.AsyncClient):
    """It keeps no cookies, which tenants would share, and follows no redirect, which would carry off the key."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), timeout=None)
        self._certificates = _certificates()
        self._session: aiohttp.ClientSession | None = None  # made on the loop that first uses it
        self._proxy_for = cache(http_proxy_for)

    def build_request(
        self, method: str, url: httpx2.URL | str, *, timeout: Any = None, **given: Any
    ) -> httpx2.Request:
        """The SDK gives the whole address and every header, so there is nothing to merge them with."""
        return httpx2.Request(method, _parsed(url), **given)

    async def send(self, request: httpx2.Request, *, stream: bool = False, **_: Any) -> httpx2.Response:
        self._session = self._session or self._open()
        url = URL(str(request.url), encoded=True)  # as it was signed
        content = await request.aread()
        # aiohttp frames the body itself, and makes Basic authentication of a login in the address.
        left_out = ("transfer-encoding", "authorization") if request.url.userinfo else ("transfer-encoding",)
        headers = ((_decoded(name.lower()), _decoded(text)) for name, text in request.headers.raw)
        reply = await self._session.request(
            request.method,
            url,
            headers=[header for header in headers if header[0] not in left_out],
            data=content or None,
            allow_redirects=False,
            proxy=self._proxy_for(str(url.origin())),
        )
        body: Any = {"stream": _Body(reply)} if stream else {"content": await reply.read()}
        return httpx2.Response(reply.status, headers=reply.raw_headers, request=request, **body)

    async def aclose(self) -> None:
        await super().aclose()
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._certificates, socket_factory=_kept_alive
        )
        return aiohttp.ClientSession(
            connector=connector,
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "gzip, deflate"},
            auto_decompress=False,  # httpx2's response does
        )


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.content.iter_any():
            yield chunk

    async def aclose(self) -> None:
        self._response.release()


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, setting in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), setting)
    return opened


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
