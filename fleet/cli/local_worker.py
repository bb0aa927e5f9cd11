"""The worker that a command starts for itself when there is no fleet to use."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from fleet.cli.output import REFUSED, say
from fleet.cli.worker import worker_command, worker_environment
from fleet.errors import FleetError

_MOST_EARLY_DEATHS = 10
_EARLY_SECONDS = 5


class LocalWorker:
    def __init__(self, project: Path, slots: int, queues: Iterable[str]) -> None:
        self._command = [*worker_command(slots, sorted(queues)), "--tied-to-parent"]
        self._environment = {"FLEET_LOG_LEVEL": "warning", "FLEET_LOG_FORMAT": "text"} | worker_environment(
            project
        )
        self._environment.pop("FLEET_METRICS_PORT", None)
        self._early_deaths = 0
        self._start()

    def keep_alive(self) -> None:
        """A tool can take its worker down with it, and the other jobs must still finish."""
        status = self._process.poll()
        if status is None:
            return
        is_early = asyncio.get_running_loop().time() - self._started < _EARLY_SECONDS
        self._early_deaths = self._early_deaths + 1 if is_early else 0
        if status == REFUSED or self._early_deaths >= _MOST_EARLY_DEATHS:
            raise FleetError(
                "The local worker cannot run. The jobs stay queued, and the same command goes on with them."
            )
        say(f"The local worker stopped with status {status}. Starting another.")
        self._start()

    async def stop(self, hurry: asyncio.Event) -> None:
        """Let it finish the steps in flight, which are paid for, unless told to hurry."""
        self._process.terminate()
        waited, told = 0.0, False
        while self._process.poll() is None:
            await asyncio.sleep(0.02)
            waited += 0.02
            if waited > 2 and not told:
                told = True
                say("Finishing the steps in flight. Press Ctrl-C to abandon them.")
            if hurry.is_set():
                hurry.clear()
                self._process.send_signal(signal.SIGQUIT)
        if self._process.stdin:
            self._process.stdin.close()

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches this command alone.
        self._process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            start_new_session=True,
        )
        self._started = asyncio.get_running_loop().time()


@asynccontextmanager
async def interruptions() -> AsyncIterator[asyncio.Event]:
    """Within this, Ctrl-C, SIGTERM and a closed terminal set the event, and stop nothing by themselves."""
    loop, interrupted = asyncio.get_running_loop(), asyncio.Event()
    handled = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    numbers = [
        number for number in handled if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
    ]
    for number in numbers:
        loop.add_signal_handler(number, interrupted.set)
    try:
        yield interrupted
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
