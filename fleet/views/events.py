"""An event of a run, as others see it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NotRequired

from typing_extensions import TypedDict

from fleet.core.messages import Role
from fleet.core.values import Json
from fleet.views.wording import iso_time


class EventRow(TypedDict):
    run_id: str
    position: int | None
    type: str
    at: str | None
    cause: int | None
    classification: NotRequired[str]
    worker: NotRequired[str]
    data: dict[str, Json]


class TranscriptMessage(TypedDict):
    """A part has `text`, or an image's `url`, or a call's `name` and `arguments`, or a result's `content`."""

    role: Role
    parts: list[Json]


@dataclass(frozen=True, slots=True)
class RunEvent:
    """Something that happened to a run. `text`, `thinking` and `progress` are transient, and have no position."""

    type: str
    run_id: str
    position: int | None = None
    at: datetime | None = None
    cause: int | None = None
    data: dict[str, Json] = field(default_factory=dict)
    classification: str | None = None
    worker: str | None = None  # for the event that begins a step on a fleet: the worker that began it

    @property
    def text(self) -> str:
        """A piece of the model's reply, for a `text` event."""
        return str(self.data["text"]) if self.type == "text" else ""

    def to_row(self) -> EventRow:
        row: EventRow = {
            "run_id": self.run_id,
            "position": self.position,
            "type": self.type,
            "at": iso_time(self.at),
            "cause": self.cause,
            "data": self.data,
        }
        if self.classification:
            row["classification"] = self.classification
        if self.worker:
            row["worker"] = self.worker
        return row
