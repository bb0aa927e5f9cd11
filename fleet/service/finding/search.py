"""One filter over two sources: history's indexes, and a reading of the runs that are still in Redis."""

import secrets
from bisect import bisect_left
from collections.abc import AsyncIterator
from dataclasses import replace

from fleet.core.lineage import root_id
from fleet.history.rows import Query
from fleet.service.finding.filters import Selection
from fleet.service.results import explained
from fleet.store import indexes, journals, runs
from fleet.store.accounts import Terms
from fleet.store.connection import Store
from fleet.store.runs import CHUNK, Dated, RunRecord
from fleet.store.summaries import summary_of

_MOST_READINGS = 8
# What recent searches found in Redis, by the number in their cursors, so that each page need not read it all again.
_readings: dict[int, list[Dated]] = {}


async def as_selected(store: Store, selection: Selection, records: list[RunRecord]) -> list[RunRecord]:
    """Those that match on their records. A run whose lane is asleep is waiting, as its result row says."""
    records = [record for record in records if selection.tenant in (None, record.tenant)]
    if (selection.status or selection.reason) and selection.wants_open:
        held_up = [record.id for record in records if record.status in ("queued", "waiting")]
        snapshots = [snapshot for snapshot in await journals.read_snapshots(store, held_up) if snapshot]
        reported = {
            snapshot.record.id: replace(snapshot.record, status=result.status, reason=result.stop_reason)
            for snapshot, result in zip(snapshots, await explained(store, snapshots, Terms()), strict=True)
        }
        records = [reported.get(record.id, record) for record in records]
    return [record for record in records if selection.admits(record)]


async def matching(store: Store, search: Query | None, records: list[RunRecord]) -> list[RunRecord]:
    """Those whose jobs match. A child goes by its root's."""
    if search is None:
        return records
    roots = await journals.read_snapshots(
        store, list({root_id(record.id) for record in records}), with_jobs=True
    )
    matches = {
        root.record.id for root in roots if root and root.job and search.admits(summary_of(store, root))
    }
    return [record for record in records if root_id(record.id) in matches]


async def search(
    store: Store, selection: Selection, after: Dated | None, reading: int
) -> AsyncIterator[tuple[list[Dated], int]]:
    """Roots by when they ended, or else were submitted, the latest first.

    `reading` is the key in `_readings` that the page before gave, or 0. Each chunk comes with the one for the next.
    """
    assert selection.search
    if (in_redis := _readings.get(reading)) is None:
        in_redis, reading = await _read_redis(store, selection, selection.search), 1 + secrets.randbits(48)
        if len(in_redis) > CHUNK:
            _readings[reading] = in_redis
        if len(_readings) > _MOST_READINGS:
            del _readings[next(iter(_readings))]
    query = replace(
        selection.search,
        tenant=selection.tenant,
        batch=selection.batch,
        status=selection.status,
        reason=selection.reason,
    )
    known = {run.name for run in in_redis}
    while True:
        end = bisect_left(in_redis, after) if after else len(in_redis)
        from_redis = in_redis[max(0, end - CHUNK) : end][::-1]
        from_history = await indexes.moved_roots(store, query, after) if selection.wants_finished else []
        if not (from_redis or from_history):
            return
        after = max(
            (found[-1] for found in (from_redis, from_history) if len(found) == CHUNK),
            default=min(from_redis + from_history),
        )
        # History may still have an earlier state of a tree that has been brought back. That counts only if
        # a forget was cut short, so that the same filters find what is left to erase.
        records = await runs.read_records(store, [run.name for run in from_history])
        counted = {record.id for record in records if record.moved or record.forgotten} - known
        found = from_redis + [run for run in from_history if run.name in counted]
        yield sorted((run for run in found if run >= after), reverse=True), reading


async def _read_redis(store: Store, selection: Selection, search: Query) -> list[Dated]:
    """The earliest first."""
    found: dict[str, int] = {}
    needs_jobs = search != Query(since_ms=search.since_ms, until_ms=search.until_ms)
    async for run_ids in indexes.unmoved_roots(store, selection.batch, wants_open=selection.wants_open):
        records = [r for r in await runs.read_records(store, run_ids) if r.at_ms and search.covers(r.at_ms)]
        records = await as_selected(store, selection, records)
        for record in await matching(store, search if needs_jobs else None, records):
            found[record.id] = record.at_ms or 0
    return sorted(Dated(at_ms, run_id) for run_id, at_ms in found.items())
