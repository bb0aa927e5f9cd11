"""Sends bytes through a provider's official SDK, and reads server-sent events.

The SDK supplies the address, authentication, API version and proxies. Its typed layer is passed by,
since building and checking models costs more than the call. Its retries are off, because a retry must
wait in Redis and hold money again, and so is its tracing, which would count each call twice.
"""

from collections.abc import AsyncGenerator
from typing import Any

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError

from fleet.providers.directory import ProviderSettings

# To aiohttp 0 is no limit, while None is its default of 100.
_LIMITS = httpx2.Limits(max_connections=0, keepalive_expiry=4)
# A reply may be silent for minutes, so the call's own deadline is the only limit once it is sent.
_TIMEOUT = httpx2.Timeout(None, connect=15, pool=30)
_ANTHROPIC_URL = "https://api.anthropic.com"
_OPENAI_URL = "https://api.openai.com/v1"
_NO_KEY = "none"  # given no key at all, an SDK would look for one and send it to any server
# What the layers under an SDK raise past it, as they do in a stream. OSError covers timeouts.
_CONNECTION_ERRORS = (httpx2.RequestError, aiohttp.ClientError, HttpProcessingError, OSError)


class Transport:
    def __init__(self, settings: ProviderSettings, path: str) -> None:
        self._path = path
        self._client: anthropic.AsyncAnthropic | openai.AsyncOpenAI
        self._refusal: type[anthropic.APIStatusError | openai.APIStatusError]
        self.errors: tuple[type[Exception], ...]  # those that mean a failed connection
        # A redirect is not followed, since it would carry the key and the prompt to another host.
        http: dict[str, Any] = {"limits": _LIMITS, "timeout": _TIMEOUT, "follow_redirects": False}
        options: dict[str, Any] = {
            "api_key": settings.api_key or _NO_KEY,
            "max_retries": 0,
            "timeout": _TIMEOUT,
        }
        if settings.kind == "anthropic":
            import anthropic

            headers: dict[str, Any] = dict(settings.headers)
            if not settings.api_key and "authorization" in map(str.lower, headers):
                headers = {"X-Api-Key": anthropic.omit, **headers}
            self._client = anthropic.AsyncAnthropic(
                # The path already starts with the version, which people often add to the base too.
                base_url=(settings.base_url or _ANTHROPIC_URL).rstrip("/").removesuffix("/v1"),
                default_headers=headers,
                http_client=anthropic.DefaultAioHttpClient(**http),
                open_telemetry=False,
                **options,
            )
            self._refusal = anthropic.APIStatusError
            self.errors = (anthropic.APIConnectionError, *_CONNECTION_ERRORS)
        else:
            import openai

            self._client = openai.AsyncOpenAI(
                base_url=settings.base_url or _OPENAI_URL,
                default_headers=settings.headers,
                http_client=openai.DefaultAioHttpClient(**http),
                **options,
            )
            self._refusal = openai.APIStatusError
            self.errors = (openai.APIConnectionError, *_CONNECTION_ERRORS)

    async def post(self, content: bytes, *, stream: bool) -> httpx2.Response:
        """The response, whatever its status. The body is unread only in a stream that was accepted."""
        client: Any = self._client  # the overloads of `post` want a typed stream class
        response: httpx2.Response
        try:
            response = await client.post(self._path, cast_to=httpx2.Response, content=content, stream=stream)
        except self._refusal as error:
            response = error.response
        return response

    async def aclose(self) -> None:
        await self._client.close()


async def events(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """The data of each event. Lines are split as bytes, because text splits at U+2028 as well."""
    unfinished: list[bytes] = []
    data: list[bytes] = []
    async for chunk in response.aiter_bytes():
        unfinished.append(chunk)
        if b"\n" not in chunk:
            continue
        *lines, rest = b"".join(unfinished).split(b"\n")
        unfinished = [rest]
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif data and not line.strip():
                yield b"\n".join(data)
                data = []
    if (rest := b"".join(unfinished)).startswith(b"data:"):
        data.append(rest[5:].strip())
    if data:
        yield b"\n".join(data)
