"""The latest failures, grouped by their cause."""

import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from fleet.service.caller import Caller
from fleet.service.finding.listing import list_runs
from fleet.views.runs import Cause, Filters, ListedRun

MOST_READ = 200
_PARTICULARS = re.compile(r"""\w*\d[\w.]*|"[^"]*"|'[^']*'""")  # numbers, ids and quotations


async def causes(caller: Caller, filters: Filters, within: timedelta | None = None) -> list[Cause]:
    """The commonest first. Errors that differ only in their particulars have one cause."""
    page = await list_runs(caller, filters | {"status": "failed"}, limit=MOST_READ, cursor=None, by_time=True)
    groups: dict[tuple[str | None, str], list[ListedRun]] = defaultdict(list)
    for run in page["items"]:
        if not (within and run.ended_at and datetime.now(UTC) - run.ended_at > within):
            groups[run.stop_reason, _PARTICULARS.sub("", (run.error or "")[:300])].append(run)
    return sorted((Cause(len(runs), runs[:3]) for runs in groups.values()), key=lambda cause: -cause.count)
