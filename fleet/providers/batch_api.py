"""What Fleet asks of a provider's batch API, and what the makers' two have in common."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

import httpx2

from fleet.core.values import Json
from fleet.providers.bodies import Body, UnusableReply, arguments_text, decode
from fleet.providers.failures import Failures
from fleet.providers.protocol import BatchOutcome, ProviderError
from fleet.providers.translation import MALFORMED
from fleet.providers.transport import Transport, error_body, lines

Phase: TypeAlias = Literal["checking", "running", "cancelling", "ended", "rejected"]

MOST_BYTES = 64 * 2**20  # well under both makers' limits, since a worker has a batch in memory to send it
_ANSWER_SECONDS = 120  # for a call that is safe to repeat, so that one which hangs holds up no deadline


@dataclass(frozen=True, slots=True)
class RemoteBatch:
    """A batch as its provider reports it."""

    id: str
    phase: Phase
    answered: int | None = None  # requests, once it has ended
    result_paths: tuple[str, ...] = ()
    is_queue_full: bool = False  # which is why it was rejected
    objections: Mapping[int | None, str] = field(default_factory=dict)  # by line; None for the whole


class Gone(ProviderError):
    """The provider has no such batch or file, or none that this key may see."""


class BatchApi(ABC):
    """Every call is made once: the SDKs' retries are off. Failures are raised as ProviderError."""

    most_calls: ClassVar[int]

    def __init__(self, transport: Transport, failures: Failures, endpoint: str) -> None:
        self._transport, self._failures, self._endpoint = transport, failures, endpoint

    @abstractmethod
    def line(self, request_id: str, body: bytes) -> bytes:
        """One request, as a batch holds it."""

    @abstractmethod
    async def prepare(self, label: str, requests: Sequence[bytes]) -> str:
        """Does all that comes before creating, which costs nothing. Returns a mark for the calls below."""

    @abstractmethod
    async def create(self, label: str, requests: Sequence[bytes], mark: str) -> RemoteBatch: ...

    @abstractmethod
    def search(self, label: str, size: int, mark: str) -> AsyncIterator[str]:
        """The ids of the batches that may be the one whose creation has an unknown outcome."""

    @abstractmethod
    async def is_own(self, remote_id: str, label: str) -> bool | None:
        """Whether a batch that was found is the one that was sought. None if that cannot be told yet."""

    @abstractmethod
    async def delete(self, label: str, remote_id: str | None, mark: str) -> None:
        """Removes all that the provider keeps of a batch that has ended, or that was never created."""

    @abstractmethod
    def _path_of(self, remote_id: str) -> str: ...

    @abstractmethod
    def _remote(self, batch: Body) -> RemoteBatch: ...

    @abstractmethod
    def _outcome(self, line: Body) -> BatchOutcome: ...

    async def retrieve(self, remote_id: str) -> RemoteBatch:
        return await self._batch("get", self._path_of(remote_id))

    async def cancel(self, remote_id: str) -> None:
        """Only `retrieve` is trusted to say that a batch has gone."""
        await unless_gone(self._send("post", f"{self._path_of(remote_id)}/cancel"))

    async def results(self, batch: RemoteBatch) -> AsyncGenerator[tuple[str, BatchOutcome], None]:
        """Each request's id with its outcome, read as a stream. A line that cannot be read is left out."""
        for path in batch.result_paths:
            response = await self._send("get", path, stream=True)
            try:
                with self._translating():
                    async for text in lines(response):
                        if result := self._result(text):
                            yield result
            finally:
                await response.aclose()

    def quoted(self, words: str) -> str:
        """The provider's words, fit to be stored and shown."""
        return self._failures.quoted(words)

    def _result(self, text: bytes) -> tuple[str, BatchOutcome] | None:
        try:
            line = decode(text)
            return str(line["custom_id"]), self._outcome(line)
        except (*MALFORMED, UnusableReply, RecursionError):
            return None

    def _answer(self, body: Json, request_id: str | None = None) -> BatchOutcome:
        return BatchOutcome(arguments_text(body), request_id=request_id)

    def _error(self, status: int, body: Json, request_id: str | None = None) -> BatchOutcome:
        return BatchOutcome.of(self._failures.reported(status, body, {}), request_id)

    def _refusal(self, response: httpx2.Response) -> ProviderError:
        error = self._failures.reported(response.status_code, error_body(response), response.headers)
        return Gone(error.kind, str(error), status=error.status) if error.status == 404 else error

    async def _batch(self, method: str, path: str, **given: Any) -> RemoteBatch:
        with self._translating():
            return self._remote(await self._json(method, path, **given))

    async def _json(self, method: str, path: str, **given: Any) -> Body:
        response = await self._send(method, path, **given)
        with self._translating():
            return dict(decode(response.content))

    async def _send(self, method: str, path: str, **given: Any) -> httpx2.Response:
        with self._translating():
            async with asyncio.timeout(None if method == "post" else _ANSWER_SECONDS):
                response = await self._transport.send(method, path, **given)
        if response.status_code >= 300:
            raise self._refusal(response)
        return response

    async def _newest_first(self, path: str, cursor: str) -> AsyncIterator[Body]:
        """`cursor` names the parameter that pages through the list."""
        after: dict[str, str] = {}
        while True:
            page = await self._json("get", path, params={"limit": 100, **after})
            for each in page["data"]:
                yield each
            if not (page.get("has_more") and page["data"]):
                return
            after = {cursor: page["data"][-1]["id"]}

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except self._transport.errors as error:
            raise self._failures.broken(error) from None
        except (*MALFORMED, UnusableReply):
            raise self._failures.cut("sent a reply that is not in its batch API's format") from None


async def unless_gone(call: Awaitable[object]) -> None:
    with suppress(Gone):
        await call
