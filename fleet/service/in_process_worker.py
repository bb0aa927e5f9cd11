"""A worker inside the caller's process, for jobs that need the caller's own code."""

import asyncio
from collections.abc import Coroutine, Iterable
from importlib import import_module

from fleet.project.declarations import Declaration
from fleet.service.caller import Caller
from fleet.toolkit.threads import in_thread


class InProcessWorker:
    def __init__(
        self,
        caller: Caller,
        declared: Declaration | None,
        slots: int,
        queues: Iterable[str],
        providers: Iterable[str] = (),
    ) -> None:
        guest = import_module("fleet_tasks.guest")  # by name, as a worker of its own process is started
        self._worker = guest.GuestWorker(
            caller.fleet.settings, declared, sorted(queues), slots, sorted(providers)
        )
        self._running = asyncio.create_task(in_thread(self._worker.run))

    async def keep_alive(self) -> None:
        """Raises whatever keeps it from running."""
        await asyncio.shield(self._running)

    async def stop(self) -> None:
        """Let it finish the steps in flight, which are paid for. If this is cancelled, they are abandoned."""
        self._worker.stop()
        try:
            await asyncio.wait([self._running])
        except asyncio.CancelledError:
            self.hurry()
            await asyncio.wait([self._running])
            raise

    def hurry(self) -> None:
        self._worker.stop(at_once=True)


async def first_to_end(*waits: Coroutine[None, None, object]) -> asyncio.Task[object]:
    """Such as watching some work and keeping its worker alive. The others are cancelled, and waited for."""
    tasks = [asyncio.create_task(wait) for wait in waits]
    try:
        return (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0].pop()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
