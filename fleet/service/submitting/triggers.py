"""Starts a run from a webhook. The run's id comes from the body, so a redelivery finds it already there."""

from dataclasses import replace
from hashlib import sha256

from fleet.core.templates import holds, render
from fleet.core.values import Json
from fleet.housekeeping.triggers import triggered_run_id
from fleet.jobs.rows import RowDefaults, parse_row
from fleet.project.webhooks import Trigger
from fleet.service.caller import Caller, Fleet
from fleet.service.submitting.one_job import submit_job
from fleet.service.submitting.targets import Targets
from fleet.views.batches import Accepted


async def fire(fleet: Fleet, trigger: Trigger, body: bytes, payload: Json) -> Accepted | None:
    """None if a condition does not hold. The payload fills in the input and the metadata, and nothing else."""
    names = {"payload": payload}
    if not all(holds(condition, names) for condition in trigger.when):
        return None
    given = payload if trigger.input is None else render(trigger.input, names)
    notes = {"trigger": trigger.name, "meta": render(trigger.meta, names), "log": render(trigger.log, names)}
    row = {
        "input": given if given is None or isinstance(given, str | dict) else {"payload": given},
        "metadata": {key: note for key, note in notes.items() if note not in (None, {})},
    }
    job_id = f"{trigger.name}:{sha256(body).hexdigest()[:32]}"
    job = replace(parse_row(row, RowDefaults(trigger.target, trigger.tenant), 1), id=job_id)
    caller = Caller(fleet, f"trigger {trigger.name}", trigger.tenant)
    return await submit_job(caller, Targets(caller, {}), job, run_id=triggered_run_id(fleet.store, job_id))
