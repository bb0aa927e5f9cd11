"""Sends a batch's checked rows to Redis: at once if they fit, and else, for a caller that stays, as work finishes."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import cycle, repeat
from shlex import quote
from time import monotonic

from fleet.errors import OverCapacity
from fleet.service.batches.resubmitting import Corrections
from fleet.service.batches.spool import Spool
from fleet.service.caller import Caller
from fleet.service.progress import batch_progress
from fleet.service.submitting.admission import Admission
from fleet.store import past, room, submissions
from fleet.store.chores import finish_sweeps
from fleet.store.connection import FULL, Store
from fleet.store.room import NoRoom
from fleet.store.runs import read_records
from fleet.store.submissions import NewRun, Room, Submission
from fleet.views.batches import Progress

_LOOK_SECONDS = 0.1
_STUCK_SECONDS = 2  # a fleet between two moves can look stuck for an instant
_ENOUGH_QUEUED = 1000  # to keep any fleet busy until the next look


async def must_feed(
    caller: Caller, spool: Spool, admission: Admission, salt: str | None, *, stays: bool
) -> bool:
    """Whether the rows can only go in as work finishes. Refuses now what would be refused part-way."""
    store, arriving = caller.store, spool.by_tenant
    refusal = await _refusal_of(store, spool, admission, arriving)
    if refusal and salt:  # rows that the batch already has take no more room
        arriving = Counter()
        for runs in spool.chunks(salt):
            absent = await submissions.not_yet_stored(store, runs)
            arriving.update(run.placement.tenant for run in absent if not run.placement.invalid)
        refusal = await _refusal_of(store, spool, admission, arriving)
    if refusal is None:
        return False
    problem = str(refusal)
    if isinstance(refusal, NoRoom) and store.history_url:  # without one, finishing frees nothing
        if not (lack := await room.lack_of_room_for_markers(store, arriving.total())) and stays:
            return True
        feeder = "fleet run" if caller.door == "command" else "`map`"
        problem = lack or f"{problem} Or use {feeder}, which sends rows as others finish."
    raise OverCapacity(f"{problem}\nNothing was submitted.", for_tenants=refusal.for_tenants)


async def _refusal_of(
    store: Store, spool: Spool, admission: Admission, arriving: Counter[str]
) -> OverCapacity | None:
    for name, count in arriving.items():
        tenant, most = admission.tenants[name], admission.tenants[name].policy.max_queued
        if most is not None and tenant.queued + count > most:
            return OverCapacity(submissions.queue_is_full(name, most, tenant.queued, count))
    count = arriving.total()
    if count and (lack := await room.lack_of_room(store, count, spool.payload_bytes * count // spool.rows)):
        return NoRoom(lack, for_tenants=FULL)
    return None


class Feed:
    """One submission's rows on their way. A step that fails because Redis is away can be taken again."""

    def __init__(
        self, caller: Caller, name: str, spool: Spool, submission: Submission, corrections: Corrections
    ) -> None:
        self.new = 0  # of all its rows, once `begin` has returned
        self.is_done = False
        self._caller, self._store, self._name = caller, caller.store, name
        self._spool, self._submission, self._corrections = spool, submission, corrections
        self._chunks, self._sent = spool.chunks(submission.salt), 0
        self._ready: deque[list[NewRun]] = deque()  # chunks that have left the spool, and are not yet sent
        self._uncorrected: list[NewRun] | None = None

    def close(self) -> None:
        self._spool.close()

    async def begin(
        self, on_progress: Callable[[int, int], None], *, is_large: bool, stays: bool, resumes: bool
    ) -> None:
        """Send all that fits, or of a file that `is_large`, only the leading rows that the batch has already."""
        try:
            await self._send_at_once(on_progress, only_known=is_large)
        except OverCapacity as full:
            if not (isinstance(full, NoRoom) and stays and self._store.history_url):
                raise self._cut_short(str(full), full.for_tenants) from None
            await self._settle(resumes)
        else:
            await self._end(resumes)

    async def send_the_rest(
        self, on_progress: Callable[[Progress], None], tell: Callable[[list[str]], None]
    ) -> None:
        """Raises OverCapacity if no more room will come by itself."""
        last_movement = monotonic()
        while await self._prepare(1):
            progress = await batch_progress(self._caller, self._name)
            on_progress(progress)
            is_fed = progress.status["queued"] >= _ENOUGH_QUEUED and await room.is_half_full(self._store)
            lack = None if is_fed else await self._send_next()
            if not (is_fed or lack):
                last_movement = monotonic()
                continue
            is_stuck = progress.is_over or progress.status["waits_for_a_person"]
            if is_stuck and lack and (trouble := await past.latest_fault(self._store)):
                tell([f"The rest of the rows wait for room in Redis. {trouble}"])
            # Others' work can make room, but cannot move the rows that are queued already.
            if not is_stuck or (lack and await room.is_being_made(self._store)):
                last_movement = monotonic()
            elif monotonic() - last_movement > _STUCK_SECONDS:
                raise self._cut_short(" ".join(progress.status["messages"]) or str(lack))
            await asyncio.sleep(_LOOK_SECONDS)
        await self._end(resumes=False)

    async def _send_at_once(self, on_progress: Callable[[int, int], None], *, only_known: bool) -> None:
        async def prepare_next() -> None:
            await asyncio.sleep(0.001)  # the one before has left by then, so Redis takes it in meanwhile
            await self._prepare(2)

        # All had room at the start, but others submit too.
        rooms: Iterator[Room] = (
            repeat("none") if only_known else cycle(("check", "enough", "enough", "enough"))
        )
        while await self._prepare(1):
            preparing = asyncio.create_task(prepare_next())
            try:
                self.new += await self._send(next(rooms))
            finally:
                await preparing
            on_progress(self._sent, self._spool.rows)

    async def _settle(self, resumes: bool) -> None:
        """Bring the batch's open rows into line with this file, so that it may run while the rest comes.

        Finished rows can wait for their turn, and must, since one that is to run again takes room again.
        """
        store, seen = self._store, 0
        self.new += self._spool.rows - self._sent
        for runs in self._spool.chunks(self._submission.salt) if self._submission.edition > 1 else ():
            if (seen := seen + len(runs)) <= self._sent:
                continue
            known = await read_records(store, [run.id for run in runs])
            self.new -= len(known)
            if are_open := {record.id for record in known if not record.finished}:
                chunk = [run for run in runs if run.id in are_open]
                await submissions.submit_chunk(store, chunk, self._submission, room="enough")
        await submissions.settle_submission(store, self._submission, resumes=resumes)
        await finish_sweeps(store, batches=[self._submission.batch])

    async def _send_next(self) -> str | None:
        """Returns why there was no room, if there was none."""
        store, runs = self._store, self._ready[0]
        lack = await submissions.lack_of_room_for(store, runs)
        if lack and await submissions.not_yet_stored(store, runs):
            return lack
        try:
            await self._send("none" if lack else "enough")
        except OverCapacity as full:  # or a tenant's queue, which empties in the same way
            return lack or str(full)
        return None

    async def _send(self, room: Room) -> int:
        new = await submissions.submit_chunk(
            self._store, self._ready[0], self._submission, self._sent, room=room
        )
        self._sent += len(self._ready.popleft())
        return new

    async def _prepare(self, count: int) -> bool:
        """Have that many chunks ready, if there are as many. Returns whether there is any."""
        if len(self._ready) < count and (runs := self._uncorrected or next(self._chunks, None)):
            self._uncorrected = runs  # kept to try again, so that none is sent without its earlier result
            await self._corrections.apply(runs)
            self._ready.append(runs)
            self._uncorrected = None
        return bool(self._ready)

    async def _end(self, resumes: bool) -> None:
        await submissions.close_submission(self._store, self._submission, resumes=resumes)
        await finish_sweeps(self._store, batches=[self._submission.batch])
        self.is_done = True

    def _cut_short(self, cause: str, for_tenants: str | None = None) -> OverCapacity:
        accepted = f"The first {self._sent:,} rows of batch {quote(self._name)} were accepted"
        rest = f"{accepted}; submitting it again adds the rest."
        return OverCapacity(f"{cause}\n{rest}", for_tenants=for_tenants and f"{for_tenants} {rest}")
