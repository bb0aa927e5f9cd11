"""Picks runs: one by its id, or many by filters, in the order in which they are listed."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from fleet.core.lineage import revision_id, revision_number
from fleet.core.tools import matches
from fleet.errors import NotFound, Refused
from fleet.history.rows import Query
from fleet.service.access import find_batch, find_run, require_batch
from fleet.service.caller import Caller
from fleet.service.finding.filters import Selection, checked_filters, selection_of
from fleet.service.finding.search import as_selected, matching, search
from fleet.store import batches, indexes, journals, runs
from fleet.store.connection import Store
from fleet.store.runs import Dated, RunRecord
from fleet.views.runs import Filters

Among: TypeAlias = Literal["runs", "batches", "found"]


class Place(NamedTuple):
    """Where a run stands in the order in which runs are listed."""

    among: Among
    member: Dated  # the run, or its batch
    row: int = 0  # how many of the batch's rows reach as far as it; in a search, the number of its reading


async def select(caller: Caller, name: str | None, filters: Filters) -> Selection:
    """What a run's id or a batch's name, and the filters, pick of all that the caller can see."""
    selection = selection_of(caller.store, checked_filters(filters))
    selection = replace(selection, tenant=caller.own_tenant(filters.get("tenant")))
    if name is not None and await find_run(caller, name):
        selection = replace(selection, run_id=name)
    elif name is not None:
        if not await find_batch(caller, name):
            listing = ", or ".join(map(caller.operation, ("runs", "batches")))
            remedy = f"Give a job's own id as {caller.option('id')}, or list them with: {listing}"
            raise NotFound(f"There is no run or batch {name[:200]!r}. {remedy}")
        if selection.batch not in (None, name):
            raise Refused(f"Name one batch, not both {name} and {selection.batch}.")
        selection = replace(selection, batch=name)
    if selection.batch is None:
        return selection
    batch = await require_batch(caller, selection.batch)
    is_all_theirs = caller.tenant and await batches.belongs_to(caller.store, batch, caller.tenant)
    tenant = None if is_all_theirs and not (selection.run_id or selection.tool) else selection.tenant
    return replace(selection, batch=batch.name, tenant=tenant)


async def selected(
    store: Store, selection: Selection, *, current_rows: bool = True
) -> AsyncGenerator[list[RunRecord], None]:
    """Roots, a chunk at a time; with `tool`, whichever runs are asking about it.

    Without `current_rows`, a batch also gives the rows that its file no longer has.
    """
    async for chunk in selected_with_places(store, selection, None, current_rows=current_rows):
        yield [record for record, _ in chunk]


async def selected_with_places(
    store: Store, selection: Selection, after: Place | None, *, current_rows: bool = True
) -> AsyncGenerator[list[tuple[RunRecord, Place]], None]:
    """Single runs, newest first, and then the latest batches' rows in their files' order. A search goes by time."""
    async for places in _candidates(store, selection, after, current_rows):
        records = await as_selected(store, selection, await runs.read_records(store, list(places)))
        if selection.run_id or selection.tool:
            records = await matching(store, selection.search, records)
        elif selection.search and current_rows:
            records = await _still_in_their_files(store, records)
        if selection.tool:
            questions = await journals.read_questions(store, records)
            records = [record for record, asked, _ in questions if matches(asked.tool, [selection.tool])]
        if records:
            yield [(record, places[record.id]) for record in records]


async def with_revisions(store: Store, records: Iterable[RunRecord]) -> list[RunRecord]:
    """These roots, and every earlier or later revision of them that is still kept."""
    found, latest = dict[str, RunRecord](), list(records)
    while latest:
        found |= {record.id: record for record in latest}
        others = set()
        for record in latest:
            own = revision_number(record.id)
            others |= {
                revision_id(record.id, n) for n in (1, max(1, own - 1), own + 1, record.latest_revision)
            }
        latest = await runs.read_records(store, sorted(others - found.keys()))
    return list(found.values())


async def _still_in_their_files(store: Store, records: list[RunRecord]) -> list[RunRecord]:
    found = {name: await batches.read_batch(store, name) for name in {r.batch for r in records} if name}
    editions = {name: batch.edition for name, batch in found.items() if batch}
    return [record for record in records if not record.batch or record.edition == editions.get(record.batch)]


async def _candidates(
    store: Store, selection: Selection, after: Place | None, current_rows: bool
) -> AsyncIterator[dict[str, Place]]:
    if selection.run_id:
        yield _placed([Dated(0, selection.run_id)])
    elif selection.tool:
        asking = [run for run in await runs.runs_with_questions(store) if after is None or run < after.member]
        for start in range(0, len(asking), runs.CHUNK):
            yield _placed(asking[start : start + runs.CHUNK])
    elif selection.search:
        async for found, reading in search(
            store, selection, after and after.member, after.row if after else 0
        ):
            yield {run.name: Place("found", run, reading) for run in found}
    elif selection.batch:
        async for places in _of_batch(
            store, Dated(0, selection.batch), after.row if after else 0, current_rows
        ):
            yield places
    else:
        async for places in _of_fleet(store, selection, after, current_rows):
            yield places


async def _of_fleet(
    store: Store, selection: Selection, after: Place | None, current_rows: bool
) -> AsyncIterator[dict[str, Place]]:
    if after is None or after.among == "runs":
        past = (
            Query(selection.tenant, status=selection.status, reason=selection.reason)
            if selection.wants_finished
            else None
        )
        async for single_runs in indexes.single_runs(store, past, after.member if after else None):
            yield _placed(single_runs)
        after = None
    later = batches.batch_names(store, after.member if after else None)
    starts = [(after.member, after.row)] if after else []
    for member, start in starts + [(member, 0) async for members in later for member in members]:
        batch = await batches.read_batch(store, member.name)
        if batch and _may_have(batch, selection, current_rows):
            async for places in _of_batch(store, member, start, current_rows):
                yield places


def _may_have(batch: batches.BatchRecord, selection: Selection, current_rows: bool) -> bool:
    """Going by its counts, so that a batch of a million rows need not be read."""
    if selection.tenant and batch.owner not in (None, selection.tenant, batches.SEVERAL):
        return False
    if not selection.wants_finished:
        return batch.open > 0
    if selection.wants_open or not current_rows:
        return True
    return any(
        selection.status in (None, status) and selection.reason in (None, why) for status, why in batch.rows
    )


async def _of_batch(
    store: Store, batch: Dated, row: int, current_rows: bool
) -> AsyncIterator[dict[str, Place]]:
    if current_rows:
        chunks = ([run_id for run_id, _ in rows] async for rows in batches.batch_rows(store, batch.name, row))
    else:
        chunks = (run_ids async for run_ids in batches.batch_runs(store, batch.name))
    async for run_ids in chunks:
        yield {run_id: Place("batches", batch, number) for number, run_id in enumerate(run_ids, row + 1)}
        row += len(run_ids)


def _placed(members: list[Dated]) -> dict[str, Place]:
    return {member.name: Place("runs", member) for member in members}
