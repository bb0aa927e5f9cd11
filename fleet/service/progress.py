"""How a batch or a run is getting on, and whether all that is left of it waits for a person."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass
from shlex import quote
from typing import get_args

from fleet.core.status import AskReason
from fleet.core.units import to_dollars
from fleet.service.access import require_batch, require_run, terms_of
from fleet.service.caller import Caller
from fleet.service.provider_batches import describe_parked_calls
from fleet.store import lanes, runs
from fleet.store.batches import BatchRecord, read_batch
from fleet.store.connection import Store
from fleet.store.workers import live_workers
from fleet.views.batches import BatchCounts, BatchStatus, Progress

NO_WORKER = "No worker is alive. Start one with: fleet worker"
UNSERVED = ("No worker is alive", "No worker serves")  # how the messages of `unserved` start
_MOST_MESSAGES = 5
_MOST_LANES = 200
_STEADY_LOOKS = 3  # a fleet between two moves can look stuck for an instant


@dataclass(frozen=True, slots=True)
class Obstacles:
    messages: tuple[str, ...] = ()  # each gives a cause and its remedy
    need_a_person: bool = False  # nothing more will happen by itself


def batch_counts(batch: BatchRecord, name: str) -> BatchCounts:
    balance = batch.balance
    return {
        "batch": name,
        "total": batch.total,
        "queued": batch.count("queued"),
        "running": batch.count("running"),
        "waiting": batch.count("waiting"),
        "succeeded": batch.count("succeeded"),
        "failed": batch.count("failed"),
        "cancelled": batch.count("cancelled"),
        "stop_reasons": {reason: count for (_, reason), count in sorted(batch.rows.items()) if reason},
        "with_tool_errors": batch.with_tool_errors,
        "with_warnings": batch.with_warnings,
        "cost": None if balance.unpriced_calls else to_dollars(balance.spent_nanos),
        "saved": to_dollars(batch.saved_nanos),
        "held": to_dollars(balance.held_nanos),
        "unconfirmed": to_dollars(balance.unconfirmed_nanos),
        "max_cost": None if balance.cap_nanos is None else to_dollars(balance.cap_nanos),
        "tokens": balance.spent_tokens,
        "paused": batch.paused is not None,
        "submitting": batch.submitting,
    }


async def batch_status(caller: Caller, name: str) -> BatchStatus:
    return (await batch_progress(caller, name)).status


async def batch_progress(caller: Caller, name: str) -> Progress:
    store, batch, obstacles = caller.store, await require_batch(caller, name), Obstacles()
    if batch.open:
        found = await lanes.first_lanes(store, batch.name, None if batch.busy == 0 else 50)
        question = _asks(caller, "--batch", quote(batch.name)) if batch.questions else None
        note = await runs.read_note(store, batch.backing_off) if batch.backing_off else None
        obstacles = await _obstacles(caller, found, question, batch.busy > 0, note)
    parked = await describe_parked_calls(store, batch) if batch.parked_calls else []
    if parked and not await live_workers(store):
        parked.append(NO_WORKER)
    status: BatchStatus = {
        **batch_counts(batch, name),
        "waits_for_a_person": obstacles.need_a_person,
        "messages": [*obstacles.messages, *parked],
    }
    return Progress(status, batch.rows)


async def follow_batch(caller: Caller, name: str, every: float = 0.1) -> AsyncIterator[Progress]:
    """Ends once every row has finished, or only a person can move the rest."""
    steady = 0
    while True:
        progress = await batch_progress(caller, name)
        yield progress
        steady = steady + 1 if progress.status["waits_for_a_person"] else 0
        if (progress.is_over and not await _is_arriving(caller, progress)) or steady >= _STEADY_LOOKS:
            return
        await asyncio.sleep(every)


async def _is_arriving(caller: Caller, progress: Progress) -> bool:
    """A submission that has stopped adding rows has died, and is not waited for."""
    if not progress.status["submitting"]:
        return False
    await asyncio.sleep(1)
    later = await require_batch(caller, progress.status["batch"])
    return not later.submitting or later.rows != progress.outcomes


async def run_obstacles(caller: Caller, run_id: str) -> Obstacles:
    """Looks at the run and, while it waits for them, at its unfinished descendants."""
    await require_run(caller, run_id)
    store = caller.store
    pending, lane_ids, asking, busy, note = [run_id], set(), False, False, None
    while pending:
        chunk, pending = pending[: runs.CHUNK], pending[runs.CHUNK :]
        for record in await runs.read_records(store, chunk):
            if record.reason == "waiting_children":
                pending += [
                    child async for children in runs.children_of(store, record.id) for child in children
                ]
            elif record.reason in get_args(AskReason):
                asking = True
            elif record.status == "running" or record.timed:
                busy = True
                if record.has_note and not note:
                    note = await runs.read_note(store, record.id)
            elif not record.finished:
                lane_ids.add(record.lane)
    found = await lanes.inspect_lanes(store, sorted(lane_ids))
    found = [lane for lane in found if lane.length]
    return await _obstacles(caller, found, _asks(caller) if asking else None, busy, note)


def _asks(caller: Caller, *selection: str) -> str:
    return f"Some calls wait for a decision. List them with: {caller.operation('waiting', *selection)}"


async def _obstacles(
    caller: Caller, found: list[lanes.Lane], question: str | None, busy: bool, note: str | None
) -> Obstacles:
    telling = (lane for lane in found if lane.needs_a_person or lane.outage or lane.why == "waiting_worker")
    messages = [question, *(lane.message(terms_of(caller)) for lane in telling), note]
    ready = {lane.queue for lane in found if lane.why is None}
    if ready and not busy:
        messages += await unserved(caller.store, ready)
    # A lane that waits for its own open jobs to end is stuck exactly when they are. One that waits for an
    # identical request is not, since a run that is stuck stops leading.
    all_stuck = all(lane.needs_a_person or lane.why == "open_jobs" for lane in found)
    has_cause = question is not None or any(lane.needs_a_person for lane in found)
    shown = tuple(dict.fromkeys(filter(None, messages)))[:_MOST_MESSAGES]
    return Obstacles(shown, not busy and all_stuck and has_cause)


async def other_ready_work(caller: Caller, queues: Collection[str], own_batch: str | None) -> dict[str, int]:
    """How many runs a first worker on these queues would find besides the caller's own batch, or its one run.

    By batch, where "" stands for single runs.
    """
    if await live_workers(caller.store):
        return {}
    counts = Counter({"": -1} if own_batch is None else {})
    for lane in await lanes.first_lanes(caller.store, None, _MOST_LANES):
        if lane.queue in queues and lane.batch != own_batch and not lane.needs_a_person:
            batch = await read_batch(caller.store, lane.batch) if lane.batch else None
            counts[lane.batch] += 0 if batch and batch.paused else lane.length
    return dict(+counts)


async def unserved(store: Store, queues: Iterable[str]) -> list[str]:
    workers = await live_workers(store)
    if not workers:
        return [NO_WORKER]
    served = {queue for worker in workers for queue in worker["queues"]}
    return [
        f"No worker serves queue {queue}. Start one with: fleet worker --queue {quote(queue)}"
        for queue in sorted(queues)
        if queue not in served and not queue.startswith("*")
    ]
