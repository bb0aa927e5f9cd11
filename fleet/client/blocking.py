"""`fleet.Client`: the asynchronous client, run on a thread of its own. It is safe to share between threads."""

import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from fleet.client.asynchronous import AsyncClient, AsyncRun
from fleet.client.rows import job_rows
from fleet.core.jobs import Result
from fleet.core.values import Json
from fleet.portal import Portal
from fleet.service.submitting.options import BatchOptions

P = ParamSpec("P")
T = TypeVar("T")


class _Blocking:
    _portal: Portal
    _async: Any


def _awaited(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Blocking, P], T]:
    @wraps(method)
    def blocking(self: _Blocking, /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._portal.call(method(self._async, *arguments, **options))

    return blocking


def _iterated(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[_Blocking, P], Iterator[T]]:
    @wraps(method)
    def blocking(self: _Blocking, /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        yield from self._portal.iterate(method(self._async, *arguments, **options))

    return blocking


def _started(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncRun]],
) -> Callable[Concatenate["Client", P], "Run"]:
    @wraps(method)
    def blocking(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> Run:
        return Run(self, self._portal.call(method(self._async, *arguments, **options)))

    return blocking


class Run(_Blocking):
    """A handle on a run. It holds only the id, so `client.get(id)` gives an equal one in any process."""

    def __init__(self, client: "Client", run: AsyncRun) -> None:
        self.id = run.id
        self._client, self._portal, self._async = client, client._portal, run

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    status = _awaited(AsyncRun.status)
    result = _awaited(AsyncRun.result)
    events = _iterated(AsyncRun.events)
    steps = _awaited(AsyncRun.steps)
    tree = _awaited(AsyncRun.tree)
    transcript = _awaited(AsyncRun.transcript)
    artifact = _awaited(AsyncRun.artifact)
    send = _awaited(AsyncRun.send)
    cancel = _awaited(AsyncRun.cancel)


class Client(_Blocking):
    """Submits jobs, follows them and controls them. Each method is that of `AsyncClient`, without the `await`."""

    _async: AsyncClient

    def __init__(
        self, url: str | None = None, *, api_key: str | None = None, project: Path | str | None = None
    ) -> None:
        self._async = AsyncClient(url, api_key=api_key, project=project)
        self._portal = Portal()
        self._close = weakref.finalize(self, self._portal.close, self._async.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    def get(self, run_id: str) -> Run:
        return Run(self, self._async.get(run_id))

    def submit_batch(
        self, rows: Iterable[Json], *, batch: str | None = None, **options: Unpack[BatchOptions]
    ) -> str:
        """Check and submit job rows or texts, and return the batch's name. Rows that it has are not run again."""
        return self._portal.feed(
            job_rows(rows), lambda fed: self._async.submit_batch(fed, batch=batch, **options)
        )

    def map(
        self,
        rows: Iterable[Json],
        *,
        batch: str | None = None,
        ordered: bool = True,
        **options: Unpack[BatchOptions],
    ) -> Iterator[Result]:
        """Submit a batch and give one result for each row. Rows that only a person can move come as `waiting`."""
        name = self._portal.feed(job_rows(rows), lambda fed: self._async._submit_staying(fed, batch, options))
        return self.results(name, wait=True, ordered=ordered)

    submit = _started(AsyncClient.submit)
    rework = _started(AsyncClient.rework)
    results = _iterated(AsyncClient.results)
    status = _awaited(AsyncClient.status)
    compare = _awaited(AsyncClient.compare)
    runs = _iterated(AsyncClient.runs)
    batches = _iterated(AsyncClient.batches)
    cancel = _awaited(AsyncClient.cancel)
    pause = _awaited(AsyncClient.pause)
    resume = _awaited(AsyncClient.resume)
    retry = _awaited(AsyncClient.retry)
    forget = _awaited(AsyncClient.forget)
    waiting = _awaited(AsyncClient.waiting)
    approve = _awaited(AsyncClient.approve)
    reject = _awaited(AsyncClient.reject)
    answer = _awaited(AsyncClient.answer)
    send = _awaited(AsyncClient.send)
    usage = _awaited(AsyncClient.usage)
