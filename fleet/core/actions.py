"""What a run can do next. The core picks one; a performer carries it out and reports events."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from fleet.core.events import Event, Redefined, Submitted
from fleet.core.plans import Route, SequenceStep
from fleet.core.state import CallState, Ending
from fleet.core.status import WaitReason
from fleet.core.values import Json


@dataclass(frozen=True, slots=True)
class Append:
    """An event that follows from the journal and the time alone."""

    event: Event


@dataclass(frozen=True, slots=True)
class Open:
    """Begin an attempt: run the start-up commands, and build and mask the first messages."""


@dataclass(frozen=True, slots=True)
class CallModel:
    route: Route


@dataclass(frozen=True, slots=True)
class PlanCall:
    """Work out the arguments of a sequence's step."""

    step: SequenceStep


@dataclass(frozen=True, slots=True)
class CallTools:
    """More than one call means that they are all reads, and run together."""

    calls: tuple[CallState, ...]


@dataclass(frozen=True, slots=True)
class AskAboutOutcome:
    call: CallState


@dataclass(frozen=True, slots=True)
class Answer:
    """Give a call a result that did not come from running it just now."""

    call: CallState
    result: Json
    is_error: bool = False
    ran: bool = True
    by_person: bool = False  # these are a person's own words, and so not fenced as data


@dataclass(frozen=True, slots=True)
class Deliver:
    """Mask a message that the turn was sent, and add it to the transcript."""

    text: str


@dataclass(frozen=True, slots=True)
class ReportChildren:
    """Tell the model how the children that it did not wait for have ended."""

    call: CallState
    result: Json


@dataclass(frozen=True, slots=True)
class Judge:
    """Put the answer to the rules, the contract and the closing hooks."""


@dataclass(frozen=True, slots=True)
class SpawnReviewer:
    """Spawn the agent that judges the output."""

    fan_out: str


@dataclass(frozen=True, slots=True)
class Child:
    id: str
    submitted: Submitted | None  # None for one that exists and is being retried
    redefined: Redefined | None = None  # for a retried one, if its parent has a new definition


@dataclass(frozen=True, slots=True)
class Pace:
    """How many children run at once, and what a failure does. The store applies it, so the parent sleeps on."""

    concurrency: int | None = None
    on_failure: Literal["launch_no_more", "cancel_the_rest"] | None = None
    background: bool = False  # the parent does not stop for them


ALL_AT_ONCE = Pace()


@dataclass(frozen=True, slots=True)
class Spawn:
    event: Event
    children: tuple[Child, ...]
    pace: Pace = ALL_AT_ONCE


@dataclass(frozen=True, slots=True)
class Park:
    """Wait, with no slot, for a signal or until a time."""

    reason: WaitReason
    until_ms: int | None = None
    note: str | None = None
    cancel_children: bool = False
    fails_fast: bool = False  # a child's failure stops the rest; a store knows that from their pace
    give_up_ms: int | None = None  # its provider batch is cancelled, and waited for until this time


@dataclass(frozen=True, slots=True)
class Finish:
    ending: Ending
    output: tuple[Json] | None = None  # a pipeline's; any other is worked out from the attempt
    warnings: tuple[str, ...] = ()


Action: TypeAlias = (
    Append
    | Open
    | CallModel
    | PlanCall
    | CallTools
    | AskAboutOutcome
    | Answer
    | Deliver
    | ReportChildren
    | Judge
    | SpawnReviewer
    | Spawn
    | Park
    | Finish
)
