"""A run, as its journal leaves it: one type for each kind of run. Only `fold.apply` changes one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fleet.core.events import (
    Asked,
    Checklist,
    ChildEnded,
    Compacted,
    Decided,
    Judged,
    ModelAnswered,
    ModelCalled,
    ModelFailed,
    Received,
    Submitted,
    ToolAnswered,
    ToolDelegated,
    ToolInterrupted,
)
from fleet.core.jobs import Job, Result
from fleet.core.limits import Limits, Scope, tightest
from fleet.core.lineage import Cap, Lineage
from fleet.core.messages import Message, ToolCall
from fleet.core.plans import (
    Agent,
    Definition,
    Pipeline,
    Plan,
    PrivacyMode,
    Route,
    Script,
    Target,
    ToolSequence,
    ToolSpec,
)
from fleet.core.pricing import Deadline, Pricing, Tier
from fleet.core.status import Failure
from fleet.core.usage import Usage
from fleet.core.values import Json, to_json


@dataclass(frozen=True, slots=True)
class Ending:
    status: Literal["succeeded", "failed", "cancelled"]
    stop_reason: str
    error: str | None = None

    @classmethod
    def failed(cls, reason: Failure, error: str) -> "Ending":
        return cls("failed", reason, error)


COMPLETED = Ending("succeeded", "completed")


@dataclass(frozen=True, slots=True)
class Question:
    position: int
    asked: Asked
    deadline_ms: int | None

    @classmethod
    def of(cls, position: int, asked: Asked, at_ms: int) -> "Question":
        return cls(position, asked, None if asked.timeout_ms is None else at_ms + asked.timeout_ms)


@dataclass(frozen=True, slots=True)
class Edit:
    """A person's change to a call's arguments."""

    shown: dict[str, Json]
    approved: dict[str, Json]

    def applied_to(self, arguments: dict[str, Json]) -> dict[str, Json]:
        """An argument that was left as it was shown keeps its real value, which may have been hidden."""
        return {name: arguments[name] if self.keeps(name) else item for name, item in self.approved.items()}

    @property
    def changes(self) -> dict[str, Json]:
        """One that was left out is None."""
        names = (
            name for name in self.shown | self.approved if name not in self.approved or not self.keeps(name)
        )
        return {name: self.approved.get(name) for name in names}

    def keeps(self, name: str) -> bool:
        return name in self.shown and to_json(self.shown[name]) == to_json(self.approved[name])


@dataclass(slots=True)
class CallState:
    """One tool call, from the asking to the answer."""

    number: int
    request: ToolCall
    spec: ToolSpec | None  # None if the plan has no such tool
    latest: int  # the position of the last event about it
    cleared: bool = False  # it has passed the hooks and any approval
    started_ms: int | None = None  # set while it runs
    question: Question | None = None
    decision: Decided | None = None  # one that answers the call in place of running it
    edit: Edit | None = None
    notes: tuple[str, ...] = ()  # of those who approved it, for the model
    unknown: ToolInterrupted | None = None
    may_repeat: bool = False  # a person has said to run it although it may already have run
    timeouts: int = 0
    deferrals: int = 0
    not_before_ms: int = 0
    delegated: ToolDelegated | None = None
    answer: ToolAnswered | None = None

    @property
    def fan_out(self) -> str:
        return f"call {self.number}"

    @property
    def succeeded(self) -> bool:
        return self.answer is not None and not self.answer.is_error


@dataclass(slots=True)
class FanOut:
    """Children that were asked for together."""

    children: list[int] = field(default_factory=list)
    consumed: bool = False  # its results have gone into the parent's messages


@dataclass(slots=True)
class Family:
    fan_outs: dict[str, FanOut] = field(default_factory=dict)
    ended: dict[int, ChildEnded] = field(default_factory=dict)
    size: int = 0
    to_retry: list[int] = field(default_factory=list)

    @property
    def has_open_children(self) -> bool:
        return len(self.ended) < self.size

    def endings(self, fan_out: FanOut) -> list[ChildEnded]:
        """Those of the fan-out that have ended, in the order of their spawning."""
        return [self.ended[child] for child in fan_out.children if child in self.ended]


@dataclass(slots=True)
class View:
    """How much of the transcript the model is shown. Positions are those of its messages, and sizes are in bytes."""

    task_length: int  # the messages that opened the attempt, which are never summarised
    budget: int = 0  # 0 until the first compaction
    shortened: dict[int, int] = field(default_factory=dict)
    summary: str = ""
    summarised: int = 0  # the summary stands for the rounds before this position
    summarising: int = 0  # the next reply is a summary of the rounds before this position
    budget_at_summary: int = 0  # bounds what is kept beside the summary, which must not change until the next
    history_bytes: int | None = None
    counted: tuple[int, int] = (0, 0)  # a position, and the provider's count of the tokens shown before it

    @property
    def first_round(self) -> int:
        """The position of the oldest one that is still shown."""
        return self.summarised or self.task_length

    def after(self, change: Compacted) -> "View":
        return replace(
            self,
            budget=change.budget,
            shortened=self.shortened | dict(change.shortened),
            summarising=change.summarise,
            history_bytes=self.history_bytes if change.history_bytes is None else change.history_bytes,
            counted=(0, 0),
        )


@dataclass(slots=True)
class Attempt:
    """What is thrown away when an output breaks its contract and the run starts afresh."""

    transcript: list[Message]
    view: View
    rounds: list[list[CallState]] = field(default_factory=list)  # the calls of each reply
    background: list[CallState] = field(default_factory=list)  # delegated, not waited for, not yet reported
    answer: str | None = None  # the model's last word, still masked
    unfinished: str = ""  # what it has written of a reply that reached max_tokens, and is to go on with
    said: str = ""  # what its latest reply added, which for a summary is nothing
    non_answers: int = 0  # replies in a row that had neither an answer nor a call
    reminder_is_due: bool = False  # the model has yet to be told of the latest such reply
    nudges: dict[str, int] = field(default_factory=dict)
    nudged_after: dict[str, int] = field(default_factory=dict)  # the rounds before each rule's last nudge
    vetted: bool = True  # the rules have seen the latest round
    has_references: bool = False  # some result is too large to be shown whole
    delivered: int = 0  # how many of the turn's messages it has had
    checklist: Checklist | None = None
    to_cache: dict[str, ModelAnswered] = field(default_factory=dict)  # by key, should the run succeed
    verdict: Judged | None = None
    judged_at: int = 0  # its position

    @property
    def open_round(self) -> list[CallState]:
        """The latest reply's calls, if any of them is unanswered."""
        latest = self.rounds[-1] if self.rounds else []
        return latest if any(call.answer is None for call in latest) else []

    @property
    def calls(self) -> list[CallState]:
        return [call for calls in self.rounds for call in calls]

    def drop_thinking(self) -> None:
        """A model's thinking is signed over the prompt and tools before it, and is refused once those change."""
        self.transcript = [message.portable() for message in self.transcript]


@dataclass(slots=True)
class Used:
    """What counts against the limits. A retry grants them anew."""

    steps: int = 0
    tool_calls: int = 0
    tokens: int = 0
    work_ms: int = 0
    attempts: int = 0


@dataclass(slots=True)
class RunState:
    """What every kind of run has."""

    id: str
    submitted: Submitted
    definition: Definition
    job: Job
    lineage: Lineage
    plan: Plan
    limits: Limits
    latest_ms: int
    deadline_from_ms: int
    length: int = 1  # of the journal
    started_ms: int | None = None
    privacy: PrivacyMode | None = None
    files_before: dict[str, str] = field(default_factory=dict)
    commands_running: bool = False
    family: Family = field(default_factory=Family)
    warnings: list[str] = field(default_factory=list)
    reused: tuple[Json] | None = None
    ending: Ending | None = None  # it only remains to wait for the children and finish
    result: Result | None = None
    is_redefined: bool = False
    # By hash, those that its `Redefined` events name. Whoever applies such an event supplies its definition first.
    later_definitions: dict[str, Definition] = field(default_factory=dict)

    @property
    def calls(self) -> Sequence[CallState]:
        return ()

    @property
    def question(self) -> Question | None:
        return None

    @property
    def caps(self) -> tuple[Cap, ...]:
        """Every `max_cost` that binds this run: its ancestors', then its own."""
        nanos, revision = self.limits.max_cost_nanos, self.submitted.revision
        if nanos is None:
            return self.lineage.caps
        spent = (revision.spent.cost_nanos or 0) if revision else 0
        return (*self.lineage.caps, Cap(self.id, max(0, nanos - spent)))

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return (*self.lineage.scopes, self.plan.scope) if self.plan.scope else self.lineage.scopes

    @property
    def depth_left(self) -> int | None:
        """How many more levels of pipelines and subagents may be spawned below this run."""
        return tightest(self.lineage.depth_left, self.limits.max_depth)


@dataclass(frozen=True, slots=True)
class EarlierChild:
    """One that a pipeline started under an earlier definition."""

    number: int
    target: Target
    plan: Plan
    had_succeeded: bool


@dataclass(slots=True)
class PipelineState(RunState):
    """It takes no steps. How far it has come is told by its children, its questions and its timers."""

    plan: Pipeline
    startup: dict[str, str] = field(default_factory=dict)
    questions: dict[str, Question] = field(default_factory=dict)  # by stage
    decisions: dict[int, Decided] = field(default_factory=dict)  # by their question's position
    timers: dict[str, int] = field(default_factory=dict)  # by stage
    children_before: dict[str, int] = field(default_factory=dict)  # how many it had at each question or timer
    earlier: dict[str, list[EarlierChild]] = field(default_factory=dict)  # by stage and input

    @property
    def question(self) -> Question | None:
        undecided = (each for each in self.questions.values() if each.position not in self.decisions)
        return None if self.ending else next(undecided, None)


@dataclass(slots=True)
class SteppedState(RunState):
    """A run that takes steps of its own, in attempts: a turn, a sequence or a script."""

    attempt: Attempt | None = None
    errors: tuple[str, ...] = ()  # the last attempt's, for the next to mend
    not_before_ms: int = 0
    calls: list[CallState] = field(default_factory=list)
    used: Used = field(default_factory=Used)
    usage: Usage = Usage()  # its own, without its children's
    tool_errors: int = 0

    @property
    def current_attempt(self) -> Attempt:
        assert self.attempt
        return self.attempt

    @property
    def seconds_left(self) -> float | None:
        limit = self.limits.max_duration_seconds
        return None if limit is None else limit - self.used.work_ms / 1000

    @property
    def question(self) -> Question | None:
        """What a person is being asked. Calls that need one run in order, so there is one at most."""
        calls = self.attempt.open_round if self.attempt and not self.ending else []
        return next((call.question for call in calls if call.question), None)


@dataclass(slots=True)
class SequenceState(SteppedState):
    plan: ToolSequence


@dataclass(slots=True)
class ScriptState(SteppedState):
    plan: Script


@dataclass(slots=True)
class TurnState(SteppedState):
    plan: Agent
    route_index: int = 0
    model_call: ModelCalled | None = None  # set while one is out
    model_called_at: int = 0  # its position
    failures: list[ModelFailed] = field(default_factory=list)  # on this route, since the last reply
    billed_failures: int = 0  # on any route, since the last reply
    overflow: str | None = None  # the provider's words, if the latest request was too long for it
    refused_sizes: dict[int, int] = field(default_factory=dict)  # the smallest such request, by route
    answered_by: Route | None = None
    response: dict[str, Json] | None = None
    cleared: bool = False  # the hooks have had their say about the next model call
    nudges: dict[str, int] = field(default_factory=dict)
    received: dict[str, Received] = field(default_factory=dict)  # by id, oldest first
    without: dict[Route, frozenset[str]] = field(default_factory=dict)  # optional parts to leave out
    answered_keys: set[str] = field(default_factory=set)  # of the cache, in any attempt

    @property
    def undelivered(self) -> list[Received]:
        return list(self.received.values())[self.attempt.delivered if self.attempt else 0 :]

    @property
    def pricing(self) -> Pricing:
        return self.job.pricing.over(self.plan.pricing)

    @property
    def deadline(self) -> Deadline | None:
        seconds = self.pricing.deadline_seconds
        return Deadline.after(self.deadline_from_ms, seconds) if seconds else None

    @property
    def has_parked_call(self) -> bool:
        return self.model_call is not None and self.model_call.tier == "batch"

    def tier_at(self, now_ms: int) -> Tier:
        is_late = (deadline := self.deadline) is not None and now_ms >= deadline.recall_ms
        return "standard" if is_late else self.pricing.tier or "standard"

    @property
    def route(self) -> Route:
        return self.plan.routes[self.route_index]

    def forget_window(self) -> None:
        """Drops what was learnt of the context window: another model, or another setting, may have more room."""
        self.overflow, self.refused_sizes = None, {}
        if self.attempt:
            self.attempt.view.counted = (0, 0)
