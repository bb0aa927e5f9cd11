"""Keeps users' functions off a worker's own event loop, so that one which blocks cannot stall every run.

A `def` runs on a thread. Every `async def` runs on one other loop, because such functions share
clients and pools that are bound to a loop. Either kind sees its caller's context variables. While
the shared loop is blocked, calls that have not begun are put off. If no timeout is left to end the
block, they go to a spare.
"""

import asyncio
import inspect
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeAlias

from fleet.toolkit.extensions import name_of
from fleet.toolkit.protocol import RetryLater
from fleet.toolkit.threads import call_function, in_thread

_AsyncWork: TypeAlias = Callable[[], Coroutine[Any, Any, Any]]

LOST_AFTER_SECONDS = 5
_PATIENCE_SECONDS = 0.4  # under the grace that follows a tool's timeout, so no call times out unbegun
_log = logging.getLogger("fleet.tools")
_workers: dict[asyncio.AbstractEventLoop, "_SharedLoops"] = {}


class LoopBlocked(RetryLater):
    """The call has not begun, and now never will."""


def keep_off_this_loop() -> None:
    _workers.setdefault(asyncio.get_running_loop(), _SharedLoops())


async def call_user_code(
    function: Callable[..., Any], /, *args: Any, wraps: Callable[..., Any] | None = None
) -> Any:
    """Like `call_function`, but may raise LoopBlocked. `wraps` is the user's own, if `function` only calls it."""
    loops, own = _workers.get(asyncio.get_running_loop()), wraps or function
    if loops is None:
        return await call_function(function, *args)
    name = name_of(own)
    if inspect.iscoroutinefunction(function):
        return await loops.run(name, partial(call_function, function, *args))

    result = await in_thread(function, *args)
    while inspect.isawaitable(result):
        try:
            return await loops.run(name, partial(call_function, _awaited, result))
        except LoopBlocked:
            if inspect.iscoroutinefunction(inspect.unwrap(own)):  # only a decorator has run
                raise
    return result


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class _Threads(ThreadPoolExecutor):
    """For `asyncio.to_thread`. The standard pool has a few threads, which hung calls would use up."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(
            in_thread(function, *args, **kwargs), asyncio.get_running_loop()
        )


class _SharedLoop:
    def __init__(self) -> None:
        import uvloop

        self._loop = uvloop.new_event_loop()
        self._loop.set_default_executor(_Threads())
        self._tasks: dict[Future[Any], asyncio.Task[None]] = {}  # of the calls that are still waited for
        self._unanswered_since = math.inf
        self._named: set[str] = set()
        threading.Thread(target=self._serve, name="fleet-async-functions", daemon=True).start()

    @property
    def is_lost(self) -> bool:
        """It has been blocked for long, and not by a call that may yet end in its own time."""
        is_long = monotonic() - self._unanswered_since > LOST_AFTER_SECONDS
        return is_long and asyncio.current_task(self._loop) not in list(self._tasks.values())

    def blocker(self) -> str:
        task = asyncio.current_task(self._loop)
        name = task.get_name() if task else "Task-"
        name = "Something that a function started" if name.startswith("Task-") else name
        if name not in self._named:
            self._named.add(name)
            _log.warning("%s blocks its event loop. Move what blocks into asyncio.to_thread.", name)
        return name

    async def run(self, name: str, work: _AsyncWork) -> "asyncio.Future[Any] | None":
        """Returns how the work ended, or None if it did not begin in time, and now never will."""
        call: Future[Any] = Future()
        ended = asyncio.wrap_future(call)
        self._unanswered_since = min(self._unanswered_since, monotonic())
        self._loop.call_soon_threadsafe(self._begin, call, name, work)
        try:
            await asyncio.wait([ended], timeout=_PATIENCE_SECONDS)
            if call.cancel():
                return None
            if not ended.done():
                await asyncio.wait([ended])
        except asyncio.CancelledError:
            ended.cancel()
            if not call.cancel() and (task := self._tasks.pop(call, None)):
                self._loop.call_soon_threadsafe(task.cancel)
            raise
        return ended

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that a function started
                self._loop.run_forever()

    def _begin(self, call: Future[Any], name: str, work: _AsyncWork) -> None:
        self._unanswered_since = math.inf
        if not call.cancelled():
            task = self._tasks[call] = self._loop.create_task(self._perform(call, work), name=name)
            task.add_done_callback(lambda _: self._tasks.pop(call, None))

    async def _perform(self, call: Future[Any], work: _AsyncWork) -> None:
        if not call.set_running_or_notify_cancel():
            return
        try:
            call.set_result(await work())
        except Exception as error:
            call.set_exception(error)
        except BaseException as error:
            call.set_exception(RuntimeError(f"The function raised {error!r}."))


class _SharedLoops:
    def __init__(self) -> None:
        self._loops: list[_SharedLoop] = []
        self._homes: dict[str, _SharedLoop] = {}  # where each function first ran, and so made its clients

    async def run(self, name: str, work: _AsyncWork) -> Any:
        while True:
            loop = self._loop_for(name)
            if finished := await loop.run(name, work):
                self._homes.setdefault(name, loop)
                return finished.result()
            if not loop.is_lost:
                raise LoopBlocked(f"{loop.blocker()} is blocking the event loop that async tools share.")

    def _loop_for(self, name: str) -> _SharedLoop:
        for loop in (self._homes.get(name), *self._loops):
            if loop and not loop.is_lost:
                return loop
        self._loops.append(_SharedLoop())
        return self._loops[-1]
