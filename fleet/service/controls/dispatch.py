"""Cancel, pause, resume, retry and forget, for a run, a batch or whatever some filters pick."""

from dataclasses import replace
from typing import Literal

from fleet.core.lineage import parent_id, root_id
from fleet.errors import NotFound, Refused
from fleet.service import trail
from fleet.service.access import find_run
from fleet.service.caller import Caller
from fleet.service.controls.cancelling import cancel, open_jobs
from fleet.service.controls.forgetting import forget
from fleet.service.controls.forgetting_records import Erased, erase_written_by_expired
from fleet.service.controls.purging import scrub
from fleet.service.controls.retry_again import run_again
from fleet.service.finding.filters import Selection
from fleet.service.finding.selection import select, selected
from fleet.store import controls, tenants
from fleet.store.batches import SEVERAL, read_batch
from fleet.store.chores import finish_sweeps
from fleet.views.runs import Changed, Control, Filters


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
    if action in ("pause", "resume") and selection.whole_tenant:
        caller.require_operator(f"{action} a whole tenant")
    await _record(caller, f"{action} again" if again else action, selection, filters)
    match action:
        case "cancel":
            return {"count": await cancel(caller, selection, now), "warnings": []}
        case "pause" | "resume":
            return {"count": await _pause_or_resume(caller, action, selection), "warnings": []}
        case "retry" if again:
            return await run_again(caller, selection, repeat_effects=repeat_effects)
        case "retry":
            return await _retry(caller, selection, current)
        case "forget":
            return await forget(caller, selection, expired)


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


async def _pause_or_resume(caller: Caller, action: Literal["pause", "resume"], selection: Selection) -> int:
    """For a whole batch or tenant, counts its open jobs."""
    store, count = caller.store, None
    if batch := selection.whole_batch:
        await controls.control_batch(store, action, batch)
        count = await open_jobs(store, batch)
    elif name := selection.whole_tenant:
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
