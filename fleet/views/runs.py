"""Runs as lists and trees show them, and the filters that pick them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Literal, TypeAlias

from typing_extensions import TypedDict

from fleet.core.jobs import Result, ResultRow
from fleet.core.status import Status
from fleet.core.usage import Usage, UsageRow
from fleet.views.wording import iso_time

TREE_SIZE, MAX_TREE_SIZE = 1000, 100_000  # descendants

Control: TypeAlias = Literal["cancel", "pause", "resume", "retry", "forget"]


class _CommonFilters(TypedDict, total=False):
    batch: str
    tenant: str
    status: Status
    reason: str  # a stop reason
    tool: str  # a glob over the tool that it waits for a decision about
    agent: str  # the name of its agent, pipeline or sequence
    definition: str
    tool_errors: bool


class Filters(_CommonFilters, total=False):
    """A run is picked if it matches them all. Its time is when it ended, or else when it was submitted."""

    id: str  # its job's own
    meta: list[str]  # each is KEY=VALUE
    since: str  # a time, or how long ago
    until: str


class PythonFilters(_CommonFilters, total=False):
    """The same, in the forms that a program may hold them in."""

    id: str | int
    meta: Mapping[str, str | float | None] | Sequence[str]
    since: str | date | timedelta
    until: str | date | timedelta


class ListedRow(ResultRow):
    tenant: str
    batch: str | None
    target: str | None
    submitted_at: str | None
    ended_at: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ListedRun(Result):
    """A run's result so far, with whose it is, what ran it, and when."""

    tenant: str
    batch: str | None
    target: str | None = None
    submitted_at: datetime | None = None
    ended_at: datetime | None = None

    def to_row(self) -> ListedRow:
        return {
            **Result.to_row(self),
            "tenant": self.tenant,
            "batch": self.batch,
            "target": self.target,
            "submitted_at": iso_time(self.submitted_at),
            "ended_at": iso_time(self.ended_at),
        }


class TreeRow(TypedDict):
    run_id: str
    target: str | None
    stage: str | None
    status: Status
    stop_reason: str | None
    usage: UsageRow
    children: list["TreeRow"]
    children_omitted: dict[str, int]


@dataclass(slots=True)
class RunTree:
    """A run and its descendants."""

    run_id: str
    target: str | None
    stage: str | None
    status: Status
    stop_reason: str | None
    usage: Usage  # its descendants' included
    children: list["RunTree"] = field(default_factory=list)
    children_omitted: dict[str, int] = field(default_factory=dict)  # those that are not listed, by status

    def to_row(self) -> TreeRow:
        return {
            "run_id": self.run_id,
            "target": self.target,
            "stage": self.stage,
            "status": self.status,
            "stop_reason": self.stop_reason,
            "usage": self.usage.to_row(),
            "children": [child.to_row() for child in self.children],
            "children_omitted": self.children_omitted,
        }


class Changed(TypedDict):
    """How many runs a control changed."""

    count: int
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Affected:
    """How many runs a control would change."""

    count: int
    is_whole: bool  # else there were too many to count, and it is at least that many


@dataclass(frozen=True, slots=True)
class Cause:
    """Runs that failed alike."""

    count: int
    samples: list[ListedRun]


class Purged(TypedDict):
    batches: int
    runs: int  # single ones
    warnings: list[str]
