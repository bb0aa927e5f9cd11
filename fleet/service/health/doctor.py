"""Checks what Fleet's promises rest on. Whatever is not well comes with its remedy."""

import asyncio
import shutil
from collections.abc import Iterator
from shlex import quote
from typing import Literal

from fleet.core.plans import Agent, Route
from fleet.errors import FleetError
from fleet.project.project import Project
from fleet.project.webhooks import Integration
from fleet.service.caller import Caller
from fleet.service.health.problems import find_problems
from fleet.settings import Settings
from fleet.store import past, resealing, room
from fleet.store.connection import Store
from fleet.store.room import REFUSE_AT
from fleet.store.server_info import ServerInfo, read_server_info
from fleet.store.workers import WorkerRecord, live_workers
from fleet.toolkit.sandbox import sandbox_problem
from fleet.views.overview import Finding
from fleet.views.problems import KINDS, Problem

_PROBE_SECONDS = 10
_SHORTEST_KEY = 16
_MAKE_A_KEY = "Give every worker and client the same FLEET_SECRET_KEY; make it with: openssl rand -hex 32"
_LOST_IN_A_POWER_CUT = {"everysec": "about a second", "no": "about 30 seconds"}


async def diagnose(settings: Settings, caller: Caller | None, project: Project) -> list[Finding]:
    """Without a fleet to ask, all that this machine can tell by itself."""
    if caller:
        caller.require_operator("examine the fleet")
    store = caller.store if caller else None
    is_shared, findings = settings.redis_url is not None, list[Finding]()
    workers = [w for w in await live_workers(store) if not w["draining"]] if store else []
    if store:
        findings += await _redis(store, is_shared)
        findings.append(await _history(store, is_shared))
        findings += map(_missing_key, await resealing.missing_keys(store))
        findings += _workers(project, workers, is_shared)
    if caller:
        findings = _with_problems(findings, await find_problems(caller))
    findings += [_secret_key(settings, project), *_providers(project, workers), *_prices(project)]
    if obstacle := project.workspaces.why_unwritable():
        findings.append(Finding("workspaces", "failure", "They cannot be made on this machine.", obstacle))
    findings.append(await asyncio.to_thread(_sandbox, project))
    findings += await asyncio.gather(*(_integration(each, project) for each in project.integrations.values()))
    return findings


def _with_problems(findings: list[Finding], problems: list[Problem]) -> list[Finding]:
    """A problem takes the place of a check that passed, or that found the same thing and knows its remedy."""
    for problem in problems:
        check, cause = KINDS[problem["kind"]][2], problem["cause"]
        is_one_thing = check in ("history", "memory")
        same = [
            f
            for f in findings
            if f.check == check and (is_one_thing or f.status == "ok" or f.message == cause)
        ]
        failed = next((finding for finding in same if finding.status != "ok"), None)
        is_grave = problem["severity"] == "critical" or (failed and failed.status == "failure")
        found = Finding(
            check,
            "failure" if is_grave else "warning",
            f"{cause} {failed.message}" if failed and is_one_thing else cause,
            failed.remedy if failed else problem["remedy"],
            problem["alert"],
        )
        findings = [*(finding for finding in findings if finding not in same), found]
    return findings


async def _redis(store: Store, is_shared: bool) -> list[Finding]:
    info = await read_server_info(store)
    where = f"at {store.address.shown}" if is_shared else "is this project's own"
    return [
        Finding("redis", "ok", f"{info.version} {where}."),
        _eviction(info.eviction_policy),
        _durability(info),
        _memory(info, is_shared, room.remedy(store)),
    ]


def _eviction(policy: str) -> Finding:
    if policy == "noeviction":
        return Finding("eviction", "ok", "Redis evicts nothing.")
    message = f"maxmemory-policy is {policy}, so Redis may drop jobs, budgets or vaults when it is full."
    return Finding("eviction", "failure", message, "Set maxmemory-policy noeviction.")


def _durability(info: ServerInfo) -> Finding:
    fsync = info.fsync
    if not info.has_append_only_file and fsync is None:
        message = (
            "This Redis is managed, and reports no append-only file, so its host decides what it can lose."
        )
        return Finding("durability", "warning", message, "See Managed services, in docs/storage.md.")
    if not info.has_append_only_file:
        message = "There is no append-only file, so a restart of Redis loses all since its last snapshot."
        return Finding("durability", "failure", message, "Set appendonly yes and appendfsync always.")
    if info.last_write_failed:
        return Finding("durability", "failure", "Redis cannot write its append-only file.", "Check its disk.")
    if fsync == "always":
        return Finding("durability", "ok", "Every write is on disk before it is acknowledged.")
    if fsync is None:
        message = (
            "There is an append-only file, but this Redis forbids CONFIG, so its fsync setting is unknown."
        )
        return Finding("durability", "warning", message, "Check with its host that appendfsync is always.")
    message = (
        f"appendfsync is {fsync}, so a power cut can lose {_LOST_IN_A_POWER_CUT[fsync]} of writes: "
        "jobs that were accepted, and the record of steps, which would then run and be paid for again."
    )
    return Finding("durability", "warning", message, "Set appendfsync always.")


def _memory(info: ServerInfo, is_shared: bool, for_room: str) -> Finding:
    used, limit = info.memory
    message = f"Redis uses {used / 1e6:,.0f} MB"
    if not limit and is_shared:
        remedy = "Set maxmemory, so that Fleet refuses new work before the machine runs out."
        return Finding("memory", "warning", f"{message}, and has no limit.", remedy)
    if not limit:
        return Finding("memory", "ok", f"{message}.")
    message += f" of {limit / 1e6:,.0f} MB. New work is refused at {REFUSE_AT:.0%}."
    if used < 0.75 * REFUSE_AT * limit:
        return Finding("memory", "ok", message)
    return Finding("memory", "failure" if used >= REFUSE_AT * limit else "warning", message, for_room)


async def _history(store: Store, is_shared: bool) -> Finding:
    has_history = await past.has_history(store)
    if not (store.history_url or has_history):
        return Finding("history", "ok", "There is none, so finished runs stay in Redis until they expire.")
    try:
        where = await past.check_history(store) if is_shared or has_history else ".fleet/history.db"
    except FleetError as fault:
        return Finding("history", "failure", fault.problem, fault.remedy)
    return Finding("history", "ok", f"Finished runs move to {where}.")


def _workers(project: Project, workers: list[WorkerRecord], is_shared: bool) -> list[Finding]:
    if not workers and not is_shared:
        return [Finding("workers", "ok", "None is alive; fleet run and fleet ask start their own.")]
    if workers:
        slots = sum(worker["slots"] for worker in workers)
        findings = [Finding("workers", "ok", f"{len(workers):,} alive, with {slots:,} slots.")]
    else:
        findings = [Finding("workers", "failure", "No worker is alive.", "Start one: fleet worker")]
    served = {queue for worker in workers for queue in worker["queues"]}
    declared = {draft.plan.queue for draft in project.catalog.drafts.values()} if workers else set()
    for queue in sorted(declared - served):
        remedy = f"Start one: fleet worker --queue {quote(queue)}"
        findings.append(Finding("queue", "warning", f"No worker serves queue {queue}.", remedy))
    return findings


def _secret_key(settings: Settings, project: Project) -> Finding:
    if settings.secret_keys and len(settings.secret_keys[0]) < _SHORTEST_KEY:
        return Finding("secret key", "warning", "FLEET_SECRET_KEY is short enough to guess.", _MAKE_A_KEY)
    if settings.secret_keys or not settings.redis_url:
        return Finding("secret key", "ok", "Stored payloads are sealed.")
    masks = any(draft.plan.privacy for draft in project.catalog.drafts.values())
    message = "FLEET_SECRET_KEY is not set, so payloads lie in Redis in clear and masking is refused."
    return Finding("secret key", "failure" if masks else "warning", message, _MAKE_A_KEY)


def _missing_key(key_id: str) -> Finding:
    message = f"Some data was sealed under key {key_id}, which FLEET_SECRET_KEY lacks."
    return Finding("secret key", "warning", message, "List it after the new one, then run: fleet rekey")


def _routes(project: Project) -> list[Route]:
    plans = (draft.plan for draft in project.catalog.drafts.values())
    routes = {route for plan in plans if isinstance(plan, Agent) for route in plan.routes}
    return sorted((route for route in routes if route.provider and route.model), key=str)


def _providers(project: Project, workers: list[WorkerRecord]) -> Iterator[Finding]:
    """Keys live where the workers do, so this machine's count only when none is alive."""
    reports = [worker["unusable"] or {} for worker in workers] or [project.providers.problems()]
    for name in sorted({route.provider for route in _routes(project)}):
        problems = [report[name] for report in reports if name in report]
        where = f"by {len(problems):,} of {len(workers):,} workers" if workers else "on this machine"
        if problems:
            status: Literal["failure", "warning"] = "failure" if len(problems) == len(reports) else "warning"
            yield Finding("provider", status, f"{name} cannot be used {where}.", problems[0])
        else:
            yield Finding(
                "provider", "ok", f"{name} has the settings and key that it needs; no call was made."
            )


def _prices(project: Project) -> Iterator[Finding]:
    for route in _routes(project):
        if project.prices.worst_case_nanos(route, 1, 1) is None:
            message = f"{route} has no price, so its cost is unknown."
            yield Finding("price", "warning", message, project.prices.how_to_price(route))
        else:
            yield Finding("price", "ok", f"{route} has a price.")


def _sandbox(project: Project) -> Finding:
    mode = project.catalog.config.sandbox
    if mode == "off":
        message = "It is off, so a model's commands run with all of a worker's rights."
        return Finding("sandbox", "warning", message, "Set sandbox: auto in config.yaml.")
    if (problem := sandbox_problem()) is None:
        return Finding("sandbox", "ok", "Commands are confined on this machine.")
    step = "Allow unprivileged user namespaces" if shutil.which("bwrap") else "Install bubblewrap"
    remedy = f"{step} on every machine whose agents run commands."
    if mode == "required":
        return Finding("sandbox", "failure", f"Commands are refused on this machine: {problem}.", remedy)
    return Finding("sandbox", "warning", f"Commands run unconfined on this machine: {problem}.", remedy)


async def _integration(integration: Integration, project: Project) -> Finding:
    """An address can be a secret, so neither it nor an error that may quote it is shown."""
    name, probe = integration.name, integration.test
    if integration.unusable:
        return Finding(
            "integration", "failure", f"{name} cannot be used.", project.secrets.text(integration.unusable)
        )
    if probe is None:
        return Finding("integration", "ok", f"{name} has its settings, and no test block to try.")
    import aiohttp

    body = {"data" if isinstance(probe.body, str) else "json": probe.body}
    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=_PROBE_SECONDS), trust_env=True
            ) as session,
            session.request(
                probe.method, probe.url, headers=probe.headers, allow_redirects=False, **body
            ) as reply,
        ):
            if reply.status == probe.status:
                return Finding("integration", "ok", f"{name} passed its test.")
            outcome = f"got status {reply.status} in place of {probe.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        outcome = f"got no answer ({type(error).__name__})"
    remedy = f"Check the endpoint and the credentials in integrations/{name}.integration.yaml."
    return Finding("integration", "failure", f"{name}'s test {outcome}.", remedy)
