"""Cancels runs. With no worker alive, this process also ends those that had started."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fleet.core.lineage import parent_id, root_id
from fleet.service.caller import Caller
from fleet.service.finding.filters import Selection
from fleet.service.finding.selection import selected
from fleet.service.provider_batches import cancel_unwanted
from fleet.store import controls, keys, leases, monitoring, runs
from fleet.store.batches import read_batch
from fleet.store.chores import finish_sweeps
from fleet.store.connection import Store
from fleet.store.provider_batches import read_provider_batches
from fleet.store.runs import RunRecord
from fleet.store.workers import live_workers

_ENDING_SLOTS = 8


async def cancel(caller: Caller, selection: Selection, now: bool) -> int:
    """Counts the jobs that were still open. No step begins in any of them once this returns."""
    store, batch, tenant = caller.store, selection.whole_batch, selection.whole_tenant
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
        count = await open_jobs(store, batch)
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
            return not await open_jobs(store, batch)
        return all(record.finished for record in await runs.read_records(store, started))

    if not await have_all_ended() and not await live_workers(store):
        await _end_cancelled_runs(store, have_all_ended)
        if caller.has_project and await read_provider_batches(store):
            await cancel_unwanted(caller)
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

    observer = Observer(traces=await monitoring.is_traced(store))  # any spans wait for the next worker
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


async def open_jobs(store: Store, batch: str) -> int:
    record = await read_batch(store, batch)
    return record.open if record else 0
