"""Results: of one run, or of a batch's rows in the file's order."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from time import monotonic

from fleet.core.jobs import Job, Result
from fleet.core.values import Json
from fleet.errors import FleetError, NotFound
from fleet.jobs.chat import chat_form
from fleet.service.access import no_such_run, require_batch, terms_of
from fleet.service.caller import Caller
from fleet.service.progress import batch_progress, follow_batch
from fleet.store import lanes
from fleet.store.accounts import Terms
from fleet.store.batches import batch_rows
from fleet.store.connection import Store
from fleet.store.journals import Outcome, Snapshot, read_endings, read_snapshots
from fleet.store.runs import CHUNK, read_records

_MOST_PENDING = 20 * CHUNK
_CHUNK_BYTES = 1_000_000


async def explained(store: Store, snapshots: Sequence[Snapshot], terms: Terms) -> list[Result]:
    """A run whose lane is asleep waits for what the lane does, though nobody has told each one so."""
    held_up = [
        s.record.lane for s in snapshots if s.record.status in ("queued", "waiting") and not s.record.timed
    ]
    asleep = {lane.id: lane for lane in await lanes.inspect_lanes(store, sorted(set(held_up))) if lane.why}
    results = []
    for snapshot in snapshots:
        result, record = snapshot.result, snapshot.record
        lane = asleep.get(record.lane) if not record.finished and record.status != "running" else None
        if lane and lane.why not in ("open_jobs", "max_concurrency") and record.reason in (None, lane.why):
            own = result.error if lane.why == "paused" else None  # a hook's reason for pausing it
            error = " ".join(filter(None, (own, lane.message(terms)))) or result.error
            result = replace(result, status="waiting", stop_reason=lane.why, error=error)
        results.append(result)
    return results


async def run_snapshot(caller: Caller, run_id: str, *, with_job: bool = False) -> Snapshot:
    [snapshot] = await read_snapshots(caller.store, [run_id], with_jobs=with_job)
    if snapshot is None or caller.tenant not in (None, snapshot.record.tenant):
        raise no_such_run(caller, run_id)
    if not snapshot.is_readable:
        raise FleetError(snapshot.result.error or "")
    return snapshot


async def run_result(caller: Caller, run_id: str, *, wait: bool = False) -> Result:
    snapshot = await run_snapshot(caller, run_id)
    if wait and not snapshot.record.finished:
        async with caller.fleet.channels.listen(run_id, to_steps=False) as listener:
            while not (snapshot := await run_snapshot(caller, run_id)).record.finished:
                await listener.next()
    return (await explained(caller.store, [snapshot], terms_of(caller)))[0]


class _RowReader:
    """Reads about a megabyte at a time, going by the rows before, so that a reader who stalls holds little."""

    def __init__(self, caller: Caller, *, with_jobs: bool) -> None:
        self._caller, self._with_jobs = caller, with_jobs
        self._count = 4

    async def read(self, rows: Sequence[tuple[str, int | None]]) -> AsyncIterator[list[tuple[Result, Json]]]:
        while rows:
            some, rows = rows[: self._count], rows[self._count :]
            found = await self._read([run_id for run_id, _ in some])
            size = 1 + sum(row.stored_bytes for row in found) // len(found)
            self._count = max(1, min(CHUNK, 4 * self._count, _CHUNK_BYTES // size))
            yield [
                (result if number is None else replace(result, id=str(number)), job and _input_of(job))
                for (_, number), (result, job, _) in zip(some, found, strict=True)
            ]

    async def _read(self, run_ids: list[str]) -> list[Outcome]:
        store = self._caller.store
        ended = await read_endings(store, run_ids, with_jobs=self._with_jobs)
        others = [run_id for run_id, outcome in zip(run_ids, ended, strict=True) if not outcome]
        snapshots = list(filter(None, await read_snapshots(store, others, with_jobs=self._with_jobs)))
        if len(snapshots) < len(others):
            raise NotFound("The batch expired while its results were being read.")
        results = await explained(store, snapshots, terms_of(self._caller))
        so_far = (
            Outcome(result, s.job, s.stored_bytes) for result, s in zip(results, snapshots, strict=True)
        )
        return [outcome or next(so_far) for outcome in ended]


def _input_of(job: Job) -> Json:
    if not (job.messages or job.request):
        return job.input
    return job.request.body if job.request else chat_form(job.messages)


async def results_with_inputs(
    caller: Caller, name: str, *, with_input: bool
) -> AsyncIterator[list[tuple[Result, Json]]]:
    """Every row as it stands now, with its input if that is asked for, a chunk at a time."""
    reader = _RowReader(caller, with_jobs=with_input)
    async for rows in batch_rows(caller.store, (await require_batch(caller, name)).name):
        async for chunk in reader.read(rows):
            yield chunk


async def batch_results(caller: Caller, name: str, *, wait: bool, ordered: bool) -> AsyncIterator[Result]:
    """One for each row: as it stands, or with `wait`, once it has finished or only a person can move it."""
    async for chunk in (
        _as_they_finish(caller, name, ordered)
        if wait
        else results_with_inputs(caller, name, with_input=False)
    ):
        for result, _ in chunk:
            yield result


async def _as_they_finish(
    caller: Caller, name: str, ordered: bool
) -> AsyncIterator[list[tuple[Result, Json]]]:
    store, batch = caller.store, await require_batch(caller, name)
    chunks, pending, stuck = batch_rows(store, batch.name), list[tuple[str, int | None]](), False
    more: list[tuple[str, int | None]] | None = []
    reader, last_news = _RowReader(caller, with_jobs=False), monotonic()
    while more is not None or pending:
        records = await read_records(store, [run_id for run_id, _ in pending])
        done = (
            [stuck or record.finished for record in records]
            if len(records) == len(pending)
            else [True] * len(pending)
        )
        if ordered and False in done:
            done[done.index(False) :] = [False] * (len(done) - done.index(False))
        ready = [row for row, is_done in zip(pending, done, strict=True) if is_done]
        pending = [row for row, is_done in zip(pending, done, strict=True) if not is_done]
        async for chunk in reader.read(ready):
            yield chunk
            last_news = monotonic()
        # Rows start roughly in order, so there is no need to look far past one that has not started.
        unstarted = sum(not record.claimed and not record.finished for record in records)
        if (
            more is not None
            and len(pending) < (CHUNK if ordered else _MOST_PENDING)
            and (stuck or unstarted < CHUNK)
        ):
            more = await anext(chunks, None)
            pending += more or ()
        elif not ready:
            stuck = await _is_stuck(caller, name)
            if not stuck:  # a batch that is slow to move is looked at less and less often
                await asyncio.sleep(min(2, max(0.1, (monotonic() - last_news) / 10)))


async def _is_stuck(caller: Caller, name: str) -> bool:
    if not (await batch_progress(caller, name)).status["waits_for_a_person"]:
        return False
    async for progress in follow_batch(caller, name):
        if not progress.status["waits_for_a_person"]:
            return False
    return True
