"""Events for export. Secrets are filtered, and a tree that masks shows placeholders throughout.

A journal has real values wherever no model reads them: results, metadata, the arguments that a person
approves, a sequence's calls. So all of users' content is masked again.
"""

from collections.abc import AsyncIterator
from typing import cast

from fleet.core.events import Opened, Submitted
from fleet.core.lineage import root_id
from fleet.errors import FleetError
from fleet.perform.context import hides
from fleet.privacy.masker import Masker
from fleet.privacy.vault import Vault
from fleet.project.project import Project
from fleet.service.caller import Caller
from fleet.service.finding.selection import select, selected
from fleet.service.inspecting.events import read_vault
from fleet.store import journals, runs, tenants
from fleet.store.codec import Unreadable
from fleet.views.events import EventRow, RunEvent
from fleet.views.journal import ContentField, EventReader
from fleet.views.runs import Filters


class AuditRow(EventRow):
    tenant: str
    batch: str | None


async def audit(caller: Caller, name: str | None, filters: Filters) -> AsyncIterator[AuditRow]:
    """The events of each selected run, and then of its descendants. Any that cannot be read are named last."""
    exporter, unreadable = _Audit(caller, await caller.project()), list[str]()
    async for records in selected(caller.store, await select(caller, name, filters), current_rows=False):
        for record in records:
            try:
                async for event in exporter.events_of_tree(record):
                    yield {**event.to_row(), "tenant": record.tenant, "batch": record.batch}
            except Unreadable as fault:
                unreadable.append(f"Run {record.id} cannot be read, so the audit lacks its events. {fault}")
    if unreadable:
        raise FleetError("\n".join(unreadable))


class _Audit:
    def __init__(self, caller: Caller, project: Project) -> None:
        self._store, self._project, self._definitions = caller.store, project, caller.fleet.definitions
        self._tenant_masks: dict[str, bool] = {}

    async def events_of_tree(self, record: runs.RunRecord) -> AsyncIterator[RunEvent]:
        vault = await read_vault(self._store, record)
        masker = await self._masker(record, vault)
        async for run_id in self._descend(record.id):
            reader, events, content = EventReader(run_id, self._project.secrets), [], []
            for entry in await journals.read_journal(self._store, run_id):
                events.append(await reader.tell(self._definitions.get, entry))
                content += reader.content
            if masker:
                if not record.finished:  # its vault may have grown since it was read
                    vault.load((await read_vault(self._store, record)).entries())
                await _hide(content, masker, vault)
            for event in events:
                yield event

    async def _descend(self, run_id: str) -> AsyncIterator[str]:
        yield run_id
        async for children in runs.children_of(self._store, run_id):
            for child in children:
                async for descendant in self._descend(child):
                    yield descendant

    async def _masker(self, record: runs.RunRecord, vault: Vault) -> Masker | None:
        """If any run of the tree masks, or will once it starts."""
        events = [entry.event for entry in await journals.read_journal(self._store, root_id(record.id), 0, 3)]
        if not events:
            return None
        submitted = cast(Submitted, events[0])
        plans = (await self._definitions.get(submitted.definition)).plans if submitted.definition else ()
        modes = [*(plan.privacy for plan in plans), *(e.privacy for e in events if isinstance(e, Opened))]
        if record.tenant not in self._tenant_masks:
            [tenant] = await tenants.read_tenants(self._store, [record.tenant])
            self._tenant_masks[record.tenant] = bool(tenant.policy.anonymize)
        job = submitted.job
        if vault.size or job.anonymize or self._tenant_masks[record.tenant] or any(map(hides, modes)):
            return Masker(vault, self._project.detectors.plus(job.detectors), "mask", job.pii)
        return None


async def _hide(places: list[ContentField], masker: Masker, vault: Vault) -> None:
    """What is masked already is restored first, or its placeholders would be masked in their turn."""
    masked = await masker.mask_json([vault.restore_json(holder[name]) for holder, name in places])
    for (holder, name), content in zip(places, masked, strict=True):
        holder[name] = content
