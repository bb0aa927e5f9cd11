"""Everything that can happen to a run. Its journal is a list of these, and is the only truth about it.

A step has an intent, committed before it starts, and an outcome, committed after. An intent that
stands last in a journal therefore marks a step that a crash cut short. Class and field names are
part of the stored format.
"""

from dataclasses import field
from typing import Literal, TypeAlias

from fleet.core.jobs import Artifact, Job, Result
from fleet.core.lineage import Inheritance, Lineage, Revision, ToolNote
from fleet.core.messages import Message, ToolCall
from fleet.core.plans import PrivacyMode, Route
from fleet.core.pricing import Tier
from fleet.core.status import AskReason, Failure
from fleet.core.usage import Usage
from fleet.core.values import Json, value

# Whose fault a failed call is, going by the fleet's other calls: its own, or that of its route or key.
Blame: TypeAlias = Literal["request", "shared"]


@value
class Submitted:
    """Always first. Until a worker claims the run, this is all there is of it."""

    job: Job
    definition: str  # a content hash
    lineage: Lineage = Lineage()
    revision: Revision | None = None


@value
class Opened:
    """An attempt begins."""

    messages: tuple[Message, ...] | None = None  # as sent; None if they are the job's own, unchanged
    privacy: PrivacyMode | None = None
    startup: dict[str, str] = field(default_factory=dict)  # what the start-up commands printed
    files: dict[str, str] = field(default_factory=dict)  # a stamp of each expected one that is there already


@value
class ModelCalled:
    route: Route
    hold_nanos: int | None  # None for a model with no price
    hold_tokens: int
    tier: Tier = "standard"  # at `batch` the run parks, and the outcome comes as a signal
    cache_key: str | None = None  # a keyed digest of the request, if the run uses the cache


@value
class ModelAnswered:
    message: Message
    stop: Literal["answered", "tool_calls", "paused", "truncated", "refused", "no_answer", "invalid"]
    usage: Usage
    estimated: bool = False  # it reported no usage, or a tier with no price, so the hold was charged
    detail: str | None = None
    response_id: str | None = None
    response_model: str | None = None
    first_token_ms: int | None = None
    response: dict[str, Json] | None = None  # the whole body, for a request sent as it was written
    request_id: str | None = None  # the provider's
    temperature: float | None = None  # as it was sent, which for some models it is not
    too_long: bool = False  # the context window cut it short, so it is asked for again with more room
    saved_nanos: int = 0  # against the standard tier, with no cache
    cached: bool = False  # it is an earlier run's reply, and no provider was called


@value
class ModelFailed:
    kind: Literal[
        "throttled",
        "overloaded",
        "unreachable",
        "cut",
        "lost",
        "bad_request",
        "denied",
        "bad_key",
        "no_credit",
        "unanswered",  # a cheaper tier did not get to it, which costs nothing
    ]
    error: str
    unconfirmed: bool = False  # it may have been billed, so the hold was charged
    retry_after_ms: int | None = None
    usage: Usage | None = None  # if the provider said what it billed
    blame: Blame | None = None
    status: int | None = None  # of the HTTP response
    request_id: str | None = None  # the provider's
    too_long: bool = False  # for the model's context window
    without: tuple[str, ...] = ()  # optional parts that a provider batch refused, to leave out next time

    @property
    def is_billed(self) -> bool:
        return self.unconfirmed or self.usage is not None


@value
class Diverted:
    """The turn goes on with a fallback, since its route is down or its key is refused."""

    route: int  # an index into the agent's routes
    too_long: bool = False  # or because no compaction makes its request fit


@value
class Compacted:
    """From now on, the model is shown less of the transcript. Sizes are in bytes."""

    budget: int  # for all that is not the task
    shortened: tuple[tuple[int, int], ...] = ()  # each passage's reference, and what is left of it
    summarise: int = 0  # the next reply is a summary, to stand for the rounds before this message
    history_bytes: int | None = None  # what is left of the session's earlier turns
    refused_size: int | None = None  # of the request that the provider has just found too long


@value
class Nudged:
    rule: str
    text: str


@value
class Allowed:
    """Users' code was asked, and let the run go on. It is not asked again if the step has to wait."""

    by: Literal["rules", "before_model", "before_tool"]
    call: int | None = None  # for before_tool


@value
class ContextAdded:
    """A `before_model` hook's text joins the transcript."""

    hook: str
    text: str  # as the model is sent it


@value
class CallPlanned:
    """A sequence or a script makes the call that, in a turn, a model would ask for."""

    call: ToolCall


@value
class ToolCalled:
    call: int  # a run's calls are numbered from 0, whatever ids the model gave them


@value
class PlannedStep:
    text: str
    evidence: str | None = None  # the call or the child that did it


@value
class Checklist:
    """What an agent keeps with its `plan` tool."""

    steps: tuple[PlannedStep, ...]
    revisions: int = 0

    @property
    def done(self) -> int:
        return sum(step.evidence is not None for step in self.steps)

    @property
    def open_steps(self) -> list[str]:
        return [f"{number}. {step.text}" for number, step in enumerate(self.steps, 1) if not step.evidence]


@value
class ToolAnswered:
    call: int
    content: str = ""  # as the model is sent it: masked, cut to size and fenced
    is_error: bool = False
    ran: bool = True  # false if it was refused, or answered from a record
    whole: str | None = None  # the masked result, where `content` only previews it
    data: Json = None  # the result itself, where no model reads it
    checklist: Checklist | None = None  # as a call of `plan` left it


@value
class ToolInterrupted:
    """The call's outcome is unknown."""

    call: int
    error: str
    crashed: bool = False  # its worker went away; otherwise it timed out or lost its connection
    stopped: bool = False  # it is surely not still running


@value
class ToolDeferred:
    call: int
    error: str
    retry_after_ms: int | None = None


@value
class ToolDelegated:
    """The call is answered by child runs, one for each input."""

    call: int
    pipeline: str  # or the name of a subagent
    inputs: tuple[Json, ...]
    wait: bool = True
    as_list: bool = False
    kind: Literal["pipeline", "agent"] = "pipeline"


@value
class Asked:
    """A person must decide about a call. The question's id is the run's id and this event's position."""

    call: int | None  # None for a pipeline's `ask` stage
    reason: AskReason
    tool: str
    arguments: Json  # as the tool would get them, less secrets
    timeout_ms: int | None = None
    detail: str | None = None
    stage: str | None = None  # names an `ask` stage within its run


@value
class TimerSet:
    """A pipeline has come to a `wait` stage."""

    stage: str
    until_ms: int


@value
class Decided:
    question: int  # the position of the `Asked`
    approved: bool
    by: str
    note: str | None = None
    result: tuple[Json] | None = None  # a question's answer, or what an unknown outcome really was
    arguments: dict[str, Json] | None = None  # approved in place of those that were asked about


@value
class Received:
    """Someone sent the turn a message. A second with the same id is the same message."""

    id: str
    text: str
    by: str


@value
class Delivered:
    """The oldest message that the attempt has not had is added to its transcript."""

    content: str  # masked


@value
class Spawned:
    """`count` more of a fan-out's `total` children exist. A large one takes several of these."""

    brood: str  # names the fan-out within its run
    count: int
    total: int


@value
class Respawned:
    """These children had failed, and go on from their last good step."""

    children: tuple[int, ...]


@value
class ChildEnded:
    child: int
    result: Result
    tool_results: tuple[ToolNote, ...] = ()
    reused: bool = False


@value
class Reported:
    """The results of children that a turn did not wait for are added to its messages."""

    call: int
    content: str


@value
class CommandsStarted:
    """Hooks or validators are about to run."""


@value
class Judged:
    errors: tuple[str, ...] = ()  # breaches of the contract, which another attempt may mend
    rejection: str | None = None
    artifacts: tuple[Artifact, ...] = ()


@value
class Reused:
    """An earlier run did the same work, and its output stands."""

    run_id: str
    output: Json


@value
class Warned:
    text: str


@value
class Paused:
    """A hook asked for a pause."""

    note: str = ""


@value
class Halted:
    reason: Failure
    error: str


@value
class Cancelled:
    now: bool = False


@value
class Retried:
    """A failed or cancelled run goes on."""


@value
class Redefined:
    """From here on, the run follows another definition."""

    definition: str  # a content hash
    inherited: Inheritance | None = None  # for a child


@value
class Finished:
    result: Result
    tool_results: tuple[ToolNote, ...] = ()
    reused: bool = False


Event: TypeAlias = (
    Submitted
    | Opened
    | ModelCalled
    | ModelAnswered
    | ModelFailed
    | Diverted
    | Compacted
    | Nudged
    | Allowed
    | ContextAdded
    | CallPlanned
    | ToolCalled
    | ToolAnswered
    | ToolInterrupted
    | ToolDeferred
    | ToolDelegated
    | Asked
    | TimerSet
    | Decided
    | Received
    | Delivered
    | Spawned
    | Respawned
    | ChildEnded
    | Reported
    | CommandsStarted
    | Judged
    | Reused
    | Warned
    | Paused
    | Halted
    | Cancelled
    | Retried
    | Redefined
    | Finished
)


@value
class Entry:
    """An event in its place in a journal."""

    event: Event
    at_ms: int
    cause: int | None = None  # the position of the event that led to it; None if it came from outside
    worker: str | None = None  # on a step's intent: the name of the worker that began it
