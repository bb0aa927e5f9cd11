"""A call that waits for a person."""

from dataclasses import asdict, dataclass

from typing_extensions import TypedDict

from fleet.core.values import Json

RESTORED = "Its job was restored from a backup, so this call may have been made already."


@dataclass(frozen=True, slots=True)
class Waiting:
    """A call that waits for a person. Its id stands for that one call, with exactly these arguments."""

    id: str
    run_id: str
    reason: str  # waiting_approval, unknown_outcome or waiting_answer
    tool: str
    arguments: Json
    tenant: str
    batch: str | None
    detail: str | None
    asked_at_ms: int
    expires_at_ms: int | None

    @property
    def question(self) -> str | None:
        """What is asked, if it waits for an answer."""
        return self.arguments["question"] if self.reason == "waiting_answer" else None

    def to_row(self) -> dict[str, Json]:
        return asdict(self)


@dataclass(frozen=True, slots=True)
class Briefing:
    call: Waiting
    asker: str | None  # the agent or pipeline
    request: Json  # what its job asked for
    purpose: str | None  # the tool's description
    parameters: dict[str, Json]  # the schema of each argument
    is_stage: bool = False  # a pipeline asks, and not a model


@dataclass(frozen=True, slots=True)
class Inbox:
    """One page of the calls that wait."""

    unknown: list[Briefing]  # calls that may or may not have taken effect
    asked: list[Briefing]  # approvals and questions
    total: int
    is_whole: bool  # else not all were counted, and `total` is the least that there are


class Decision(TypedDict):
    id: str
    approved: bool
