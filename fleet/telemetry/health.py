"""Whether a worker is making progress.

It is *unhealthy* when restarting it would help: its loop is stuck, or it leaves ready work unclaimed.
It is *unready* then too, and while it drains or cannot reach Redis, which no restart would mend.
Every limit is a multiple of the lease, the fleet's own measure of how long silence may last.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from fleet.store import leases
from fleet.store.connection import Store

_TICK_SECONDS = 0.25
_STUCK_LEASES = 2
_UNCLAIMED_LEASES = 4


class Beating(Protocol):
    last_success: float


class Working(Protocol):
    """As much of the engine as is looked at here."""

    store: Store
    queues: list[str]
    slots: int
    busy: int
    draining: bool

    @property
    def heartbeat(self) -> Beating: ...


class Health:
    def __init__(
        self,
        engine: Working,
        *,
        lease_seconds: float,
        claims: Callable[[], int],
        last_round: Callable[[], float],
        on_lag: Callable[[float], None],
    ) -> None:
        self._engine, self._lease_seconds = engine, lease_seconds
        self._claims, self._last_round, self._on_lag = claims, last_round, on_lag
        self._ticked_at = self._kept_up_at = monotonic()
        self._claims_seen = 0
        self._unclaimed_seconds = 0.0
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def close(self) -> None:
        self._timer.cancel()

    def unhealthy(self) -> list[str]:
        """Why, if it is. Like `unready`, this is asked from another thread, so that a stuck loop is told."""
        problems = []
        if (stuck := monotonic() - self._ticked_at - _TICK_SECONDS) > _STUCK_LEASES * self._lease_seconds:
            problems.append(f"The event loop has been blocked for {stuck:.0f} s.")
        if self._unclaimed_seconds > _UNCLAIMED_LEASES * self._lease_seconds:
            problems.append(
                f"Ready runs have not been claimed for {self._unclaimed_seconds:.0f} s, with slots free."
            )
        return problems

    def unready(self) -> list[str]:
        problems, now = self.unhealthy(), monotonic()
        if self._engine.draining:
            problems.append("The worker is draining.")
        if (silent := now - self._engine.heartbeat.last_success) > self._lease_seconds:
            problems.append(f"No heartbeat has reached Redis for {silent:.0f} s.")
        if (idle := now - self._last_round()) > max(1, self._lease_seconds):
            problems.append(f"Housekeeping has finished no round for {idle:.0f} s.")
        return problems

    async def look_for_unclaimed_work(self) -> float:
        """A housekeeping job. Time in which Redis could not be asked does not count against the worker."""
        engine, is_behind = self._engine, False
        try:
            if engine.busy < engine.slots and not engine.draining and self._claims() == self._claims_seen:
                is_behind = bool(await leases.ready_queues(engine.store, engine.queues, with_suspects=False))
        finally:
            if not is_behind:
                self._kept_up_at, self._claims_seen = monotonic(), self._claims()
            self._unclaimed_seconds = monotonic() - self._kept_up_at
        return min(1, self._lease_seconds / 4)

    def _tick(self) -> None:
        before, self._ticked_at = self._ticked_at, monotonic()
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self._on_lag(max(0, self._ticked_at - before - _TICK_SECONDS))
