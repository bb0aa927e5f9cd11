"""Rework: a new run that is shown a finished turn's output and a person's feedback on it.

Revisions are numbered in their ids, so each can be found from any other and two people cannot both make the next.
"""

from dataclasses import replace
from typing import cast

from fleet.core.events import Submitted
from fleet.core.lineage import Feedback, Revision, parent_id, revision_id, revision_number, root_id
from fleet.core.validation import checked
from fleet.core.values import as_text
from fleet.errors import Conflict, Forbidden, Refused
from fleet.service.access import require_run
from fleet.service.caller import Caller
from fleet.service.finding.selection import with_revisions
from fleet.service.inspecting.events import read_vault
from fleet.service.results import run_snapshot
from fleet.service.submitting.admission import Admission
from fleet.service.submitting.one_job import put_run
from fleet.service.submitting.targets import Resolved, Targets
from fleet.store import journals
from fleet.store.definitions import hashes_in
from fleet.views.batches import Accepted


async def rework(caller: Caller, run_id: str, feedback: str) -> Accepted:
    """Makes the revision after the latest, whichever of them is named."""
    caller.require("submit", "rework a run")
    if not (feedback := checked(str, feedback, "feedback")).strip():
        raise Refused("The feedback is empty. Say what should change.")
    store, named = caller.store, await require_run(caller, run_id)
    if parent_id(run_id):
        raise Refused(f"{run_id} is a child of {root_id(run_id)}, and only a job's own turn can be reworked.")
    latest = max((record.id for record in await with_revisions(store, [named])), key=revision_number)
    snapshot = await run_snapshot(caller, latest)
    journal = await journals.read_journal(store, latest)
    submitted = replace(cast(Submitted, journal[0].event), definition=hashes_in(journal)[-1])
    if obstacle := _obstacle(caller, snapshot, submitted):
        raise Refused(f"Run {latest} cannot be reworked: {obstacle}")
    if submitted.job.workspace and caller.is_remote:
        raise Forbidden("A key cannot rework a run whose workspace the operator chose. Ask the operator.")

    job, result, earlier = replace(submitted.job, traceparent=None), snapshot.result, submitted.revision
    assert job.target
    definition = await caller.fleet.definitions.get(submitted.definition)
    resolved = Resolved(str(job.target), job.target, definition, submitted.definition, is_stored=True)
    targets = Targets(caller, {})
    if caller.door == "command":
        targets.project = project = await caller.project()
        if caller.starts_worker:
            project.require_usable(definition)
    await Admission(caller, targets).check(job, resolved)
    vault = await read_vault(store, snapshot.record)
    personal = vault.values_in(f"{as_text(result.output)}\n{feedback}")
    revision = Revision(
        latest,
        (*(earlier.rounds if earlier else ()), Feedback(result.output, feedback, personal)),
        earlier.spent + result.usage if earlier else result.usage,
    )
    made = await put_run(
        caller, revision_id(latest, revision_number(latest) + 1), job, resolved, revision=revision
    )
    if not made.new:
        raise Conflict(f"Someone else has just made revision {made.name}. Read it, then give feedback again.")
    return made


def _obstacle(caller: Caller, snapshot: journals.Snapshot, submitted: Submitted) -> str | None:
    record, job = snapshot.record, submitted.job
    if record.forgotten:
        return f"its content was erased by {caller.operation('forget')}."
    if job.target is None:
        return "its row was invalid. Correct the row, and submit it again."
    if job.target.kind != "agent":
        return f"it ran {job.target}, and only an agent's turn takes feedback."
    if job.request:
        return "it was a provider's own request, which is sent exactly as written."
    if not record.finished:
        return f"it has not finished. Wait for it, or stop it with: {caller.operation('cancel', record.id)}"
    if snapshot.result.output in (None, ""):
        return f"it has no output to revise. If it failed or was cancelled: {caller.operation('retry', record.id)}"
    return None
