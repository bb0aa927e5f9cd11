"""Waits for work until it ends or is interrupted, with a worker of its own when there is no fleet to use."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote
from time import monotonic

from fleet.cli.output import REFUSED, say
from fleet.cli.worker import worker_command, worker_environment
from fleet.errors import FleetError
from fleet.service.caller import Caller
from fleet.service.in_process_worker import InProcessWorker, first_to_end
from fleet.service.progress import other_ready_work
from fleet.views.wording import counted

_MOST_EARLY_DEATHS = 10
_EARLY_SECONDS = 5


async def wait_with_worker(
    caller: Caller,
    slots: int,
    queues: Iterable[str],
    *watchers: Coroutine[None, None, None],
    on_interrupt: Callable[[], Awaitable[object]],
    batch: str | None = None,
) -> bool:
    """True when any watcher returns. After Ctrl-C it is False, and `on_interrupt` runs before the worker stops.

    `batch` is the one that is waited for, if it is not a single run.
    """
    with _interruptions() as interrupted:
        if caller.starts_worker:
            await _announce_other_work(caller, queues := set(queues), batch)
        worker = _start_worker(caller, slots, queues) if caller.starts_worker else None
        try:
            first = await first_to_end(
                *watchers, interrupted.wait(), *([worker.keep_alive()] if worker else [])
            )
        finally:
            if was_interrupted := interrupted.is_set():
                interrupted.clear()
                await on_interrupt()
            if worker:
                await _stop(worker, hurry=interrupted, tells=was_interrupted)
    if not was_interrupted:
        first.result()  # raises what ended the wait, if that was a failure
    return not was_interrupted


async def _announce_other_work(caller: Caller, queues: set[str], own_batch: str | None) -> None:
    """A worker takes whatever is queued, and nobody should pay for that unawares."""
    for name, count in (await other_ready_work(caller, queues, own_batch)).items():
        which = f"{counted(count, 'job')} of batch {name}" if name else counted(count, "single job")
        remedy = f"To stop that: fleet pause {quote(name)}" if name else "To see them: fleet runs"
        say(f"This command's worker also runs {which}, queued earlier. {remedy}")


def _start_worker(caller: Caller, slots: int, queues: Iterable[str]) -> "_LocalWorker | InProcessWorker":
    if declared := caller.fleet.with_code:
        return InProcessWorker(caller, declared, slots, queues)
    return _LocalWorker(caller.fleet.settings.project, slots, queues)


async def _stop(worker: "_LocalWorker | InProcessWorker", hurry: asyncio.Event, *, tells: bool) -> None:
    """Let it finish the steps in flight, which are paid for, unless told to hurry."""
    stopping, started = asyncio.create_task(worker.stop()), monotonic()
    while not (await asyncio.wait([stopping], timeout=0.02))[0]:
        if tells and monotonic() - started > 2:
            tells = False
            say("Finishing the steps in flight. Press Ctrl-C to abandon them.")
        if hurry.is_set():
            hurry.clear()
            worker.hurry()


class _LocalWorker:
    def __init__(self, project: Path, slots: int, queues: Iterable[str]) -> None:
        self._command = [*worker_command(slots, sorted(queues)), "--tied-to-parent"]
        quiet = {"FLEET_LOG_LEVEL": "warning", "FLEET_LOG_FORMAT": "text"}
        self._environment = quiet | worker_environment(project)
        self._environment.pop("FLEET_METRICS_PORT", None)
        self._start()

    async def keep_alive(self) -> None:
        """A tool can take its worker down with it, and the other jobs must still finish."""
        early_deaths = 0
        while True:
            started = monotonic()
            while (status := self._process.poll()) is None:
                await asyncio.sleep(0.2)
            early_deaths = early_deaths + 1 if monotonic() - started < _EARLY_SECONDS else 0
            if status == REFUSED or early_deaths >= _MOST_EARLY_DEATHS:
                raise FleetError(
                    "The local worker cannot run. The jobs stay queued, and the same command goes on with them."
                )
            say(f"The local worker stopped with status {status}. Starting another.")
            self._start()

    async def stop(self) -> None:
        self._process.terminate()
        while self._process.poll() is None:
            await asyncio.sleep(0.02)
        if self._process.stdin:
            self._process.stdin.close()

    def hurry(self) -> None:
        self._process.send_signal(signal.SIGQUIT)

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches this command alone.
        self._process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            start_new_session=True,
        )


@contextmanager
def _interruptions() -> Iterator[asyncio.Event]:
    """Within this, Ctrl-C, SIGTERM and a closed terminal set the event, and stop nothing by themselves."""
    loop, interrupted = asyncio.get_running_loop(), asyncio.Event()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        loop.add_signal_handler(number, interrupted.set)
    try:
        yield interrupted
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
