"""Remote tools: a call is one HTTP request, to the host that the tool file names and no other.

What matters most is how a failure is told. A request that surely had no effect may be made again later.
One that was sent and not answered has an unknown outcome.
"""

import asyncio
import math
import os
import re
from collections.abc import Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from fleet.core.json_text import InvalidJson, parse_json
from fleet.core.plans import ToolSpec
from fleet.core.templates import placeholders, render_text
from fleet.core.values import Json, as_text, to_json, well_formed
from fleet.errors import Refused
from fleet.project.variables import VARIABLE
from fleet.providers.headers import cookieless, retry_after
from fleet.toolkit.protocol import OutcomeUnknown, RetryLater, Tool, ToolContext, ToolError
from fleet.toolkit.sources import HttpSource
from fleet.toolkit.threads import in_thread
from fleet_tools.placeholders import check_placeholders

if TYPE_CHECKING:
    import httpx2

MAX_BODY_BYTES = 8 * 1024 * 1024
CONNECT_SECONDS = 10
BUSY_STATUSES = (429, 503)
LOST_STATUSES = (502, 504)  # a gateway passed the request on, and had no answer in its turn

_METHODS = ("GET", "HEAD", "DELETE", "POST", "PUT", "PATCH")
_WITH_BODY = ("POST", "PUT", "PATCH")
_FIELD = re.compile(VARIABLE.pattern + r"|\{\{[^{}]*\}\}", re.ASCII)
_FIXED_ORIGIN = re.compile(r"(?:https?://[^/?#{}]|\$\{[^{}]+\})(?:[^/?#{}]|(?<=\$)\{[^{}]+\})*(?:[/?]|$)")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class HttpExecutor:
    def __init__(self) -> None:
        self._clients: dict[asyncio.AbstractEventLoop, asyncio.Future[httpx2.AsyncClient]] = {}

    def tool(self, spec: ToolSpec, source: HttpSource, parameters: Collection[str]) -> Tool:
        if source.method.upper() not in _METHODS:
            raise Refused(f"{spec.name} has the method {source.method!r}. Use one of {', '.join(_METHODS)}.")
        if not _FIXED_ORIGIN.match(source.url):
            raise Refused(
                f"The url of {spec.name} must begin with http:// or https:// and a host that no parameter "
                "changes, such as https://example.com/orders/{{id}}."
            )
        for name in source.headers:
            if not _HEADER_NAME.fullmatch(name):
                raise Refused(f"{spec.name} has a header named {name!r}. Use letters, digits and hyphens.")
        check_placeholders(spec, placeholders([source.url, *source.headers.values()]), parameters)
        return _HttpTool(spec, source, self)

    async def client(self) -> "httpx2.AsyncClient":
        """Connections belong to a loop, and a script may run several, one after another."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients = {
                other: client for other, client in self._clients.items() if not other.is_closed()
            }
            self._clients[loop] = asyncio.ensure_future(in_thread(new_client))
        return await asyncio.shield(self._clients[loop])

    async def aclose(self) -> None:
        if opening := self._clients.pop(asyncio.get_running_loop(), None):
            await (await opening).aclose()


def new_client(**options: Any) -> "httpx2.AsyncClient":
    import httpx2

    from fleet.providers.proxy_router import ProxyRouter

    # An idle connection is dropped before any usual server would drop it. One that a server closes just
    # as it is reused looks like a request that went unanswered.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=1)
    return httpx2.AsyncClient(
        transport=ProxyRouter(limits), cookies=cookieless(), follow_redirects=False, **options
    )


@dataclass(frozen=True, slots=True)
class _HttpTool:
    spec: ToolSpec
    source: HttpSource
    executor: HttpExecutor

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> Json:
        client = await self.executor.client()
        import httpx2

        name, seconds = self.spec.name, self.spec.timeout_seconds
        method = self.source.method.upper()
        # Errors are named by their type alone, since their text may quote a URL or a header with a key in it.
        try:
            request = client.build_request(
                method,
                self._url(method, arguments, context),
                headers=self._headers(method, arguments, context),
                content=to_json(arguments) if method in _WITH_BODY else None,
                timeout=httpx2.Timeout(None, connect=min(CONNECT_SECONDS, (seconds or math.inf) / 2)),
            )
            async with (
                asyncio.timeout(seconds),
                aclosing(await client.send(request, stream=True)) as response,
            ):
                body = await _read_capped(response)
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError) as error:
            raise ToolError(f"{name} cannot make a valid request ({type(error).__name__}).") from None
        except Refused as unusable_proxy:
            raise RetryLater(str(unusable_proxy)) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise RetryLater(
                f"{name} cannot connect to {request.url.host} ({type(error).__name__})."
            ) from None
        except TimeoutError:
            raise OutcomeUnknown(f"{name} sent its request and had no answer within {seconds:g} s.") from None
        except httpx2.RequestError as error:
            raise OutcomeUnknown(
                f"{name} sent its request and lost the answer ({type(error).__name__})."
            ) from None
        return self._result(response, body)

    def _url(self, method: str, arguments: dict[str, Json], context: ToolContext) -> str:
        url = self._filled(self.source.url, arguments, context, lambda text: quote(text, safe=""))
        blank = self._filled(self.source.url, arguments, context, lambda _: "x")
        # Escaping cannot help with these: they would still name the folder, or the one above it.
        for segment, own in zip(urlsplit(url).path.split("/"), urlsplit(blank).path.split("/"), strict=True):
            if segment != own and segment in ("", ".", ".."):
                raise ToolError(
                    f"{self.spec.name} cannot put {segment!r} in its URL's path. Give a real value."
                )
        if method in _WITH_BODY:
            return url
        used = placeholders([self.source.url, *self.source.headers.values()])
        query = [
            (name, well_formed(as_text(item)))
            for name, given in arguments.items()
            if name not in used and given is not None and name in self.spec.parameters.get("properties", ())
            for item in (given if isinstance(given, list) else [given])
        ]
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}" if query else url

    def _headers(self, method: str, arguments: dict[str, Json], context: ToolContext) -> dict[bytes, bytes]:
        headers = {
            "accept": "application/json, */*;q=0.5",
            "accept-encoding": "identity",
            "content-type": "application/json" if method in _WITH_BODY else None,
            "idempotency-key": context.idempotency_key,
            "traceparent": context.traceparent,
            "x-fleet-classification": context.classification and quote(context.classification),
        }
        for name, template in self.source.headers.items():
            headers[name.lower()] = text = self._filled(template, arguments, context, str).strip()
            if _CONTROL.search(text):
                raise ToolError(f"The header {name} cannot hold a line break or another control character.")
        return {name.encode(): text.encode() for name, text in headers.items() if text}

    def _filled(
        self, template: str, arguments: dict[str, Json], context: ToolContext, escape: Callable[[str], str]
    ) -> str:
        """In one pass, so that a value which spells a variable's name is not expanded."""

        def fill(field: re.Match[str]) -> str:
            is_escaped, variable, default = field.groups()
            if is_escaped:
                return field[0][1:]
            if not variable:
                return escape(well_formed(render_text(field[0], arguments)))
            setting = context.secrets.get(variable) or os.environ.get(variable) or default
            if setting is None:
                raise ToolError(f"{self.spec.name} needs the variable {variable}. Set it on the workers.")
            return setting

        return _FIELD.sub(fill, template)

    def _result(self, response: "httpx2.Response", body: bytes) -> Json:
        status = response.status_code
        answered = f"{self.spec.name} was answered with HTTP {status}"
        if status in BUSY_STATUSES:
            raise RetryLater(f"{answered}.", seconds=retry_after(response.headers))
        if status in LOST_STATUSES:
            raise OutcomeUnknown(f"{answered}.")
        if 300 <= status < 400:
            raise ToolError(
                f"{answered}, a redirect, which is not followed. The tool's url needs correcting."
            )
        text = body[:MAX_BODY_BYTES].decode(response.encoding or "utf-8", errors="replace")
        if len(body) > MAX_BODY_BYTES:
            text += f"\n[The answer was cut at {MAX_BODY_BYTES >> 20} MiB.]"
        if status >= 400:
            raise ToolError(f"{answered}: {text}" if text else f"{answered}.")
        if "json" in response.headers.get("content-type", ""):
            with suppress(InvalidJson):
                return parse_json(text, nan_as_null=True)
        return text or {"status": status}


async def _read_capped(response: "httpx2.Response") -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            break
    return bytes(body)
