"""Submits one job."""

import secrets
from dataclasses import replace

from fleet.core.events import Entry, Submitted
from fleet.core.jobs import Job
from fleet.core.lineage import Revision
from fleet.core.pricing import USUAL
from fleet.core.values import Json
from fleet.jobs.rows import RowDefaults, parse_row
from fleet.service.caller import Caller
from fleet.service.submitting.admission import Admission
from fleet.service.submitting.options import Overrides, workspace_in
from fleet.service.submitting.targets import Resolved, Targets
from fleet.store import submissions
from fleet.store.codec import serialise
from fleet.store.connection import Store
from fleet.store.shared_state import session_scope
from fleet.store.submissions import NewRun, Placement
from fleet.views.batches import Accepted

RUN_ID_BYTES = 10


async def submit(
    caller: Caller,
    row: Json,
    overrides: Overrides,
    *,
    idempotency_key: str | None = None,
    traceparent: str | None = None,
) -> Accepted:
    """With a key, the same job again is the same run."""
    targets = Targets(caller, overrides)
    job = parse_row(row, RowDefaults(tenant=caller.tenant, workspace=workspace_in(overrides)), 1)
    return await submit_job(
        caller, targets, replace(job, traceparent=traceparent), idempotency_key=idempotency_key
    )


async def submit_job(
    caller: Caller,
    targets: Targets,
    job: Job,
    *,
    idempotency_key: str | None = None,
    run_id: str | None = None,
) -> Accepted:
    store, resolved = caller.store, await targets.resolve(job)
    job = replace(job, target=resolved.target)
    await Admission(caller, targets).check(job, resolved)
    body = None
    if idempotency_key is not None:
        name = f"{job.tenant}|{idempotency_key}".encode(errors="surrogatepass")
        run_id = store.digest("idempotency", name, RUN_ID_BYTES).hex()
        content = serialise(replace(job, traceparent=None)) + targets.chosen_route.encode(errors="replace")
        body = store.digest("body", content, 8).hex()
    await targets.store_definitions()
    return await put_run(caller, run_id or secrets.token_hex(RUN_ID_BYTES), job, resolved, body=body)


async def put_run(
    caller: Caller,
    run_id: str,
    job: Job,
    resolved: Resolved,
    *,
    body: str | None = None,
    revision: Revision | None = None,
) -> Accepted:
    fleet, store = caller.fleet, caller.store
    await store.adopt_key()
    if caller.door == "command":  # it streams the reply, so it must listen from the start
        await fleet.closing.enter_async_context(fleet.channels.listen(run_id, to_steps=True))
    entry = Entry(Submitted(job, resolved.hash, revision=revision), store.about_now_ms())
    placement = placement_of(store, job, resolved)._replace(body=body)
    new = await submissions.submit_chunk(
        store, [NewRun(run_id, placement, (store.codec.encode_entry(entry),))]
    )
    return accepted(run_id, [resolved], rows=1, new=new)


def accepted(name: str, used: list[Resolved], *, rows: int, new: int, invalid: int = 0) -> Accepted:
    queues = frozenset(plan.queue for resolved in used for plan in resolved.definition.plans)
    routes = frozenset(route for resolved in used for route in resolved.routes)
    return Accepted(name, rows, new, invalid, queues, routes)


def placement_of(store: Store, job: Job, resolved: Resolved) -> Placement:
    plan = resolved.definition.plan(resolved.target)
    session = None if job.session is None else session_scope(store, job.tenant, job.session)
    pricing = None if job.pricing == USUAL else store.digest("pricing", serialise(job.pricing), 3).hex()
    need = submissions.first_need(resolved.definition, job)
    return Placement(job.tenant, plan.queue, need, session, pricing=pricing)
