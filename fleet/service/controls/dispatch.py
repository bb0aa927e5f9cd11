"""Cancel, pause, resume, retry and forget, for a run, a batch or whatever some filters pick."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Literal

from fleet.core.events import Entry, Finished, Submitted
from fleet.core.jobs import Job
from fleet.core.lineage import parent_id, revision_id, root_id
from fleet.core.plans import Target
from fleet.core.suggestions import no_such
from fleet.errors import Conflict, NotFound, Refused
from fleet.service import trail
from fleet.service.access import find_run
from fleet.service.caller import Caller
from fleet.service.controls.forgetting_records import Erased, erase_written_by, erase_written_by_expired
from fleet.service.controls.purging import scrub
from fleet.service.controls.retry_again import run_again
from fleet.service.finding.filters import Selection
from fleet.service.finding.selection import select, selected, with_revisions
from fleet.service.provider_batches import tell_providers
from fleet.store import (
    controls,
    deployments,
    journals,
    keys,
    lanes,
    leases,
    monitoring,
    moving,
    runs,
    tenants,
)
from fleet.store.batches import SEVERAL, read_batch
from fleet.store.chores import finish_sweeps
from fleet.store.connection import Store
from fleet.store.provider_batches import read_provider_batches
from fleet.store.runs import RunRecord
from fleet.store.workers import live_workers
from fleet.views.runs import Changed, Control, Filters
from fleet.views.wording import counted

_ENDING_SLOTS = 8


async def control(
    caller: Caller,
    action: Control,
    name: str | None,
    filters: Filters,
    *,
    now: bool = False,
    again: bool = False,
    repeat_effects: bool = False,
    current: bool = False,
) -> Changed:
    """`name` is a run's id or a batch's name. Each control covers the descendants of what it picks."""
    require_right(caller, action)
    if name is None and not filters:
        options = ", ".join(map(caller.option, ("batch", "tenant", "tool")))
        raise Refused(f"Name a run or a batch, or pick some with {options} or {caller.option('reason')}.")
    if current and again:
        raise Refused(
            f"{caller.option('current')} goes on from the last good step, "
            f"and {caller.option('again')} starts over. Give one."
        )
    expired = await erase_written_by_expired(caller, name, filters) if action == "forget" else Erased(0, 0)
    try:
        selection = await select(caller, name, filters)
    except NotFound:
        if not expired.runs:
            raise
        return {"count": expired.runs, "warnings": [*expired.notices, *await scrub(caller)]}
    if action in ("retry", "forget") and selection.run_id and parent_id(selection.run_id):
        done, root = "retried" if action == "retry" else "forgotten", root_id(selection.run_id)
        raise Refused(f"{selection.run_id} is a child, and is {done} with its tree. Name {root}.")
    if action in ("pause", "resume") and _whole(selection, "tenant"):
        caller.require_operator(f"{action} a whole tenant")
    await _record(caller, f"{action} again" if again else action, selection, filters)
    match action:
        case "cancel":
            return {"count": await _cancel(caller, selection, now), "warnings": []}
        case "pause" | "resume":
            return {"count": await _pause_or_resume(caller, action, selection), "warnings": []}
        case "retry" if again:
            return await run_again(caller, selection, repeat_effects=repeat_effects)
        case "retry":
            return await _retry(caller, selection, current)
        case "forget":
            return await _forget(caller, selection, expired)


def require_right(caller: Caller, action: Control) -> None:
    caller.require("operate" if action == "forget" else "control", f"{action} anything")


async def _record(caller: Caller, action: str, selection: Selection, filters: Filters) -> None:
    """First, so that a control that is cut short has an author too. Ids and metadata may be personal."""
    picks = (name if name in ("id", "meta") else f"{name}={wanted}" for name, wanted in filters.items())
    subject = selection.run_id or selection.batch or selection.tenant
    await trail.record(caller, action, subject, " ".join(picks) or None, await _whose(caller, selection))


async def _whose(caller: Caller, selection: Selection) -> str | None:
    """The one tenant whose work it picks, who is then shown the control in its own trail."""
    if selection.run_id and (run := await find_run(caller, selection.run_id)):
        return run.tenant
    batch = await read_batch(caller.store, selection.batch) if selection.batch else None
    return selection.tenant or (batch.owner if batch and batch.owner != SEVERAL else None)


def _whole(selection: Selection, field: Literal["batch", "tenant"]) -> str | None:
    """The batch or tenant that it picks, if it picks nothing narrower, so that one flag can cover it."""
    name: str | None = getattr(selection, field)
    return name if selection in (Selection(batch=name), Selection(tenant=name)) else None


async def _open_jobs(store: Store, batch: str) -> int:
    record = await read_batch(store, batch)
    return record.open if record else 0


async def _cancel(caller: Caller, selection: Selection, now: bool) -> int:
    """Counts the jobs that were still open. No step begins in any of them once this returns."""
    store, batch, tenant = caller.store, _whole(selection, "batch"), _whole(selection, "tenant")
    count, started = 0, list[str]()

    async def cancel_these(records: Sequence[RunRecord]) -> list[str]:
        if tenant:
            await controls.mark_tenant_cancelling(store, tenant, "now" if now else "soon")
        changed = await controls.control_runs(
            store, "cancel", [record.id for record in records], now=now, by=caller.name
        )
        started.extend({record.id for record in records if record.claimed} & {*changed})
        return changed

    if batch:
        count = await _open_jobs(store, batch)
        await controls.control_batch(store, "cancel", batch, now=now)
    if batch or tenant:  # those in flight go first, wherever they stand in a list of a million
        await cancel_these([])
        in_flight = await _in_flight(store, selection)
        for start in range(0, len(in_flight), runs.CHUNK):
            changed = await cancel_these(in_flight[start : start + runs.CHUNK])
            count += 0 if batch else sum(parent_id(run_id) is None for run_id in changed)
    if not batch:
        async for records in selected(store, replace(selection, only_open=True), current_rows=False):
            count += len(await cancel_these(records))
    if tenant:
        await controls.mark_tenant_cancelling(store, tenant, None)

    async def have_all_ended() -> bool:
        await finish_sweeps(store, batches=[batch] if batch else [], trees=set(map(root_id, started)))
        if batch:
            return not await _open_jobs(store, batch)
        return all(record.finished for record in await runs.read_records(store, started))

    if not await have_all_ended() and not await live_workers(store):
        await _end_cancelled_runs(store, have_all_ended)
        if caller.has_project and await read_provider_batches(store):
            await tell_providers(caller)
            await _end_cancelled_runs(store, have_all_ended)
    return count


async def _in_flight(store: Store, selection: Selection) -> list[RunRecord]:
    """Leased runs, each after its ancestors: a parent that is not told first takes its child's end for a failure."""
    run_ids = set(await runs.leased_runs(store))
    while parents := {parent for run_id in run_ids if (parent := parent_id(run_id))} - run_ids:
        run_ids |= parents
    return [record for record in await runs.read_records(store, sorted(run_ids)) if selection.admits(record)]


async def _end_cancelled_runs(store: Store, have_all_ended: Callable[[], Awaitable[bool]]) -> None:
    """A started run ends by a commit of its own. With no worker to make it, this process takes the lease."""
    from fleet.engine.engine import Engine
    from fleet.engine.observer import Observer
    from fleet.project.loading import empty_project

    observer = Observer(
        traces=await monitoring.is_traced(store)
    )  # if so, their spans wait for the next worker
    engine = Engine(
        store, empty_project(), queues=(), slots=_ENDING_SLOTS, lease_seconds=15, observer=observer
    )
    try:
        while not engine.draining and await leases.ready_queues(
            store, [keys.CANCELLED_QUEUE], with_suspects=False
        ):
            slots = asyncio.gather(*(engine.advance() for _ in range(_ENDING_SLOTS)))
            while not slots.done():
                await asyncio.wait([slots], timeout=0.05)
                engine.draining = await have_all_ended()  # other people's are left to them
            await slots
    finally:
        await engine.aclose()


async def _pause_or_resume(caller: Caller, action: Literal["pause", "resume"], selection: Selection) -> int:
    """For a whole batch or tenant, counts its open jobs."""
    store, count = caller.store, None
    if batch := _whole(selection, "batch"):
        await controls.control_batch(store, action, batch)
        count = await _open_jobs(store, batch)
    elif name := _whole(selection, "tenant"):
        tenant = await tenants.require_tenant(store, name)
        await tenants.pause_tenant(store, name, action == "pause")
        count = tenant.queued + tenant.running
    changed = 0
    if count is None or action == "resume":  # some may also have been paused one by one, as by a hook
        async for records in selected(store, replace(selection, only_open=True), current_rows=False):
            changed += len(
                await controls.control_runs(store, action, [record.id for record in records], by=caller.name)
            )
    return changed if count is None else count


async def _retry(caller: Caller, selection: Selection, current: bool) -> Changed:
    """Failed and cancelled runs go on from their last good step. In a tree, only what failed runs again."""
    from fleet.service.controls.retry_current import CurrentDefinitions

    store, count, without_vault, definitions = caller.store, 0, 0, CurrentDefinitions(caller)
    await finish_sweeps(store, batches=[selection.batch] if selection.batch else [])
    async for records in selected(store, selection):
        run_ids = [record.id for record in records]
        await finish_sweeps(store, batches={r.batch for r in records if r.batch}, trees=run_ids)
        retried = set[str]()
        for redefined, ids in (await definitions.of(records) if current else {None: run_ids}).items():
            retried.update(
                await controls.control_runs(store, "retry", ids, by=caller.name, redefined=redefined)
            )
        count += len(retried)
        ended_badly = (r for r in records if r.status in ("failed", "cancelled") and not r.forgotten)
        without_vault += sum(r.session is not None and r.id not in retried for r in ended_badly)
    warning = (
        f"{without_vault:,} turn(s) cannot be retried, because their session was forgotten, and with it "
        "what their placeholders stand for. Submit them again."
    )
    return {"count": count, "warnings": definitions.warnings + ([warning] if without_vault else [])}


class NotAllErased(Conflict):
    """`forget` erased what it could, and had to leave the rest."""


async def _forget(caller: Caller, selection: Selection, expired: Erased) -> Changed:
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
    left = (
        [f"{counted(len(unfinished), 'run')} not finished, and so not erased. Cancel, then forget again."]
        if unfinished
        else []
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
    return Entry(submitted, record.created_ms or now_ms), Entry(
        Finished(result), record.changed_ms or now_ms, 0
    )


async def resume_provider(caller: Caller, name: str) -> bool:
    """False if no provider was paused."""
    caller.require_operator("reopen a provider")
    if await controls.resume_provider(caller.store, name):
        await trail.record(caller, "resume provider", name)
        return True
    if others := ", ".join(await lanes.paused_providers(caller.store)):
        raise NotFound(f"Provider {name} is not paused. These are: {others}.")
    return False


async def retire(caller: Caller, name: str) -> list[Target]:
    """Stop offering the agents, pipelines and sequences of that name. Their runs go on."""
    caller.require_operator("retire anything")
    definitions = caller.fleet.definitions
    catalog = await definitions.catalog()
    targets = [target for target in catalog if target.name == name]
    if not targets:
        raise NotFound(no_such("published agent, pipeline or sequence", name, [t.name for t in catalog]))
    offered = {target for each in await deployments.running(caller.store) if each for target in each.targets}
    if not (targets := [target for target in targets if str(target) not in offered]):
        raise Conflict(f"A running worker's project has {name}. Delete its file and restart the workers.")
    for target in targets:
        await definitions.retire(target)
    await trail.record(caller, "retire", name)
    return targets
