"""Calls that wait for a person, each with what that person needs in order to decide."""

from typing import cast

from fleet.core.events import Submitted
from fleet.core.jobs import Job
from fleet.core.lineage import root_id
from fleet.core.values import Json
from fleet.privacy.secrets import SecretFilter
from fleet.service.caller import Caller
from fleet.store import journals, runs
from fleet.views.decisions import Briefing, Waiting


async def count_waiting(caller: Caller, most: int) -> int:
    """It stops counting soon after `most`."""
    count = 0
    async for chunk in runs.chunks_with_questions(caller.store):
        if caller.tenant:
            records = await runs.read_records(caller.store, [run.name for run in chunk])
            count += sum(record.tenant == caller.tenant for record in records)
        else:
            count += len(chunk)
        if count > most:
            break
    return count


async def briefing(caller: Caller, call: Waiting) -> Briefing:
    """For a call that `waiting` gave this caller. The request is not masked, so only who may decide is told it."""
    submitted, root = [await _submitted(caller, run_id) for run_id in (call.run_id, root_id(call.run_id))]
    target = submitted and submitted.job.target
    if not (submitted and target and root):  # it has just been cancelled and erased
        return Briefing(call, None, None, None, {})
    spec = (await caller.fleet.definitions.get(submitted.definition)).plan(target).tool(call.tool)
    secrets = (await caller.project()).secrets if caller.has_project else SecretFilter(())
    return Briefing(
        call,
        target.name,
        secrets.json(_request(root.job)) if caller.may("decide") else None,
        spec.description if spec else None,
        spec.parameters.get("properties", {}) if spec else {},
        is_stage=target.kind == "pipeline",
    )


async def _submitted(caller: Caller, run_id: str) -> Submitted | None:
    first = await journals.read_journal(caller.store, run_id, 0, 0)
    return cast(Submitted, first[0].event) if first else None


def _request(job: Job) -> Json:
    said = [message.text for message in job.messages if message.role == "user"]
    return said[-1] if said else job.input
