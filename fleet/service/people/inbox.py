"""Calls that wait for a person, each with what that person needs in order to decide."""

from fleet.core.jobs import Job
from fleet.core.lineage import root_id
from fleet.core.values import Json
from fleet.service.caller import Caller
from fleet.service.finding.search import matching
from fleet.service.finding.selection import select
from fleet.service.people.decisions import calls_of
from fleet.service.used_definitions import submission_of
from fleet.store import lanes, runs
from fleet.views.decisions import Briefing, Inbox, Waiting
from fleet.views.runs import Filters


async def count_waiting(caller: Caller, most: int) -> int:
    """For a tenant, it stops counting soon after `most`."""
    if not caller.tenant:
        return await runs.count_questions(caller.store)
    count = 0
    async for run_ids in runs.longest_asking(caller.store):
        count += sum(
            record.tenant == caller.tenant for record in await runs.read_records(caller.store, run_ids)
        )
        if count > most:
            break
    return count


async def read_inbox(caller: Caller, filters: Filters, run_id: str | None, most: int) -> Inbox:
    """The `most` oldest of each kind. With `run_id`, only what that run and its descendants ask.

    Once the page is full, later runs are read only to find the unknown outcomes that the fleet's counts say exist.
    """
    store, selection = caller.store, await select(caller, None, filters)
    unseen_unknown = (await lanes.open_counts(store)).get(("waiting", "unknown_outcome"), 0)
    unknown, asked, is_whole = list[Waiting](), list[Waiting](), True
    async for run_ids in runs.longest_asking(store):
        if is_full := len(asked) >= most:
            is_whole = False
            if unseen_unknown <= 0 or len(unknown) >= most:
                break
        wanted = [each for each in run_ids if not run_id or f"{each}.".startswith(f"{run_id}.")]
        records = await runs.read_records(store, wanted)
        with_unknown = [record for record in records if record.reason == "unknown_outcome"]
        unseen_unknown -= len(with_unknown)
        picked = [record for record in (with_unknown if is_full else records) if selection.admits(record)]
        for call in await calls_of(caller, await matching(store, selection.search, picked), selection.tool):
            (unknown if call.reason == "unknown_outcome" else asked).append(call)
    total = len(unknown) + len(asked)
    if not (is_whole or caller.tenant or filters or run_id):
        total, is_whole = await runs.count_questions(store), True
    return Inbox(
        [await _briefing(caller, call) for call in unknown[:most]],
        [await _briefing(caller, call) for call in asked[:most]],
        total,
        is_whole,
    )


async def _briefing(caller: Caller, call: Waiting) -> Briefing:
    """The request is not masked, so only who may decide is told it."""
    submitted, root = [
        await submission_of(caller.store, run_id) for run_id in (call.run_id, root_id(call.run_id))
    ]
    target = submitted and submitted.job.target
    if not (submitted and target and root):  # it has just been cancelled and erased
        return Briefing(call, None, None, None, {})
    spec = (await caller.fleet.definitions.get(submitted.definition)).plan(target).tool(call.tool)
    return Briefing(
        call,
        target.name,
        (await caller.secret_filter()).json(_request(root.job)) if caller.may("decide") else None,
        spec.description if spec else None,
        spec.parameters.get("properties", {}) if spec else {},
        is_stage=target.kind == "pipeline",
    )


def _request(job: Job) -> Json:
    said = [message.text for message in job.messages if message.role == "user"]
    return said[-1] if said else job.input
