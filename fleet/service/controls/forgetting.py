"""Erases finished runs' content, with their workspaces, their copies in history and the records that they wrote."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from fleet.core.events import Entry, Finished, Submitted
from fleet.core.jobs import Job
from fleet.core.lineage import revision_id
from fleet.errors import Conflict
from fleet.service.caller import Caller
from fleet.service.controls.forgetting_records import Erased, erase_written_by
from fleet.service.controls.purging import scrub
from fleet.service.finding.filters import Selection
from fleet.service.finding.selection import selected, with_revisions
from fleet.store import controls, journals, moving, runs
from fleet.store.chores import finish_sweeps
from fleet.views.runs import Changed
from fleet.views.wording import counted


class NotAllErased(Conflict):
    """`forget` erased what it could, and had to leave the rest."""


async def forget(caller: Caller, selection: Selection, expired: Erased) -> Changed:
    """Every revision of a turn holds its input, so they are all erased together."""
    store, count, unfinished, in_open_sessions = caller.store, expired.runs, set[str](), set[str]()
    workspaces = (await caller.project()).workspaces if caller.has_project else None
    has_replaced_copies, record_count = False, expired.records
    async for chosen in selected(store, selection, current_rows=False):
        revisions = await with_revisions(store, chosen)
        records = [record for record in revisions if not record.forgotten]
        unfinished.update(record.id for record in records if not record.finished)
        snapshots = await journals.read_snapshots(
            store, [r.id for r in records if r.finished], with_jobs=True
        )
        remains = {
            snapshot.record.id: _remains(snapshot, store.about_now_ms()) for snapshot in snapshots if snapshot
        }
        erased = set(await controls.forget_if_finished(store, remains, by=caller.name))
        count += len(erased)
        record_count += await erase_written_by(
            store, [r.id for r in revisions if r.forgotten or r.id in erased]
        )
        await finish_sweeps(store, trees=erased)
        kept = [record for record in records if record.id not in erased]
        in_open_sessions.update(record.id for record in kept if record.finished and record.session)
        in_use = {revision_id(record.id, 1) for record in kept}
        for record in records:  # a worker does it too, for a volume that this machine lacks
            if workspaces and revision_id(record.id, 1) not in in_use:
                await asyncio.to_thread(workspaces.remove, record.tenant, record.id)
        # Those of a forget that was cut short are among them.
        now = await runs.read_records(store, [record.id for record in revisions])
        if copied := [record.id for record in now if record.forgotten and record.is_copied]:
            await moving.move_out(store, copied)
            has_replaced_copies = True

    warnings = Erased(count, record_count).notices
    warnings += await scrub(caller) if count or record_count or has_replaced_copies else []
    left = []
    if unfinished:
        left.append(
            f"{counted(len(unfinished), 'run')} not finished, and so not erased. Cancel, then forget again."
        )
    if in_open_sessions:
        left.append(
            f"{counted(len(in_open_sessions), 'run')} not erased, because open turns of the session need its vault. "
            "Let those finish or cancel them, then forget again."
        )
    if left:
        raise NotAllErased("\n".join([f"Erased the content of {counted(count, 'run')}.", *warnings, *left]))
    return {"count": count, "warnings": warnings}


def _remains(snapshot: journals.Snapshot, now_ms: int) -> Sequence[Entry]:
    """All that is kept of a forgotten run: its id, how it ended and what it cost."""
    record, job = snapshot.record, snapshot.job
    erased = replace(snapshot.result, output=None, error=None, metadata=None, artifacts=(), response=None)
    result = replace(erased, warnings=("Its content was erased by fleet forget.",))
    submitted = Submitted(
        Job(job.id if job else record.id, tenant=record.tenant, target=job.target if job else None), ""
    )
    ending = Entry(Finished(result), record.changed_ms or now_ms, 0)
    return Entry(submitted, record.created_ms or now_ms), ending
