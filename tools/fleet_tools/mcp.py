"""MCP servers as tools. A worker has one connection to each server, or one for each tenant or run.

The SDK must be entered and left by the same task, so each connection has an owner task that does nothing
else. When a connection breaks it is dropped, and the next call opens another.
"""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx2
import mcp_types
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from fleet.core.plans import ToolSpec
from fleet.core.values import Json
from fleet.providers.headers import retry_after
from fleet.toolkit.protocol import OutcomeUnknown, RetryLater, Tool, ToolContext, ToolError
from fleet.toolkit.sources import McpServer
from fleet.toolkit.threads import in_thread
from fleet_tools.http import BUSY_STATUSES, CONNECT_SECONDS, LOST_STATUSES, MAX_BODY_BYTES, new_client
from fleet_tools.mcp_results import read_result

START_SECONDS = 60  # a launcher such as npx may first download the server
IDLE_SECONDS = 900  # after which a tenant's or a run's own connection is closed
MAX_PAGES = 100

_KEPT_ERROR_BYTES = 1000
_RAISED_STATUSES = (401, 403, 413, *BUSY_STATUSES, *LOST_STATUSES)
# Any other error may have come after the tool had its effect.
_NOT_BEGUN = (mcp_types.INVALID_REQUEST, mcp_types.METHOD_NOT_FOUND, mcp_types.INVALID_PARAMS)
# The SDKs give those same codes when they find fault with what a tool has returned.
_ABOUT_THE_RESULT = re.compile(
    r"output (validation|schema)|structured content|call result|content type|202 Accepted", re.I
)

# Relays the server's input. When that ends, even because the worker was killed, the server has a second to
# leave; then its process group is killed. So is the relay when the server ends, which closes the output.
_SUPERVISOR = """
{ cat; exec >&-; sleep 1; kill -s KILL -- -$$; } | { (exec "$@"); kill -s KILL -- -$$; }
"""


class _HttpStatusError(httpx2.RequestError):
    """Raised from under the SDK, which would report every HTTP status as the same error."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"it answered with HTTP {response.status_code}")
        self.status = response.status_code
        self.seconds = retry_after(response.headers)


class McpConnection:
    def __init__(self, server: McpServer) -> None:
        self.server = server
        self._sessions: dict[str, _Session] = {}  # by the tenant or run that has it, or "" for all
        self._owners: set[asyncio.Task[None]] = set()

    async def list_tools(self) -> dict[str, Tool]:
        session = await self._connected("")
        if self.server.share != "worker":
            # This session takes no calls. Closing it a moment later lets others who are listing finish.
            asyncio.get_running_loop().call_soon(session.close)
        return {listed.name: _McpTool(_spec(listed, self.server), self) for listed in session.tools}

    async def call(self, name: str, arguments: dict[str, Json], context: ToolContext) -> Json:
        holder = {"worker": "", "tenant": context.tenant, "run": context.run_id}[self.server.share]
        session = await self._connected(holder, context)
        with session.in_use():
            return await self._call(session, name, arguments, context)

    def release(self, run_id: str) -> None:
        if self.server.share == "run" and (session := self._sessions.get(run_id)):
            session.close()

    async def _call(
        self, session: "_Session", name: str, arguments: dict[str, Json], context: ToolContext
    ) -> Json:
        where, seconds = f"MCP server {self.server.label}", context.timeout_seconds
        meta: Any = {"fleet/idempotency-key": context.idempotency_key}
        if context.traceparent:
            meta["traceparent"] = context.traceparent

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        assert session.client
        try:
            async with asyncio.timeout(seconds):
                result = await session.client.call_tool(
                    name, arguments, progress_callback=on_progress, meta=meta
                )
        except TimeoutError:
            remedy = "If it needs longer, raise its `timeout` in .mcp.json."
            raise OutcomeUnknown(f"{where} did not answer within {seconds:g} s. {remedy}") from None
        except SessionNotFoundError:
            session.ending.set()
            raise RetryLater(f"{where} has forgotten this session.", seconds=0) from None
        except ConnectionClosedError as error:
            # Over HTTP only this request failed, and others in flight may yet be answered.
            if not self.server.url:
                session.ending.set()
            raise _failure(where, error.__cause__) from None
        except MCPError as error:
            if error.code in _NOT_BEGUN and not _ABOUT_THE_RESULT.search(error.message):
                raise ToolError(f"{where} refused the call: {error.message}") from None
            raise OutcomeUnknown(f"{where} failed during the call: {error.message}") from None
        except ValidationError:  # whose text would quote the result
            raise OutcomeUnknown(
                f"{where} sent a result that is not in MCP's format.", stopped=True
            ) from None
        return read_result(result)

    async def aclose(self) -> None:
        for session in self._sessions.values():
            session.close()
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(o for o in self._owners if o.get_loop() is loop), return_exceptions=True)

    async def _connected(self, holder: str, context: ToolContext | None = None) -> "_Session":
        session, seconds = self._sessions.get(holder), context.timeout_seconds if context else None
        if (
            not session
            or session.ending.is_set()
            or session.owner.get_loop() is not asyncio.get_running_loop()
        ):
            self._sessions = {name: s for name, s in self._sessions.items() if not s.ending.is_set()}
            session = self._sessions[holder] = _Session(_as_started_for(context, self.server))
            self._owners.add(session.owner)
            session.owner.add_done_callback(self._owners.discard)
        with suppress(TimeoutError):  # a slow start must not pass for a call that was sent and not answered
            async with asyncio.timeout(seconds and seconds / 2):
                await session.settled.wait()
        if not session.client or session.ending.is_set():
            raise RetryLater(f"MCP server {self.server.label} is not available: {session.problem}.")
        return session


class _Session:
    """One connection, from its opening to its end."""

    def __init__(self, server: McpServer) -> None:
        self.server = server
        self.client: Client | None = None
        self.tools: list[mcp_types.Tool] = []
        self.problem = "it is not ready yet"
        self.settled = asyncio.Event()  # it is open, or has failed
        self.ending = asyncio.Event()
        self._stderr_tail = b""
        self._calls, self._used_at = 0, time.monotonic()
        self.owner = asyncio.create_task(self._own(), name=f"mcp-{server.label}")

    def close(self) -> None:
        self.ending.set()
        if not self.settled.is_set():
            self.owner.cancel()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls, self._used_at = self._calls - 1, time.monotonic()

    async def _until_unwanted(self) -> None:
        """A run may go on, and end, on another worker. Then only its absence tells this one."""
        self._used_at = time.monotonic()
        while not self.ending.is_set():
            left = IDLE_SECONDS - (0 if self._calls else time.monotonic() - self._used_at)
            if left <= 0 and self.server.share != "worker":
                self.ending.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.ending.wait(), None if self.server.share == "worker" else left)

    async def _own(self) -> None:
        try:
            async with asyncio.timeout(START_SECONDS) as starting, self._open() as client:
                self.tools = await _all_pages(client)
                starting.reschedule(None)
                self.client = client
                self.settled.set()
                await self._until_unwanted()
        except Exception as error:
            said = self._stderr_tail.decode(errors="replace").strip()
            self.problem = _cause(error) + (f"; it said: {said}" if said else "")
        finally:
            self.ending.set()
            self.settled.set()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Client]:
        server = self.server
        async with AsyncExitStack() as stack:
            if server.url:
                http = await stack.enter_async_context(await in_thread(self._http_client))
                transport = streamable_http_client(
                    server.url,
                    http_client=http,
                    max_sse_event_size=MAX_BODY_BYTES,
                    keep_open_on_network_error=True,
                )
            else:
                transport = self._stdio()
            yield await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))

    def _http_client(self) -> httpx2.AsyncClient:
        return new_client(
            headers=dict(self.server.headers),
            event_hooks={"response": [_check_status]},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        )

    def _parameters(self) -> StdioServerParameters:
        server = self.server
        return StdioServerParameters(
            command="/bin/sh",
            args=["-c", _SUPERVISOR, "sh", server.command or "", *server.args],
            env=dict(server.env),
            cwd=server.cwd,
        )

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        """The server's standard error may quote arguments, so it goes to no log.

        It explains a failed start, and its closing is the only sign that an idle server has died.
        """
        loop = asyncio.get_running_loop()
        reader, writer = os.pipe()
        os.set_blocking(reader, False)

        def read_stderr() -> None:
            with suppress(BlockingIOError):
                if not (said := os.read(reader, 65536)):
                    loop.remove_reader(reader)
                    self.ending.set()
                elif not self.client:
                    self._stderr_tail = (self._stderr_tail + said)[-_KEPT_ERROR_BYTES:]

        loop.add_reader(reader, read_stderr)
        try:
            with os.fdopen(writer, "w") as errors:
                async with stdio_client(self._parameters(), errlog=errors) as streams:
                    errors.close()
                    yield streams
        finally:
            read_stderr()
            loop.remove_reader(reader)
            os.close(reader)


@dataclass(frozen=True, slots=True)
class _McpTool:
    spec: ToolSpec  # under the server's own name for it
    connection: McpConnection

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> Json:
        return await self.connection.call(self.spec.name, arguments, context)


def _as_started_for(context: ToolContext | None, server: McpServer) -> McpServer:
    """A local server that is one tenant's or one run's is told whose, so that it can keep its files apart."""
    if context is None or server.share == "worker":
        return server
    run = {"FLEET_RUN_ID": context.run_id} if server.share == "run" else {}
    return replace(server, env={**server.env, "FLEET_TENANT": context.tenant, **run})


async def _check_status(response: httpx2.Response) -> None:
    if response.request.method == "POST" and response.status_code in _RAISED_STATUSES:
        raise _HttpStatusError(response)


def _failure(where: str, cause: BaseException | None) -> Exception:
    """What a call that got no reply means for its effect."""
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return RetryLater(f"{where} cannot be reached.")
    if isinstance(cause, _HttpStatusError) and cause.status in BUSY_STATUSES:
        return RetryLater(f"{where} is busy: {cause}.", seconds=cause.seconds)
    if isinstance(cause, _HttpStatusError) and cause.status not in LOST_STATUSES:
        return ToolError(f"{where} refused the call: {cause}.")
    return OutcomeUnknown(f"The connection to {where} closed before it answered.")


async def _all_pages(client: Client) -> list[mcp_types.Tool]:
    tools: list[mcp_types.Tool] = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools goes on past {MAX_PAGES} pages")


def _spec(listed: mcp_types.Tool, server: McpServer) -> ToolSpec:
    hints = listed.annotations or mcp_types.ToolAnnotations()
    return ToolSpec(
        name=listed.name,
        description=listed.description or listed.title or "",
        parameters={"properties": {}, **listed.input_schema},
        kind=None if hints.read_only_hint is None else "read" if hints.read_only_hint else "write",
        repeatable=bool(hints.idempotent_hint),
        timeout_seconds=server.timeout_seconds,
        share=server.share,
    )


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"it did not start within {START_SECONDS} s"
    if isinstance(transport := error.__cause__ or error, httpx2.HTTPError):
        # The library's own text may quote a URL or a header with a key in it.
        return str(transport) if isinstance(transport, _HttpStatusError) else type(transport).__name__
    return str(error).rstrip(".") or type(error).__name__
