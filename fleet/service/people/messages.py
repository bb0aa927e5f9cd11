"""A message to a turn that is under way."""

import secrets

from fleet.core.events import Received
from fleet.errors import Conflict, Refused
from fleet.jobs.decisions import checked_text
from fleet.service import trail
from fleet.service.access import require_run
from fleet.service.caller import Caller
from fleet.store import controls, journals


async def send(caller: Caller, run_id: str, text: str, *, idempotency_key: str | None = None) -> None:
    """The model has it before its next call, and the run does not succeed without it. It answers no question."""
    caller.require("submit", "send a run a message")
    store, text = caller.store, checked_text(text, "message")
    run = await require_run(caller, run_id)
    [snapshot] = await journals.read_snapshots(store, [run_id], with_jobs=True)
    job = snapshot.job if snapshot else None
    if job and job.target and job.target.kind != "agent":
        raise Refused(
            f"Run {run_id} is a {job.target.kind}, which has no model to read a message. "
            f"Name the run of an agent, such as a stage's: {run_id}.1"
        )
    if job and job.request:
        raise Refused(f"Run {run_id} is one request, which is sent as it was written. It takes no message.")
    key = secrets.token_bytes(16) if idempotency_key is None else idempotency_key.encode(errors="replace")
    name = store.digest("message", b"%b|%b" % (key, text.encode(errors="replace"))).hex()
    if await controls.send_if_open(store, run_id, Received(name, text, caller.name)):
        await trail.record(caller, "send", run_id, tenant=run.tenant)
        return
    events = (entry.event for entry in await journals.read_journal(store, run_id))
    if not any(isinstance(event, Received) and event.id == name for event in events):
        raise Conflict(
            f"Run {run_id} has ended or is being cancelled, so the message was not sent. "
            f"To have a finished turn revise its output, use: {caller.operation('rework')}"
        )
