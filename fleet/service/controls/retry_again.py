"""`retry` with `again`: finished runs start over from their jobs, under their own ids and definitions."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import cast

from fleet.core.events import Entry, Submitted
from fleet.errors import Conflict
from fleet.service.caller import Caller
from fleet.service.finding.filters import Selection
from fleet.service.finding.selection import selected
from fleet.store import controls
from fleet.store.chores import finish_sweeps
from fleet.store.journals import Snapshot, read_journal, read_snapshots
from fleet.store.restarts import Restart, restart_if_unchanged
from fleet.store.submissions import first_need
from fleet.views.runs import Changed
from fleet.views.wording import counted


async def run_again(caller: Caller, selection: Selection, *, repeat_effects: bool) -> Changed:
    if not repeat_effects:
        await _require_no_effects(caller, selection)
    store, count, in_sessions, unreadable = caller.store, 0, 0, 0
    async for rows in _finished(caller, selection):
        readable = [row for row in rows if row.is_readable]
        restarts = [await _restart(caller, row) for row in readable if not row.record.session]
        unreadable += len(rows) - len(readable)
        in_sessions += len(readable) - len(restarts)
        started, paused = await restart_if_unchanged(store, restarts, repeat_effects=repeat_effects)
        count += len(started)
        if paused:  # until their old children, whose ids the new ones will have, are gone
            await finish_sweeps(store, trees=paused)
            await controls.control_runs(store, "resume", paused)
    warnings = []
    if in_sessions:
        turns = counted(in_sessions, "turn")
        warnings.append(f"Left {turns} of sessions, whose later turns build on them. Submit them anew.")
    if unreadable:
        warnings.append(f"Left {counted(unreadable, 'run')} that cannot be read. Their results say why.")
    return {"count": count, "warnings": warnings}


async def _require_no_effects(caller: Caller, selection: Selection) -> None:
    count, first = 0, None
    async for rows in _finished(caller, selection):
        acted = [row.record.id for row in rows if row.record.acted and not row.record.session]
        count, first = count + len(acted), first or next(iter(acted), None)
    if count:
        raise Conflict(
            f"{counted(count, 'run')}, such as {first}, may have had an effect: through a tool that is not a read, a "
            f"command or a child. To repeat that too, add {caller.option('repeat_effects')}. Nothing was changed."
        )


async def _finished(caller: Caller, selection: Selection) -> AsyncIterator[list[Snapshot]]:
    """Those that still have a job to run."""
    async for records in selected(caller.store, selection):
        run_ids = [r.id for r in records if r.finished and not r.forgotten and r.reason != "invalid_job"]
        yield [row for row in await read_snapshots(caller.store, run_ids) if row]


async def _restart(caller: Caller, row: Snapshot) -> Restart:
    [first] = await read_journal(caller.store, row.record.id, 0, 0)
    submitted = cast(Submitted, first.event)
    definition = await caller.fleet.definitions.get(submitted.definition)
    if submitted.job.pricing.cache or any(a.pricing.cache for a in definition.agents.values()):
        pricing = replace(submitted.job.pricing, cache=False)  # or it would be given the same answer
        submitted = replace(submitted, job=replace(submitted.job, pricing=pricing))
    return Restart(
        row.record, first_need(definition, submitted.job), Entry(submitted, caller.store.about_now_ms())
    )
