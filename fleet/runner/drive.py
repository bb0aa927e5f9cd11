"""Drives one run in process: the engine's loop of decide, perform and record, with a list for a journal.

Where a worker would park, this sleeps if only time is wanted, and otherwise returns to its caller.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from fleet.core import backoff, caps, fold
from fleet.core import events as e
from fleet.core.actions import CallModel, CallTools, Park, Spawn, SpawnReviewer
from fleet.core.decide import decide
from fleet.core.jobs import Result
from fleet.core.lineage import child_id
from fleet.core.policy import RateLimit
from fleet.core.shared_state import Memo, PastTurn
from fleet.core.state import Question, TurnState
from fleet.core.units import format_dollars
from fleet.core.values import Json
from fleet.errors import FleetError, Refused
from fleet.jobs.decisions import checked_decision, checked_text
from fleet.perform.context import Context
from fleet.perform.dispatch import perform, take_effect
from fleet.perform.hooks import WatchingHooks, describe
from fleet.perform.step import DeltaKind, Lacking, Missing, Step
from fleet.privacy.vault import Vault
from fleet.project.project import Project
from fleet.runner.records import LocalRecords
from fleet.runner.result import Standstill, step_of
from fleet.runner.tree import LocalTree
from fleet.toolkit.extensions import Function
from fleet.toolkit.threads import call_function
from fleet.views.decisions import Waiting
from fleet.views.events import RunEvent
from fleet.views.journal import EventReader

_STOP_POLL_SECONDS = 0.05
_CALLER = "the caller"


@dataclass(frozen=True, slots=True)
class CallersDecision:
    approved: bool
    note: str | None = None
    result: tuple[Json] | None = None
    arguments: dict[str, Json] | None = None
    is_answer: bool = False


@dataclass(slots=True)
class TurnCaller:
    """Whoever called `run_turn`, as the runs of its tree hear from it."""

    observers: WatchingHooks
    records: dict[str, LocalRecords]  # by tenant
    stop_checks: Sequence[Callable[[], object]] = ()
    on_approval: Function | None = None
    decision: CallersDecision | None = None  # about the question that the turn was left at
    has_stopped: bool = False

    def wants_stop(self) -> bool:
        self.has_stopped = self.has_stopped or any(check() for check in self.stop_checks)
        return self.has_stopped

    async def decide(self, waiting: Waiting) -> CallersDecision | None:
        """The callback is never asked about an unknown outcome: a blanket yes would repeat an effect."""
        if self.on_approval is None or waiting.reason != "waiting_approval":
            return None
        try:
            verdict = await call_function(self.on_approval, waiting)
        except Exception as error:
            self.observers.tell("on_error", FleetError(f"on_approval raised {describe(error)}"))
            return None
        if verdict is None:
            return None
        return CallersDecision(verdict is True, verdict if isinstance(verdict, str) else None)


class LocalDrive:
    """It is also the run's `Host`."""

    parks_calls = False

    def __init__(self, tree: LocalTree, run_id: str, project: Project, caller: TurnCaller) -> None:
        self.run = tree.run(run_id)
        self.watched = caller.observers.wants("on_event")
        self._tree, self._journal, self._caller = tree, tree.journals[run_id], caller
        self._context = Context(self.run, project, self, caller.observers)
        self._reader = EventReader(run_id, project.secrets)
        self._reader.run = self.run
        self._pause: Standstill | None = None
        self._resumed_at = self.run.length
        if self.run.length == 1:
            self._announce(self._journal[0])

    @property
    def records(self) -> LocalRecords:
        return self._caller.records.setdefault(self.run.job.tenant, LocalRecords())

    async def until_end_or_wait(self) -> Standstill | None:
        """None if the run has ended."""
        while not self.run.result:
            try:
                if standstill := await self._advance():
                    return standstill
            except Missing as lack:
                error = f"This runner does not have {lack.thing}. Supply it, then resume from result.state()."
                self.record([e.Halted("error", error)])
            except Lacking as lack:
                self.record([e.Halted("error", str(lack))])
        return None

    def record(self, events: Sequence[e.Event]) -> None:
        for event in events:
            entry = fold.place(self.run, event, self.now_ms())
            fold.apply(self.run, entry)
            self._journal.append(entry)
            self._announce(entry)
            if isinstance(event, e.Paused):
                self._pause = Standstill("paused", event.note or None)

    def receive(self, message: str) -> None:
        if not isinstance(self.run, TurnState) or self.run.result:
            raise Refused("`message` is for an agent's turn that has not ended. Start another turn with it.")
        self.record([e.Received(str(self.run.length), checked_text(message, "message"), _CALLER)])

    async def _advance(self) -> Standstill | None:
        action = decide(self.run, self.now_ms())
        if isinstance(action, CallModel | CallTools | SpawnReviewer | Park) and not self.run.ending:
            if self._caller.wants_stop():
                self.record([e.Cancelled()])
                return None
            if self._pause:
                return self._pause
        if isinstance(action, Park):
            return await self._wait(action)
        step = await perform(self._context, action)
        self.record(step.facts)
        await self._begin(step)
        return None

    async def _begin(self, step: Step) -> None:
        call = next((event for event in step.intent if isinstance(event, e.ModelCalled)), None)
        if call and (halt := self._over_cap(call)):
            self.record([halt])
            return
        if step.memo:
            self._tree.memos.setdefault(*step.memo)
        if step.spawn:
            self._spawn(step.spawn)
        self.record(step.intent)
        if step.effect:
            self.record(await take_effect(self._context, step))
        if call and not self.run.ending and (way_out := self._instead_of_waiting(step)):
            self.record([way_out])

    def _instead_of_waiting(self, step: Step) -> e.Diverted | e.Halted | None:
        """A worker can wait an hour for a provider, or for a new key. A caller is better told at once."""
        assert isinstance(self.run, TurnState)
        failures = self.run.failures
        if failures and failures[-1].kind in ("bad_key", "no_credit") and step.fallbacks:
            return e.Diverted(step.fallbacks[0].index)
        if failures and failures[-1].kind in ("bad_key", "no_credit", "denied"):
            return e.Halted("error", failures[-1].error)
        if backoff.wants_fallback(failures):  # and there is none left, or the failures would have been reset
            error = f"The model failed {len(failures)} times in a row; the last time: {failures[-1].error}"
            return e.Halted("error", error)
        return None

    def _over_cap(self, call: e.ModelCalled) -> e.Halted | None:
        for cap in self.run.caps:
            if call.hold_nanos is None:
                return e.Halted(
                    "error",
                    f"max_cost needs a price for {call.route}. "
                    'Give it in dollars for a million tokens: price={"input": 2, "output": 10}.',
                )
            spent = sum(map(caps.spent_nanos, self._tree.journals_from(cap.run_id)))
            if not caps.covers(cap, spent, call.hold_nanos):
                left = max(0, cap.nanos - spent)
                return e.Halted(
                    "max_cost",
                    f"The next call could cost {format_dollars(call.hold_nanos)}, and {format_dollars(left)} "
                    f"is left of the {format_dollars(cap.nanos)} that max_cost allows.",
                )
        return None

    def _spawn(self, spawn: Spawn) -> None:
        for child in spawn.children:
            if child.submitted:
                self._tree.journals[child.id] = [e.Entry(child.submitted, self.now_ms())]
            else:
                self._child(child.id).record([e.Retried()])

    def _child(self, run_id: str) -> "LocalDrive":
        return LocalDrive(self._tree, run_id, self._context.project, self._caller)

    async def _wait(self, park: Park) -> Standstill | None:
        if park.reason == "waiting_children":
            return await self._drive_children(park)
        if question := self.run.question:
            return await self._ask(question)
        assert park.until_ms is not None
        await asyncio.sleep(min((park.until_ms - self.now_ms()) / 1000, _STOP_POLL_SECONDS))
        return None

    async def _drive_children(self, park: Park) -> Standstill | None:
        family, cancel = self.run.family, park.cancel_children
        for number in [n for n in range(1, family.size + 1) if n not in family.ended]:
            child = self._child(child_id(self.run.id, number))
            if cancel and not child.run.result:
                child.record([e.Cancelled()])
            if standstill := await child.until_end_or_wait():
                return standstill
            finished = self._tree.journals[child.run.id][-1].event
            assert isinstance(finished, e.Finished)
            self.record([e.ChildEnded(number, finished.result, finished.tool_results)])
            cancel |= park.fails_fast and not finished.result.ok
            if self._caller.has_stopped and not self.run.ending:
                self.record([e.Cancelled()])
        return None

    async def _ask(self, question: Question) -> Standstill | None:
        asked, run = question.asked, self.run
        waiting = Waiting(
            f"{run.id}:{question.position}",
            run.id,
            asked.reason,
            asked.tool,
            asked.arguments,
            run.job.tenant,
            None,
            asked.detail,
            self._journal[question.position].at_ms,
            question.deadline_ms,
        )
        # A decision answers only the question that the caller was shown, never one that came up since.
        decision = self._caller.decision if question.position < self._resumed_at else None
        if not (decision := decision or await self._caller.decide(waiting)):
            return Standstill(asked.reason, asked.detail, waiting)
        if decision.is_answer and not waiting.question:
            raise Refused(f"The turn waits at a call of {asked.tool}, not at a question. Pass `approve`.")
        decided = e.Decided(
            question.position, decision.approved, _CALLER, decision.note, decision.result, decision.arguments
        )
        self.record([checked_decision(decided, asked, run.plan.tool(asked.tool), waiting.id)])
        return None

    def _announce(self, entry: e.Entry) -> None:
        observers = self._caller.observers
        if self.watched:
            self._reader.position = self.run.length - 1
            observers.tell("on_event", self._reader.describe(entry))
        if not (observers.wants("on_step") or observers.wants("on_error")):
            return
        if step := step_of(self.run, self._journal, entry):
            observers.tell("on_step", step)
            if not step.ok:
                observers.tell("on_error", FleetError(f"{step.name}: {step.text}"))
        elif isinstance(entry.event, e.Finished) and entry.event.result.status == "failed":
            observers.tell("on_error", FleetError(entry.event.result.error))

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def show(self, kind: DeltaKind, text: str) -> None:
        self._caller.observers.tell("on_event", RunEvent(kind, self.run.id, data={"text": text}))

    def digest(self, data: bytes) -> str:
        return hashlib.blake2b(data, digest_size=16, key=self._tree.key).hexdigest()

    def cache_key(self, request: bytes) -> None:
        return None

    async def cached(self, key: str) -> None:
        return None

    def traceparent(self, position: int) -> str | None:
        return self.run.job.traceparent

    def found(self, kind: Literal["masked", "injection"], counts: dict[str, int]) -> None:
        """There are no metrics in process."""

    def metered(self, advertised: RateLimit | None, uncounted_tokens: int) -> None:
        """One turn at a time needs no pacing."""

    async def save(self) -> None:
        """The list is always up to date."""

    async def vault(self) -> Vault:
        return self._tree.vault

    async def history(self) -> Sequence[PastTurn]:
        return ()

    async def classifications(self) -> Sequence[str]:
        return ()

    async def recall(self, name: str) -> Memo | None:
        return self._tree.memos.get(name)

    def remember(self, name: str, memo: Memo | None) -> None:
        if memo:
            self._tree.memos[name] = memo
        else:
            self._tree.memos.pop(name, None)

    async def earlier_success(self) -> Result | None:
        return None
