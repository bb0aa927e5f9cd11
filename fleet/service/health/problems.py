"""What is wrong with the fleet now. `fleet status`, `fleet doctor` and the console all tell it from here."""

from collections.abc import Iterator, Sequence
from shlex import quote

from fleet.service.access import terms_of
from fleet.service.caller import Caller
from fleet.service.health import symptoms
from fleet.service.provider_batches import provider_batch_problems
from fleet.store import activity, lanes, monitoring, outbox, past, room, routes, tenants
from fleet.store.accounts import Terms
from fleet.store.activity import HOUR_MS, MINUTE_MS, Period
from fleet.store.connection import Store
from fleet.store.lanes import Lane
from fleet.store.room import REFUSE_AT
from fleet.store.versions import read_versions
from fleet.store.workers import WorkerRecord, last_seen_ms, live_workers, lost_workers
from fleet.views.problems import Action, Problem, problem
from fleet.views.wording import counted, duration

_MOST_LANES = 2000
_MOST_LAG_MS = 60_000
_OLDEST_STEP_SECONDS = 900
_LOW_BUDGET, _HIGH_MEMORY = 0.8, 0.7


async def find_problems(caller: Caller) -> list[Problem]:
    """The gravest first."""
    caller.require_whole_fleet("see the whole fleet")
    store, now_ms = caller.store, await caller.store.now_ms()
    workers, some_lanes = await live_workers(store), await lanes.first_lanes(store, None, _MOST_LANES)
    minutes = await activity.latest(store, MINUTE_MS, symptoms.WINDOW_MINUTES + 1)
    recent = activity.together(minutes)
    found = [
        *await _providers(store),
        *await provider_batch_problems(store),
        *_held_back(some_lanes, terms_of(caller)),
        *_queues(some_lanes, workers, recent, caller.fleet.is_embedded),
        *_hung(workers),
        *(_lost(worker, now_ms) for worker in await lost_workers(store)),
        *symptoms.failures(recent),
        *await _money(store, recent),
        *await _decisions(store),
        *await _storage(store, has_workers=bool(workers)),
    ]
    could_move = any(w["running"] for w in workers) or not all(lane.needs_a_person for lane in some_lanes)
    if could_move and symptoms.is_at_a_standstill(minutes):
        cause = (
            f"There is work, and no run has ended and no step succeeded in {symptoms.WINDOW_MINUTES} minutes."
        )
        remedy = "Mend any other problem first. Otherwise read a run: fleet runs --status running"
        found.append(problem("nothing_finishing", None, cause, remedy, "list_runs", status="running"))
    distinct = {(each["kind"], each["subject"]): each for each in found}
    return sorted(distinct.values(), key=lambda each: each["severity"] != "critical")


async def _providers(store: Store) -> list[Problem]:
    found = []
    for name, why in (await lanes.paused_providers(store)).items():
        cause, remedy = lanes.paused_provider(name, why)
        found.append(problem("provider_paused", name, cause, remedy, "resume", provider=name))
    for name, why in (await routes.paused_keys(store)).items():
        cause = (
            f"Some workers' key for provider {name} is paused, so they leave its work to the others. {why}"
        )
        found.append(problem("key_paused", name, cause, "Correct their key, and restart them."))
    for route, kind in (await routes.down_routes(store)).items():
        found.append(problem("route_down", route, *routes.outage(route, kind)))
    return found


def _held_back(some_lanes: Sequence[Lane], terms: Terms) -> Iterator[Problem]:
    for lane in some_lanes:
        kind, name = terms.named(lane.resource or "")
        if lane.why == "paused":
            yield problem("paused", f"{kind} {name}", *lane.pause(terms), "resume", **{kind: name})
        elif lane.shortfall and lane.needs_a_person:
            action: Action | None = "raise_budget" if kind == "tenant" else None
            yield problem("budget_empty", f"{kind} {name}", *lane.shortfall.parts(terms), action, tenant=name)


def _queues(
    some_lanes: Sequence[Lane], workers: Sequence[WorkerRecord], recent: Period, is_embedded: bool
) -> Iterator[Problem]:
    ready = [lane for lane in some_lanes if lane.why is None and not lane.queue.startswith("*")]
    if not workers:
        if ready and not is_embedded:  # there, fleet run starts its own
            yield problem("no_workers", None, "No worker is alive.", "Start one with: fleet worker")
        return
    for lane in ready:
        queue, serving = lane.queue, [worker for worker in workers if lane.queue in worker["queues"]]
        if not serving:
            remedy = f"Start one with: fleet worker --queue {quote(queue)}"
            yield problem("queue_unserved", queue, f"No worker serves queue {queue}.", remedy)
        elif lane.age_ms > symptoms.WINDOW_MINUTES * MINUTE_MS and queue not in recent.of("claim"):
            cause = f"Queue {queue} has ready runs, and none has been claimed for {symptoms.WINDOW_MINUTES} minutes."
            is_full = all(worker["running"] >= worker["slots"] for worker in serving)
            remedy = "Long steps hold every slot, so add workers." if is_full else "Restart its workers."
            yield problem("backlog_not_moving", queue, cause, remedy)


def _hung(workers: Sequence[WorkerRecord]) -> Iterator[Problem]:
    for worker in workers:
        name, step = worker["id"], worker.get("oldest_step")
        if seconds := worker.get("stuck_seconds"):
            cause = f"Worker {name} is stuck: its event loop has been blocked for {duration(seconds)}."
            remedy = f"Kill process {worker['pid']} on {worker['host']}, and the others take over its runs."
            yield problem("worker_stuck", name, cause, remedy)
        elif step and step["seconds"] > _OLDEST_STEP_SECONDS:
            run_id = step["run_id"]
            cause = (
                f"A step of run {run_id} has been going on for {duration(step['seconds'])}, on worker {name}."
            )
            remedy = f"See which with fleet show {run_id}. To cut it short: fleet cancel {run_id} --now"
            yield problem("step_too_old", name, cause, remedy, "show_run", run_id=run_id)


def _lost(worker: WorkerRecord, now_ms: int) -> Problem:
    name, silent = worker["id"], duration((now_ms - last_seen_ms(worker)) / 1000)
    cause = (
        f"Worker {name} is lost: it has been silent for {silent}, and did not sign off. "
        f"It held {counted(worker['running'], 'run')}, which others take over."
    )
    process = f"process {worker['pid']} on {worker['host']}"
    remedy = f"See whether {process} was killed or hangs. Then: fleet dismiss {quote(name)}"
    return problem("worker_lost", name, cause, remedy, "dismiss_worker", worker=name)


async def _money(store: Store, recent: Period) -> list[Problem]:
    if not (spenders := list(recent.of("spend"))):
        return []
    hours = await activity.latest(store, HOUR_MS, 26)
    found = list(symptoms.spend_rate(activity.together(await activity.latest(store, MINUTE_MS, 60)), hours))
    if costlier := symptoms.costlier_targets(recent, hours):
        versions = await read_versions(store)
        found += [
            symptoms.cost_increase(name, *costs, versions, hours[0].start_ms)
            for name, costs in costlier.items()
        ]
    for tenant in await tenants.read_tenants(store, spenders):
        if (share := tenant.share_used or 0) >= _LOW_BUDGET:
            name, option = tenant.name, "--tokens N" if tenant.policy.budget_nanos is None else "--budget USD"
            cause = f"Tenant {name} has used {share:.0%} of its budget."
            remedy = f"If that is expected, raise it: fleet tenant set {quote(name)} {option}"
            found.append(problem("budget_low", name, cause, remedy, "raise_budget", tenant=name))
    return found


async def _decisions(store: Store) -> list[Problem]:
    questions = await monitoring.open_questions(store)
    if not questions.late:
        return []
    oldest = duration(questions.oldest_ms / 1000)
    cause = f"A decision is late for {counted(questions.late, 'call')}. The oldest has waited {oldest}."
    if questions.next_expiry_ms is not None:
        cause += f" With none, the first is rejected in {duration(questions.next_expiry_ms / 1000)}."
    return [problem("decisions_late", None, cause, "List them with: fleet waiting", "list_waiting")]


async def _storage(store: Store, *, has_workers: bool) -> list[Problem]:
    found, memory = [], await room.read_memory(store)
    if memory.limit and (share := memory.used / memory.limit) > _HIGH_MEMORY:
        cause = f"Redis uses {share:.0%} of its maxmemory, and new work is refused at {REFUSE_AT:.0%}."
        found.append(problem("memory_high", None, cause, room.remedy(store)))
    fault = await past.latest_fault(store)
    if has_workers and (fault or (await outbox.overdue_ms(store, outbox.HISTORY) or 0) >= _MOST_LAG_MS):
        waiting = counted(await outbox.count(store, outbox.HISTORY), "finished job")
        remedy = fault or "The workers are behind with moving them, or have no FLEET_HISTORY_URL."
        found.append(
            problem("history_behind", None, f"Jobs go on, but {waiting} cannot leave Redis.", remedy)
        )
    return found
