"""Lists runs and batches a page at a time. A cursor names the last item that was given."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import defaultdict
from contextlib import aclosing, suppress
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from typing import cast, get_args

from fleet.core.jobs import Result
from fleet.errors import NotFound, Refused
from fleet.history.rows import Query
from fleet.service.access import find_batch, find_run, shown_name, terms_of
from fleet.service.caller import Caller
from fleet.service.finding.filters import Selection
from fleet.service.finding.selection import Among, Place, select, selected_with_places
from fleet.service.progress import batch_status
from fleet.service.results import explained
from fleet.store import batches, journals, lanes, past
from fleet.store.journals import Snapshot
from fleet.store.runs import Dated, RunRecord
from fleet.views.batches import BatchStatus
from fleet.views.pages import Page
from fleet.views.runs import Cause, Filters, ListedRun
from fleet.views.wording import utc_time

_MOST_OPEN, _MOST_FAILURES = 2000, 200
_PARTICULARS = re.compile(r"""\w*\d[\w.]*|"[^"]*"|'[^']*'""")  # numbers, ids and quotations


def listed(caller: Caller, snapshot: Snapshot, result: Result) -> ListedRun:
    """An invalid row's result names no run, but it has one that can be shown and forgotten."""
    known = {field.name: getattr(result, field.name) for field in fields(Result)}
    record, job = snapshot.record, snapshot.job
    known["run_id"] = record.id
    return ListedRun(
        **known,
        tenant=record.tenant,
        batch=record.batch and shown_name(caller, record.batch),
        target=str(job.target) if job and job.target else None,
        submitted_at=utc_time(record.created_ms) if record.created_ms else None,
        ended_at=utc_time(record.changed_ms) if record.finished and record.changed_ms else None,
    )


async def list_runs(
    caller: Caller, filters: Filters, *, limit: int, cursor: str | None, by_time: bool = False
) -> Page[ListedRun]:
    """`by_time` puts the latest first, in or out of a batch, wherever that is quick."""
    store, selection, after = caller.store, await select(caller, None, filters), _place_of(cursor)
    # A search also finds the rows that a batch's file no longer has.
    current_rows = not selection.search
    if by_time and after is None:
        selection = await in_time_order(caller, selection)
    elif after and after.among == "found":
        selection = replace(selection, search=selection.search or Query())
    found: list[tuple[RunRecord, Place]] = []
    picked = selected_with_places(store, selection, after, current_rows=current_rows)
    async with aclosing(picked) as chunks:
        async for chunk in chunks:
            found += chunk
            if len(found) > limit:
                break
    run_ids = [record.id for record, _ in found[:limit]]
    snapshots = [
        snapshot for snapshot in await journals.read_snapshots(store, run_ids, with_jobs=True) if snapshot
    ]
    results = await explained(store, snapshots, terms_of(caller))
    return {
        "items": [listed(caller, each, result) for each, result in zip(snapshots, results, strict=True)],
        "next": _cursor_of(found[limit - 1][1]) if len(found) > limit else None,
    }


async def in_time_order(caller: Caller, selection: Selection) -> Selection:
    """Makes it a search, which has history's indexes, unless that would have to read much of Redis too."""
    if selection.search or selection.tool or not await past.has_history(caller.store):
        return selection
    if selection.wants_open and sum((await lanes.open_counts(caller.store)).values()) > _MOST_OPEN:
        return selection
    return replace(selection, search=Query())


async def runs_of_job(caller: Caller, name: str, limit: int) -> list[ListedRun]:
    """The runs whose jobs have that id, unless it is a run's own."""
    if not name or await find_run(caller, name):
        return []
    return (await list_runs(caller, {"id": name}, limit=limit, cursor=None))["items"]


async def failure_causes(caller: Caller, filters: Filters, within: timedelta | None = None) -> list[Cause]:
    """Of the latest failures, the commonest first. Errors that differ only in their particulars have one cause."""
    page = await list_runs(
        caller, filters | {"status": "failed"}, limit=_MOST_FAILURES, cursor=None, by_time=True
    )
    groups: dict[tuple[str | None, str], list[ListedRun]] = defaultdict(list)
    for run in page["items"]:
        if not (within and run.ended_at and datetime.now(UTC) - run.ended_at > within):
            groups[run.stop_reason, _PARTICULARS.sub("", (run.error or "")[:300])].append(run)
    return sorted((Cause(len(runs), runs[:3]) for runs in groups.values()), key=lambda cause: -cause.count)


async def list_batches(caller: Caller, *, limit: int, cursor: str | None) -> Page[BatchStatus]:
    """The latest submitted first."""
    after, items, last = _place_of(cursor), list[BatchStatus](), Dated(0, "")
    async for members in batches.batch_names(caller.store, after.member if after else None):
        for member in members:
            name = shown_name(caller, member.name)
            if not ((batch := await find_batch(caller, name)) and batch.name == member.name):
                continue
            if len(items) == limit:
                return {"items": items, "next": _cursor_of(Place("batches", last))}
            with suppress(NotFound):  # it has just expired
                items.append(await batch_status(caller, name))
                last = member
    return {"items": items, "next": None}


def _cursor_of(place: Place) -> str:
    text = f"{place.among}|{place.member.at_ms}|{place.member.name}|{place.row}"
    return urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _place_of(cursor: str | None) -> Place | None:
    if cursor is None:
        return None
    with suppress(ValueError):
        index, at_ms, name, row = urlsafe_b64decode(cursor + "==").decode().split("|")
        if (
            index in get_args(Among)
            and name.isprintable()
            and 0 <= int(at_ms) < 2**53
            and 0 <= int(row) < 2**53
        ):
            return Place(cast(Among, index), Dated(int(at_ms), name), int(row))
    raise Refused("That is not a cursor. Send the `next` of the page before, or none for the first page.")
