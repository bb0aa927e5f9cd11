"""How many runs a control would change, for a person to see before they make it."""

from contextlib import aclosing
from dataclasses import replace

from fleet.service.caller import Caller
from fleet.service.controls.dispatch import require_right
from fleet.service.finding.filters import OPEN_STATUSES, Selection
from fleet.service.finding.listing import in_time_order
from fleet.service.finding.selection import select, selected
from fleet.store.batches import read_batch
from fleet.views.runs import Affected, Control, Filters

_MOST_READ = 2000
_ACTS_ON: dict[Control, tuple[str, ...]] = {
    "cancel": OPEN_STATUSES,
    "pause": OPEN_STATUSES,
    "resume": OPEN_STATUSES,
    "retry": ("failed", "cancelled"),
    "forget": ("succeeded", "failed", "cancelled"),
}


async def count_affected(caller: Caller, action: Control, name: str | None, filters: Filters) -> Affected:
    """Takes what `control` takes, and changes nothing. A batch's counts are exact at any size."""
    require_right(caller, action)
    selection, statuses = await select(caller, name, filters), _ACTS_ON[action]
    is_of_batch = selection == Selection(
        batch=selection.batch, status=selection.status, reason=selection.reason
    )
    if is_of_batch and selection.batch and (batch := await read_batch(caller.store, selection.batch)):
        rows = [
            count
            for (status, reason), count in batch.rows.items()
            if status in statuses
            and selection.status in (None, status)
            and selection.reason in (None, reason)
        ]
        # The counts have a run as queued while its lane sleeps, which a filter takes for waiting.
        if statuses != OPEN_STATUSES or selection == Selection(batch=selection.batch):
            return Affected(sum(rows), is_whole=True)
    count = read = 0
    for part in await _parts(caller, selection, statuses):
        async with aclosing(selected(caller.store, part, current_rows=action == "retry")) as chunks:
            async for records in chunks:
                if read >= _MOST_READ:
                    return Affected(count, is_whole=False)
                count += sum(record.status in statuses and not record.forgotten for record in records)
                read += len(records)
    return Affected(count, is_whole=True)


async def _parts(caller: Caller, selection: Selection, statuses: tuple[str, ...]) -> list[Selection]:
    """Finished runs are sought by status, so that a few failures are found among a million successes."""
    if statuses == OPEN_STATUSES:
        return [replace(selection, only_open=True)]
    if selection.run_id:
        return [selection]
    wanted = (status for status in statuses if selection.status in (None, status))
    return [await in_time_order(caller, replace(selection, status=status)) for status in wanted]
