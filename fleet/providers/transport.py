"""Sends requests through a provider's official SDK, and reads server-sent events.

The SDK supplies the address, authentication and API version. Its typed layer is passed by, since
building and checking models costs more than the call.
"""

import socket
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from typing import Any, cast

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError

from fleet.core.values import Json, to_json
from fleet.errors import Refused
from fleet.providers.bodies import Body, UnusableReply, decode
from fleet.providers.protocol import FailureKind, ProviderError, causes
from fleet.providers.sdk_clients import open_client
from fleet.providers.settings import ProviderSettings

_NO_TIMEOUT = httpx2.Timeout(None)
# What the layers under an SDK raise past it, as they do in a stream. OSError covers timeouts.
_CONNECTION_ERRORS = (httpx2.RequestError, aiohttp.ClientError, HttpProcessingError, OSError)
_NETWORK_ERRORS = (ConnectionError, TimeoutError, socket.gaierror)


class Transport:
    def __init__(self, settings: ProviderSettings) -> None:
        self._settings, self._opened = settings, AsyncExitStack()
        made = open_client(settings, self._opened)
        sdk, self.routes_by_model = made.sdk, made.routes_by_model
        self._client: Any = made.client
        # The SDK is slow to join a path to its base. A cloud's client must, since it may rewrite the path.
        self._base = "" if settings.cloud else str(self._client.base_url).rstrip("/")
        headers = {"Authorization": sdk.omit} if _has_key_header(settings) else {}
        # Any of these that a call left out would have its default deep-copied.
        self._options: dict[str, Any] = {
            "headers": headers,
            "params": {},
            "max_retries": 0,
            "timeout": _NO_TIMEOUT,
        }
        if settings.kind != "anthropic":
            self._options["security"] = {"bearer_auth": True}
        self._refusal = sdk.APIStatusError
        self._sending_errors = (sdk.APIConnectionError, *_CONNECTION_ERRORS)
        self.errors: tuple[type[Exception], ...] = self._sending_errors
        if settings.cloud == "bedrock":
            from botocore.eventstream import ParserError  # type: ignore[import-untyped]

            self.errors += (ParserError,)

    async def post(self, path: str, body: Body, *, stream: bool) -> httpx2.Response:
        """The response, whatever its status. The body is unread only in a stream that was accepted."""
        # Given `body=`, the SDK walks all of it in Python before encoding it.
        given = {"body": body} if self.routes_by_model else {"content": to_json(body).encode()}
        return await self.send("post", self._base + path, stream=stream, **given)

    async def send(self, method: str, path: str, **given: Any) -> httpx2.Response:
        """`given` are the arguments of the SDK's method of that name, or `params` or `headers`."""
        options = self._options
        for name in given.keys() & {"params", "headers"}:
            options = {**options, name: options[name] | given.pop(name)}
        try:
            response = await getattr(self._client, method)(
                path, cast_to=httpx2.Response, options=options, **given
            )
        except self._refusal as error:
            response = error.response
        except Exception as error:
            if refusal := next((cause for cause in causes(error) if isinstance(cause, Refused)), None):
                raise self._unsent("unreachable", f"cannot be called. {refusal}") from None
            if isinstance(error, self._sending_errors) or not self._settings.cloud:
                raise
            raise self._unprepared(error) from None
        return cast(httpx2.Response, response)

    async def aclose(self) -> None:
        await self._opened.aclose()

    def _unprepared(self, error: Exception) -> ProviderError:
        """A cloud's client could not address or sign the request. Each library has errors of its own."""
        said = " ".join(str(error).split()).rstrip(".")[:400] or type(error).__name__
        if type(error) is ValueError:
            return self._unsent("bad_request", f"cannot be sent this request: {said}.")
        is_passing = getattr(error, "retryable", False) or _is_from_network(error)
        return self._unsent(
            "unreachable" if is_passing else "bad_key",
            f"could not get its cloud's credentials: {said}; sign in again, or give it an api_key.",
        )

    def _unsent(self, kind: FailureKind, happened: str) -> ProviderError:
        return ProviderError(kind, f"Provider {self._settings.name} {happened}")


def _is_from_network(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, _NETWORK_ERRORS):
        error = error.__cause__ or error.__context__
    return error is not None


def _has_key_header(settings: ProviderSettings) -> bool:
    """Whether the key goes in a header of the server's own, beside which a stand-in would be refused."""
    names = {name.lower() for name in settings.headers}
    if settings.api_key or settings.cloud or "authorization" in names:
        return False
    return any("key" in name for name in names)


def error_body(response: httpx2.Response) -> Json:
    try:
        return decode(response.content)
    except (ValueError, UnusableReply):
        return response.text


async def lines(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """httpx2's own also break at U+2028, which JSON may hold."""
    unfinished: list[bytes] = []
    async for chunk in response.aiter_bytes():
        unfinished.append(chunk)
        if b"\n" in chunk:
            *whole, rest = b"".join(unfinished).split(b"\n")
            unfinished = [rest]
            for line in whole:
                yield line
    yield b"".join(unfinished)


async def events(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """The data of each event.

    httpx2's EventSource is slower, and refuses a stream that lacks its content type or last blank line.
    """
    data: list[bytes] = []
    async with aclosing(lines(response)) as stream:
        async for line in stream:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif data and not line.strip():
                yield b"\n".join(data)
                data = []
    if data:
        yield b"\n".join(data)
