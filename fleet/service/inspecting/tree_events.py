"""The steps of a run and of all its descendants, as one stream."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing

from fleet.core.lineage import child_id
from fleet.service.caller import Caller
from fleet.service.inspecting.events import follow_events
from fleet.views.events import RunEvent

_CHILDREN_AT_ONCE = 25  # of one parent; the rest are followed in order, as those end
_READ_AHEAD = 100


async def follow_tree(caller: Caller, run_id: str) -> AsyncIterator[RunEvent]:
    """Each run's steps are in order, and a child's come between its parent's `spawned` and `child_ended`."""
    ready = asyncio.Queue[RunEvent | Exception | None](_READ_AHEAD)

    async def read() -> None:
        try:
            await _Follower(caller, ready.put).follow(run_id)
            await ready.put(None)
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            await ready.put(error)

    reading = asyncio.create_task(read())
    try:
        while (event := await ready.get()) is not None:
            if isinstance(event, Exception):
                raise event
            yield event
    finally:
        reading.cancel()
        await asyncio.wait([reading])


class _Follower:
    def __init__(self, caller: Caller, tell: Callable[[RunEvent], Awaitable[None]]) -> None:
        self._caller, self._tell = caller, tell
        self._told: dict[str, int] = {}  # each run's last position, from which a retried one goes on

    async def follow(self, run_id: str) -> None:
        room, children, spawned = asyncio.Semaphore(_CHILDREN_AT_ONCE), dict[int, asyncio.Task[None]](), 0
        told = self._told.get(run_id, -1)

        async def follow_child(number: int) -> None:
            async with room:
                await self.follow(child_id(run_id, number))

        async with asyncio.TaskGroup() as group, aclosing(follow_events(self._caller, run_id)) as events:
            async for event in events:
                if event.position is None:
                    continue
                if event.type == "child_ended" and (following := children.pop(event.data["child"], None)):
                    await following
                if event.position > told:
                    self._told[run_id] = event.position
                    await self._tell(event)
                started = event.data["children"] if event.type == "respawned" else ()
                if event.type == "spawned":
                    started = range(spawned + 1, spawned + event.data["count"] + 1)
                    spawned += event.data["count"]
                children |= {number: group.create_task(follow_child(number)) for number in started}
