"""Calling users' functions without letting them block, or end, the event loop.

A thread cannot be killed, so a hung function keeps its thread for good. There is therefore no limit
on threads that hung ones could use up, and all are daemons, which never hold up the process's exit.
"""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_Outcome: TypeAlias = tuple[Any, BaseException | None]
_Work: TypeAlias = tuple[Callable[[], Any], "asyncio.Future[_Outcome]"]

IDLE_SECONDS = 60

# The inboxes of idle threads. Whoever removes one owns its thread, and removal is atomic. The newest
# is taken first, so that after a burst the surplus stays idle and ends.
_idle: dict["queue.SimpleQueue[_Work]", None] = {}
os.register_at_fork(after_in_child=_idle.clear)


async def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await a coroutine function, or run any other on a thread. `sys.exit` in either is a RuntimeError."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await in_thread(function, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise  # otherwise it only awaited something that was cancelled, which must not stop its caller
        raise RuntimeError(f"The function raised {error!r}.") from error


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a blocking function. Cancelling stops the wait, not the function."""
    future: asyncio.Future[_Outcome] = asyncio.get_running_loop().create_future()
    try:
        inbox, _ = _idle.popitem()
    except KeyError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="fleet-function", daemon=True).start()
    inbox.put((partial(contextvars.copy_context().run, function, *args, **kwargs), future))
    result: T
    result, error = await future
    if error is None:
        return result
    if isinstance(error, Exception):
        raise error
    raise RuntimeError(f"The function raised {error!r}.") from error


def _serve(inbox: "queue.SimpleQueue[_Work]") -> None:
    while True:
        try:
            _perform(inbox.get(timeout=IDLE_SECONDS), inbox)
        except queue.Empty:
            with suppress(KeyError):  # a caller has just taken this thread, and its work is on the way
                del _idle[inbox]
                return


def _perform(work: _Work, inbox: "queue.SimpleQueue[_Work]") -> None:
    function, future = work
    outcome: _Outcome
    try:
        outcome = function(), None
    except BaseException as error:
        outcome = None, error
    _idle[inbox] = None  # before the caller wakes, so that its next call finds this thread
    with suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(_deliver, future, outcome)


def _deliver(future: "asyncio.Future[_Outcome]", outcome: _Outcome) -> None:
    if not future.done():
        future.set_result(outcome)
