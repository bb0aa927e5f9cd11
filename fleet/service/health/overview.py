"""The whole fleet at a glance."""

from typing import Literal, cast

from fleet.core.units import to_dollars
from fleet.errors import NotFound
from fleet.service.caller import Caller
from fleet.service.health.problems import find_problems
from fleet.service.progress import batch_counts
from fleet.service.provider_batches import provider_batch_rows
from fleet.service.trail import record
from fleet.store import accounts, activity, batches, lanes, monitoring
from fleet.store.workers import WorkerRecord, dismiss, last_seen_ms, live_workers, lost_workers
from fleet.views.overview import ActivityRow, Overview, WorkerRow
from fleet.views.problems import ProblemKind, as_message

_MOST_BATCHES = 20
_MOST_MESSAGES = 10
_HOLD_WORK_BACK: tuple[ProblemKind, ...] = (
    "provider_paused",
    "key_paused",
    "route_down",
    "budget_empty",
    "paused",
    "history_behind",
    "queue_unserved",
)


async def overview(caller: Caller) -> Overview:
    store, problems = caller.store, await find_problems(caller)
    counts = await lanes.open_counts(store)
    latest = (await anext(batches.batch_names(store), []))[:_MOST_BATCHES]
    records = [await batches.read_batch(store, name) for _, name in latest]
    waits = {reason: count for (status, reason), count in sorted(counts.items()) if status == "waiting"}
    return {
        "queued": counts.get(("queued", ""), 0),
        "running": counts.get(("running", ""), 0),
        "waiting": sum(waits.values()),
        "waits": waits,
        "spent_today": to_dollars(await accounts.spent_today(store)),
        "workers": [_row(worker) for worker in await live_workers(store)],
        "lost_workers": [{**_row(w), "last_seen_ms": last_seen_ms(w)} for w in await lost_workers(store)],
        "paused_providers": await lanes.paused_providers(store),
        "batches": [batch_counts(batch, batch.name) for batch in records if batch],
        "provider_batches": await provider_batch_rows(store),
        "single_jobs": await monitoring.single_jobs_ended(store),
        "problems": problems,
        "messages": [as_message(found) for found in problems if found["kind"] in _HOLD_WORK_BACK][
            :_MOST_MESSAGES
        ],
    }


def _row(worker: WorkerRecord) -> WorkerRow:
    return cast(WorkerRow, {name: fact for name, fact in worker.items() if name in WorkerRow.__annotations__})


async def recent_activity(
    caller: Caller, by: Literal["minute", "hour"] = "minute", count: int = 60
) -> list[ActivityRow]:
    """The oldest first, and the last is still going on. Three hours of minutes are kept, and two days of hours."""
    caller.require_whole_fleet("see the whole fleet")
    period_ms = activity.MINUTE_MS if by == "minute" else activity.HOUR_MS
    kept = activity.MINUTES_KEPT if by == "minute" else activity.HOURS_KEPT
    return [
        {
            "start_ms": period.start_ms,
            "succeeded": (runs := period.total("run"))["succeeded"],
            "failed": runs["failed"],
            "cost": to_dollars(period.total("spend")["nanos"]),
            "queued": period.total("work")["queued"],
        }
        for period in await activity.latest(caller.store, period_ms, min(count, kept))
    ]


async def dismiss_worker(caller: Caller, name: str) -> None:
    """Stops reporting a lost worker. If it was only frozen and wakes, it signs on again."""
    caller.require_operator("dismiss a worker")
    if not await dismiss(caller.store, name):
        raise NotFound(
            f"No lost worker is called {name[:200]!r}.", f"See them with: {caller.operation('status')}"
        )
    await record(caller, "dismiss", f"worker {name}")


async def has_workers(caller: Caller) -> bool:
    return bool(await live_workers(caller.store))
