"""What a submission means for the rows that its batch already has, so that none is paid for twice unasked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from fleet.core.differences import differences, in_words
from fleet.core.events import Allowed, Entry, Finished, Submitted
from fleet.core.jobs import Job
from fleet.core.plans import Agent, Hooks, Plan
from fleet.core.pricing import USUAL
from fleet.core.templates import message_text
from fleet.errors import Conflict
from fleet.service.batches.spool import Spool
from fleet.service.caller import Caller
from fleet.service.submitting.targets import Resolved
from fleet.service.used_definitions import definitions_in
from fleet.store.batches import BatchRecord, batch_runs
from fleet.store.codec import serialise
from fleet.store.connection import Store
from fleet.store.definitions import short_hash
from fleet.store.journals import read_journal, read_snapshots
from fleet.store.runs import CHUNK
from fleet.store.submissions import NewRun

TRIAL_SUFFIX = "-trial"
_MOST_CHANGES_LISTED = 5


async def require_unchanged(
    caller: Caller, name: str, before: BatchRecord, spool: Spool, used: Sequence[Resolved]
) -> None:
    fresh, keep, batch = map(caller.option, ("fresh", "keep", "batch"))
    if before.expired:
        raise Conflict(
            f"Batch {name} has expired, and its results are gone. "
            f"Add {fresh} to run and pay for every row again. Nothing was submitted."
        )
    for resolved in used:
        if before.fingerprints.get(resolved.key) not in (None, spool.fingerprint(resolved)):
            changes = "".join(f"  {line}\n" for line in await _changes(caller, before, resolved))
            raise Conflict(
                f"The {resolved.key} has changed (its definition, prompt, model or options) since batch {name} "
                f"was submitted.\n{changes}Add {batch} NAME to run it as a new batch beside this one, "
                f"{fresh} to run every row again, or {keep} to keep the "
                f"{before.count('succeeded'):,} that succeeded and run the rest as it is now (a row that has already "
                "had a side effect stays with the old definition). Nothing was submitted."
            )


async def _changes(caller: Caller, before: BatchRecord, resolved: Resolved) -> list[str]:
    """A tenant is told where the operator's definition changed, and not what it says."""
    earlier = [used for used in await definitions_in(caller, before.name) if used.target == resolved.target]
    other = next((used for used in reversed(earlier) if used.hash != resolved.hash), None)
    if other is None:
        options = ", ".join(map(caller.option, ("anonymize", "detectors", "workspace")))
        return [f"One of {options}"] if earlier else []
    found = differences(other.definition, resolved.definition)
    lines = [each["path"] if caller.tenant else in_words(each) for each in found[:_MOST_CHANGES_LISTED]]
    return lines + ([f"and {len(found) - len(lines):,} more"] if len(found) > len(lines) else [])


async def has_other_rows(store: Store, before: BatchRecord, spool: Spool) -> bool:
    """Whether the batch has rows beyond these, which starting it afresh would discard."""
    if before.total > spool.rows or not before.salt:
        return before.total > spool.rows
    latest = None
    async for run_ids in batch_runs(store, before.name):
        latest = run_ids[-1]
    return latest is not None and all(run.id != latest for runs in spool.chunks(before.salt) for run in runs)


class Corrections:
    """Rows that have changed only in what nothing read, such as a gold column or their metadata.

    A run's id is a digest of its whole row, so such a row is a new run. It is born finished, with the result of
    the run that it follows. No id changes, no journal is rewritten, and the results show the corrected row.
    """

    def __init__(self, store: Store, used: Sequence[Resolved]) -> None:
        self.count = 0
        self._store = store
        self._plans = {short_hash(each.hash): each.definition.plan(each.target) for each in used}
        self._new: set[str] = set()
        self._earlier: dict[bytes, str] = {}  # runs that the file no longer has, by what was read of them

    async def find(self, before: BatchRecord, spool: Spool) -> None:
        self._new, gone = await _changed_rows(self._store, before, spool)
        for start in range(0, len(gone) if self._new else 0, CHUNK):
            for row in await read_snapshots(self._store, gone[start : start + CHUNK], with_jobs=True):
                if not (row and row.job and (key := self._what_is_read(row.job, row.result.definition))):
                    continue
                if row.result.ok and not (row.result.usage.tool_calls or row.record.forgotten):
                    self._earlier[key] = row.record.id
                else:  # a tool can read the whole input, and its effect may be wanted again
                    self._earlier.pop(key, None)

    async def apply(self, runs: list[NewRun]) -> None:
        if not self._earlier:
            return
        codec, follows = self._store.codec, {}
        for index, run in enumerate(runs):
            if run.id in self._new and not run.placement.invalid:
                submitted = cast(Submitted, codec.decode_entry(run.entries[0]).event)
                key = self._what_is_read(submitted.job, short_hash(submitted.definition))
                if key and key in self._earlier:
                    follows[index] = submitted.job, self._earlier[key]
        earlier = await read_snapshots(self._store, [run_id for _, run_id in follows.values()])
        for (index, (job, _)), row in zip(follows.items(), earlier, strict=True):
            if (
                row
                and row.result.ok
                and not row.record.forgotten
                and not await self._was_hooked(row.record.id)
            ):
                run, self.count = runs[index], self.count + 1
                ending = Finished(replace(row.result, run_id=run.id, metadata=job.metadata), reused=True)
                entries = (*run.entries, codec.encode_entry(Entry(ending, self._store.about_now_ms(), 0)))
                runs[index] = NewRun(run.id, run.placement._replace(reused=True), entries)

    async def _was_hooked(self, run_id: str) -> bool:
        """A `before_model` hook is given the whole row. It is no part of a definition, so only the journal tells."""
        events = (entry.event for entry in await read_journal(self._store, run_id))
        return any(isinstance(event, Allowed) and event.by == "before_model" for event in events)

    def _what_is_read(self, job: Job, definition: str | None) -> bytes | None:
        plan = self._plans.get(definition or "")
        if not (isinstance(plan, Agent) and _is_only_a_model(plan)) or job.session:
            return None
        read = replace(job, input=message_text(plan.prompt, job.input), metadata=None, pricing=USUAL)
        return self._store.digest("read", f"{definition}".encode() + serialise(read))


async def _changed_rows(store: Store, before: BatchRecord, spool: Spool) -> tuple[set[str], list[str]]:
    """The runs that the file adds and those that it has lost, or neither if it has lost none.

    The two lists are walked together, so the same file again takes no memory.
    """
    new, gone, earlier = set[str](), dict[str, None](), batch_runs(store, before.name)
    for runs in spool.chunks(before.salt) if before.salt else ():
        own, old = [run.id for run in runs], await anext(earlier, list[str]())
        if not (old or gone):
            return set(), []
        new.update(own)
        gone.update(dict.fromkeys(old))
        for run_id in (*own, *old):
            if run_id in new and run_id in gone:
                new.remove(run_id)
                del gone[run_id]
    async for old in earlier:
        gone.update(dict.fromkeys(run_id for run_id in old if run_id not in new))
        new.difference_update(old)
    return new, list(gone)


def _is_only_a_model(plan: Plan) -> bool:
    """Whether no reviewer or command is given the job's input."""
    return plan.review is None and plan.hooks == Hooks() and not (plan.contract and plan.contract.validators)
