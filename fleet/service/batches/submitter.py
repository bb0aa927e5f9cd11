"""Submits a batch. Every row is checked before any is submitted, and submitting again adds only what is new."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TypeAlias, TypeVar

from fleet.core.jobs import Job
from fleet.core.pricing import USUAL
from fleet.core.units import to_nanos
from fleet.core.validation import checked
from fleet.core.values import Json
from fleet.errors import Forbidden, NotFound, Refused
from fleet.files.reading import Faults, Row, RowReader
from fleet.files.records import ReadOptions
from fleet.jobs.prompts import check_prompt
from fleet.service.access import checked_name, require_batch, stored_name
from fleet.service.batches.feeding import Feed, must_feed
from fleet.service.batches.resubmitting import TRIAL_SUFFIX, Corrections, has_other_rows, require_unchanged
from fleet.service.batches.rounds import Rounds
from fleet.service.batches.spool import Spool
from fleet.service.caller import Caller
from fleet.service.controls.dispatch import control
from fleet.service.submitting.admission import Admission
from fleet.service.submitting.one_job import accepted
from fleet.service.submitting.options import BatchOptions, pricing_in, row_defaults
from fleet.service.submitting.targets import Resolved, Targets
from fleet.store import controls, submissions
from fleet.store.batches import SEVERAL, BatchRecord, read_batch, record_owner
from fleet.store.chores import finish_sweeps
from fleet.store.connection import Store
from fleet.views.batches import Accepted
from fleet.views.wording import counted

T = TypeVar("T")
_Outcome: TypeAlias = tuple[Job, Resolved] | str  # a row's job, or its fault

_INTERRUPTED = "its command was interrupted"  # a pause that the same command lifts
_log = logging.getLogger("fleet.client")


class Submitter:
    """Checks one batch's rows against the options that they came with, and submits them."""

    def __init__(
        self,
        caller: Caller,
        options: BatchOptions,
        *,
        prompt: str | None = None,
        source: str = "the batch",
        checks_keys: bool = True,
        is_trial: bool = False,
        stays: bool = False,
        tell: Callable[[str], None] = _log.warning,
    ) -> None:
        """`source` is how a refusal names the rows. A trial has only the first of them.

        A caller that `stays` until the batch ends may submit more than Redis has room for, and must then see to `feed`.
        """
        self.feed: Feed | None = None  # the rows that `submit` has left to go in as work finishes
        self._caller, self._source, self._prompt = caller, source, prompt
        self._is_trial, self._stays, self._tell = is_trial, stays, tell
        self._options = options = checked(BatchOptions, options, "A batch")
        self.pricing = pricing_in(options)
        self._rounds, self._weighs_holds = Rounds(), "max_cost" in options
        self.targets = Targets(caller, options, prompt, checks_keys=checks_keys)
        self.defaults = replace(row_defaults(options), tenant=caller.own_tenant(options.get("tenant")))
        if options.get("fresh") and options.get("keep"):
            fresh, keep = map(caller.option, ("fresh", "keep"))
            raise Refused(
                f"Use {fresh} to run every row again, or {keep} to keep the finished ones, but not both."
            )

    async def checked_rows(
        self, rows: AsyncIterable[Row], admission: Admission | None = None
    ) -> AsyncIterator[tuple[Row, _Outcome]]:
        """Each row with its job or its fault. At the end, refuses them all if a fault is not to be skipped."""
        faults, unchecked_prompt = Faults(), self._prompt
        async for row in rows:
            if row.number % 1000 == 0:
                await asyncio.sleep(0)
            if row.job and unchecked_prompt is not None:
                if warning := check_prompt(unchecked_prompt, row.job, self._caller.option("prompt")):
                    self._tell(warning)
                unchecked_prompt = None
            outcome = await self._admit(row.job, admission) if row.job else str(row.fault)
            if isinstance(outcome, str):
                faults.add(row.line, outcome)
            for sample in _samples(row, outcome, self._options.get("samples", 1)):
                yield sample
        if faults.count and not self._options.get("skip_invalid"):
            raise faults.refusal(self._source, self._caller.option("skip_invalid"))

    async def _admit(self, job: Job, admission: Admission | None) -> _Outcome:
        try:
            resolved = await self.targets.resolve(job)
            job = job if job.target == resolved.target else replace(job, target=resolved.target)
            job = job if self.pricing == USUAL else replace(job, pricing=self.pricing)
            if admission:
                await admission.check(job, resolved)
            if self._weighs_holds and (project := self.targets.project):
                self._rounds.add(project.prices, job, resolved, masks=bool(admission and admission.masks))
        except (NotFound, Forbidden) as refusal:
            defaults = self.defaults
            if job.target == defaults.target and (isinstance(refusal, NotFound) or defaults.tenant):
                raise  # the options are at fault, and not this row
            return str(refusal)
        return self._fault_of(job, resolved) or (job, resolved)

    def _fault_of(self, job: Job, resolved: Resolved) -> str | None:
        if job.session and self._options.get("samples", 1) > 1:
            return "Samples of a session's turn would see each other's answers. Remove the session."
        agents = resolved.definition.agents.values() if self._options.get("samples", 1) > 1 else ()
        if any(job.pricing.over(agent.pricing).cache for agent in agents):
            raise Refused(
                f"The cache would give every sample the same reply. Switch {self._caller.option('cache')} off."
            )
        if job.attachments and job.anonymize:
            return "An attachment cannot be scanned for personal data, so it is never sent under masking. Drop one."
        if job.attachments and job.target and job.target.kind != "agent":
            return f"Only an agent takes attachments, and {job.target} is not one."
        return None

    async def submit(
        self,
        name: str,
        rows: AsyncIterable[Row],
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Accepted:
        caller, store, options, targets = self._caller, self._caller.store, self._options, self.targets
        stored = checked_name("batch", stored_name(caller, checked_name("batch", name)))
        fresh, keep = options.get("fresh", False), options.get("keep", False)
        cap = to_nanos(options["max_cost"]) if "max_cost" in options else None
        before = await read_batch(store, stored)
        has_cap = cap is not None or (before is not None and before.balance.cap_nanos is not None)
        self._weighs_holds = has_cap
        admission, invalid = Admission(caller, targets, has_cap=has_cap), 0
        with ExitStack() as opened:
            spool = opened.enter_context(closing(Spool(store, self.defaults)))
            async for row, outcome in self.checked_rows(rows, admission):
                if not isinstance(outcome, str):
                    spool.add(row, *outcome)
                elif options.get("skip_invalid"):
                    invalid += 1
                    spool.add_invalid(row, outcome)
            fingerprints = {resolved.key: spool.fingerprint(resolved) for resolved in targets.used}
            corrections = Corrections(store, targets.used)
            if before and fresh and self._is_trial and await has_other_rows(store, before, spool):
                self._tell(f"Batch {name} has more rows than this trial, so it is left as it is.")
                cap = before.balance.cap_nanos if cap is None else cap
                name, stored = name + TRIAL_SUFFIX, checked_name("batch", stored + TRIAL_SUFFIX)
                before = await read_batch(store, stored)
            elif before and not fresh:
                if not keep:
                    await require_unchanged(caller, name, before, spool, targets.used)
                await corrections.find(before, spool)
            if not before or fresh or spool.rows > before.total:
                self.advise_on_rounds(before)
            detectors = await self._detectors() if admission.masks else ()
            salt = None if fresh or not before else before.salt
            is_large = await must_feed(caller, spool, admission, salt, stays=self._stays)

            await store.adopt_key()
            await targets.store_definitions()
            await finish_sweeps(store, batches=[stored])
            submission = await submissions.open_submission(
                store,
                stored,
                secrets.token_hex(8),
                total=spool.rows,
                fingerprints=fingerprints,
                fresh=fresh,
                cap_nanos=cap,
            )
            await _note_owner(store, before, submission, spool.tenants or {self.defaults.tenant or SEVERAL})
            feed = Feed(caller, name, spool, submission, corrections)
            resumes = fresh or keep or (before is not None and before.paused == _INTERRUPTED)
            await feed.begin(on_progress, is_large=is_large, stays=self._stays, resumes=resumes)
            if not feed.is_done:
                self.feed = feed
                opened.pop_all()
        if corrections.count:
            kept = counted(corrections.count, "row")
            self._tell(
                f"Kept the earlier results of {kept}, in which nothing that a model reads has changed."
            )
        if before and options.get("retry_failed"):
            retried = await control(caller, "retry", None, {"batch": name, "status": "failed"})
            for warning in retried["warnings"]:
                self._tell(warning)
        whole = accepted(
            name, targets.used, rows=spool.rows, new=feed.new - corrections.count, invalid=invalid
        )
        return replace(whole, edition=submission.edition, detectors=detectors)

    def advise_on_rounds(self, before: BatchRecord | None = None) -> None:
        """Once the rows have been checked. A program is told only what it may want to act on."""
        cap, spent = (before.balance.cap_nanos, before.balance.spent_nanos) if before else (None, 0)
        cap = to_nanos(self._options["max_cost"]) if "max_cost" in self._options else cap
        if cap is None or (self._caller.door != "command" and self._rounds.count(cap - spent) == 1):
            return
        if advice := self._rounds.advice(self._caller, cap, spent):
            self._tell(advice)

    async def _detectors(self) -> tuple[str, ...]:
        """Checks them. For a worker of its own, the model is fetched here, where its progress can be seen."""
        if not (project := self.targets.project):
            return self.defaults.detectors
        detectors = project.detectors.plus(self.defaults.detectors)
        if self._caller.starts_worker:
            await detectors.load()
        return detectors.names


async def submit_batch(
    caller: Caller, name: str, items: AsyncIterable[Json], options: BatchOptions, *, stays: bool = False
) -> Feed | None:
    """For job rows or texts that a program holds. One that `stays` is given any rows that must wait for room."""
    submitter = Submitter(caller, options, stays=stays)
    reader = RowReader(ReadOptions(submitter.defaults))
    await submitter.submit(name, (reader.read_item(item) async for item in items))
    return submitter.feed


async def pause_interrupted(caller: Caller, name: str) -> None:
    """Pause a batch whose command was interrupted, or the next command's worker would go on spending on it."""
    batch = await require_batch(caller, name)
    await controls.control_batch(caller.store, "pause", batch.name, because=_INTERRUPTED)


async def resume_interrupted(caller: Caller, name: str) -> None:
    """Undo `pause_interrupted`, and no other pause."""
    if (batch := await require_batch(caller, name)).paused == _INTERRUPTED:
        await controls.control_batch(caller.store, "resume", batch.name)


async def _note_owner(
    store: Store, before: BatchRecord | None, submission: submissions.Submission, tenants: set[str]
) -> None:
    """Records which tenant has all the batch's rows. If that is unknown for earlier rows, `belongs_to` finds out."""
    if submission.edition > 1:
        if before is None or before.owner is None or before.edition != submission.edition - 1:
            return
        tenants = tenants | {before.owner}
    await record_owner(
        store, submission.batch, submission.edition, min(tenants) if len(tenants) == 1 else SEVERAL
    )


def _samples(row: Row, outcome: _Outcome, count: int) -> Iterator[tuple[Row, _Outcome]]:
    if count == 1:
        yield row, outcome
        return
    for sample in range(1, count + 1):
        own = replace(row, id=f"{row.id}#{sample}", named=True)
        yield own, outcome if isinstance(outcome, str) else (replace(outcome[0], id=own.id), outcome[1])


async def as_async_iterator(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
