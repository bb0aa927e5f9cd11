"""What waits for a person, and their decisions."""

from fleet.core.events import Asked, Decided
from fleet.core.lineage import root_id
from fleet.core.plans import Plan
from fleet.core.tools import matches
from fleet.core.validation import checked
from fleet.core.values import Json
from fleet.errors import Conflict, NotFound, Refused
from fleet.jobs.checking import plain_json
from fleet.jobs.decisions import checked_decision
from fleet.service import trail
from fleet.service.access import find_run, shown_name
from fleet.service.caller import Caller
from fleet.service.finding.filters import Selection
from fleet.service.finding.search import matching
from fleet.service.finding.selection import select
from fleet.store import controls, journals, runs
from fleet.store.connection import Store
from fleet.store.runs import RunRecord
from fleet.views.decisions import RESTORED, Waiting
from fleet.views.runs import Filters


async def waiting(caller: Caller, filters: Filters | None = None) -> list[Waiting]:
    """Oldest first."""
    selection = await select(caller, None, filters or {})
    return await calls_of(caller, await _asking(caller.store, selection), selection.tool)


async def calls_of(caller: Caller, records: list[RunRecord], tool: str | None) -> list[Waiting]:
    """What these runs ask, where that can be read and is about a tool that the glob matches."""
    store = caller.store
    restored = await runs.were_restored(store, records)
    return [
        Waiting(
            f"{record.id}:{record.question}",
            record.id,
            asked.reason,
            asked.tool,
            asked.arguments,
            record.tenant,
            record.batch and shown_name(caller, record.batch),
            f"{RESTORED} {asked.detail or ''}".rstrip() if record.id in restored else asked.detail,
            at_ms,
            None if asked.timeout_ms is None else at_ms + asked.timeout_ms,
        )
        for start in range(0, len(records), runs.CHUNK)
        for record, asked, at_ms in await journals.read_questions(store, records[start : start + runs.CHUNK])
        if matches(asked.tool, [tool or "*"])
    ]


async def count_unreadable(caller: Caller, filters: Filters) -> int:
    """Those that `waiting` leaves out, since they need another key or a newer release."""
    records = await _asking(caller.store, await select(caller, None, filters))
    readable = await journals.read_questions(caller.store, records)
    return sum(record.question is not None for record in records) - len(readable)


async def _asking(store: Store, selection: Selection) -> list[RunRecord]:
    run_ids = [run.name for run in reversed(await runs.runs_with_questions(store))]
    records = [record for record in await runs.read_records(store, run_ids) if selection.admits(record)]
    return await matching(store, selection.search, records)


async def job_ids(caller: Caller, calls: list[Waiting]) -> dict[str, str]:
    """What their submitters call the jobs of calls that `waiting` gave, by run."""
    roots = list({root_id(call.run_id) for call in calls})
    names = {
        s.record.id: s.result.id
        for s in await journals.read_snapshots(caller.store, roots, with_jobs=True)
        if s
    }
    return {call.run_id: names.get(root_id(call.run_id), call.run_id) for call in calls}


async def decide(
    caller: Caller,
    waiting_id: str,
    *,
    approved: bool,
    note: str | None,
    result: tuple[Json] | None,
    arguments: Json = None,
) -> bool:
    """False if the same decision had been made already.

    A `result` says what an unknown outcome was, and `arguments` take the place of all the call's own.
    """
    caller.require("decide", "approve or reject a call")
    run, position, asked = await _asked(caller, waiting_id)
    note = None if note is None else checked(str, note, "note")
    recorded = None if result is None else (plain_json(result[0]),)
    spec = None if arguments is None else (await _plan(caller, run.id)).tool(asked.tool)
    decision = Decided(position, approved, caller.name, note, recorded, plain_json(arguments))
    return await _post(caller, run, asked, checked_decision(decision, asked, spec, waiting_id))


async def answer(caller: Caller, waiting_id: str, text: str) -> bool:
    """False if it had been given the same answer already."""
    caller.require("decide", "answer a question")
    if (await _asked(caller, waiting_id))[2].reason != "waiting_answer":
        approve, reject = caller.operation("approve"), caller.operation("reject")
        raise Refused(f"{waiting_id} is a call, not a question. Decide it with {approve} or {reject}.")
    return await decide(caller, waiting_id, approved=True, note=None, result=(text,))


async def shown_arguments(caller: Caller, waiting_id: str) -> dict[str, Json]:
    """As `waiting` gives them, whether or not the call has been decided since."""
    arguments: dict[str, Json] = (await _asked(caller, waiting_id))[2].arguments
    return arguments


async def _asked(caller: Caller, waiting_id: str) -> tuple[RunRecord, int, Asked]:
    run_id, _, position = waiting_id.rpartition(":")
    is_position = position.isascii() and position.isdecimal() and len(position) < 10
    run, journal = await find_run(caller, run_id), []
    if is_position and run:
        journal = await journals.read_journal(caller.store, run_id, int(position), int(position))
    if not (run and journal) or not isinstance(asked := journal[0].event, Asked):
        if (named := await find_run(caller, waiting_id)) and named.question is not None:
            raise NotFound(
                f"{waiting_id} is a run. What it waits for has the id {waiting_id}:{named.question}."
            )
        listing = caller.operation("waiting")
        raise NotFound(f"Nothing waits under the id {waiting_id[:80]!r}. List what does with: {listing}")
    return run, int(position), asked


async def _plan(caller: Caller, run_id: str) -> Plan:
    return (
        await caller.fleet.definitions.fold(run_id, await journals.read_journal(caller.store, run_id))
    ).plan


async def _post(caller: Caller, run: RunRecord, asked: Asked, decision: Decided) -> bool:
    waiting_id, is_question = f"{run.id}:{decision.question}", asked.reason == "waiting_answer"
    if await controls.decide_if_asked(caller.store, run.id, decision):
        action = "reject" if not decision.approved else "answer" if is_question else "approve"
        await trail.record(caller, action, run.id, asked.tool, run.tenant)
        return True
    earlier = await controls.decision_on(caller.store, run.id, decision.question)
    if earlier is None:
        raise Conflict(f"{waiting_id} no longer waits for a decision: its run was cancelled.")
    if earlier.approved != decision.approved:
        done = "rejected" if not earlier.approved else "answered" if is_question else "approved"
        raise Conflict(f"{waiting_id} was already {done}, by {earlier.by}.")
    if is_question and earlier.result != decision.result:
        raise Conflict(f"{waiting_id} was already given another answer, by {earlier.by}.")
    if earlier.result != decision.result:
        done = "approved to run again" if earlier.result is None else "recorded as done, with its result"
        raise Conflict(f"{waiting_id} was already {done}, by {earlier.by}.")
    if earlier.arguments != decision.arguments:
        raise Conflict(f"{waiting_id} was already approved with other arguments, by {earlier.by}.")
    return False
