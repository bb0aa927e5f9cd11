"""How `forget` reaches records, which outlive the runs that wrote them."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.core.lineage import revision_id
from fleet.history.rows import Query, Summary
from fleet.service.access import stored_name
from fleet.service.caller import Caller
from fleet.service.finding.filters import checked_filters, selection_of
from fleet.store import records, runs
from fleet.store.connection import Store
from fleet.views.runs import Filters
from fleet.views.wording import counted

_TREES_TOGETHER = 16


class Erased(NamedTuple):
    runs: int
    records: int

    @property
    def notices(self) -> list[str]:
        """Other runs may have written to those records too, and will miss them."""
        erased = f"Also erased every version of {counted(self.records, 'record')} that they had written to."
        return [erased] if self.records else []


async def erase_written_by(store: Store, root_ids: Sequence[str]) -> int:
    """Returns how many records went."""
    return await _erase(store, await records.authors_among(store, root_ids))


async def erase_written_by_expired(caller: Caller, name: str | None, filters: Filters) -> Erased:
    """By the runs that a name and filters would pick if they had not expired. How they ended is no longer known."""
    store, selection = caller.store, selection_of(caller.store, checked_filters(filters))
    query = replace(selection.search or Query(), tenant=caller.own_tenant(filters.get("tenant")))
    if selection.status or selection.reason or selection.tool or query.has_tool_errors is not None:
        return Erased(0, 0)

    def is_in(batch: str, summary: Summary) -> bool:
        return summary.batch in (batch, stored_name(caller, batch))

    def is_picked(root: str, summary: Summary) -> bool:
        is_named = name is None or revision_id(root, 1) == revision_id(name, 1) or is_in(name, summary)
        return is_named and query.admits(summary) and (not selection.batch or is_in(selection.batch, summary))

    run_count = record_count = 0
    async for authors in _candidates(store, name):
        picked = {root: summary for root, summary in authors.items() if is_picked(root, summary)}
        for kept in await runs.read_records(store, list(picked)):
            del picked[kept.id]
        run_count, record_count = run_count + len(picked), record_count + await _erase(store, picked)
    return Erased(run_count, record_count)


async def _candidates(store: Store, name: str | None) -> AsyncIterator[dict[str, Summary]]:
    """A run's revisions expire with it, so naming one that is still kept need not read every author."""
    if name is None or not await runs.read_records(store, [name]):
        async for authors in records.authors(store):
            yield authors


async def _erase(store: Store, authors: Mapping[str, Summary]) -> int:
    trees, count = list(authors.items()), 0
    for start in range(0, len(trees), _TREES_TOGETHER):
        some = trees[start : start + _TREES_TOGETHER]
        count += sum(await asyncio.gather(*(records.erase_written_by(store, r, s.tenant) for r, s in some)))
    return count
