"""What history holds, and what can be asked of it. Importing this does not load SQLAlchemy."""

from dataclasses import dataclass
from typing import NamedTuple

from fleet.errors import Unavailable


class HistoryAway(Unavailable):
    """Finished runs cannot be read or moved just now. Work that needs none of them goes on."""

    def __init__(self, problem: str, remedy: str) -> None:
        for_tenants = "Finished runs cannot be read just now. Try again in a moment."
        super().__init__(problem, remedy, for_tenants=for_tenants)


class WrongHistory(HistoryAway):
    """The database answers, and is not the one that the fleet's runs were moved to."""


class Summary(NamedTuple):
    """All that a run can be found by. Nothing in it is users' content."""

    tenant: str
    batch: str | None
    target: str | None  # the name of its agent, pipeline or sequence
    definition: str | None
    status: str
    reason: str | None
    created_ms: int
    at_ms: int  # when it ended, or while it has not, when it was submitted
    tool_errors: int
    cost_nanos: int | None
    labels: frozenset[bytes]  # keyed digests of its job's id and of each value in its metadata


class PastRun(NamedTuple):
    """The payloads are sealed, and most are compressed. A reader gets only those that it asks for."""

    id: str
    version: int  # of its tree; a later copy of a tree has a higher one
    record: str  # the fields that it had in Redis, as JSON
    children: int
    last: bytes = b""  # the last entry of its journal, which is all that a result needs
    first: bytes = b""
    rest: bytes = b""  # the entries between them, and all else that the run kept


class SavedKey(NamedTuple):
    """A Redis key in a backup, as the command that makes it."""

    name: bytes
    command: str
    arguments: list[bytes]
    expires_ms: int | None

    @property
    def fields(self) -> dict[bytes, bytes]:
        """Of a hash."""
        return dict(zip(self.arguments[::2], self.arguments[1::2], strict=True))


@dataclass(frozen=True, slots=True)
class Query:
    """A root is found if it matches all that is given."""

    tenant: str | None = None
    batch: str | None = None
    target: str | None = None
    definition: str | None = None
    status: str | None = None
    reason: str | None = None
    since_ms: int | None = None
    until_ms: int | None = None  # exclusive
    has_tool_errors: bool | None = None
    labels: tuple[bytes, ...] = ()  # the rarest first

    @property
    def names(self) -> dict[str, str]:
        """The fields of a summary that must be equal."""
        fields = ("reason", "status", "definition", "batch", "target", "tenant")
        return {field: name for field in fields if (name := getattr(self, field)) is not None}

    def covers(self, at_ms: int) -> bool:
        return (self.since_ms is None or at_ms >= self.since_ms) and (
            self.until_ms is None or at_ms < self.until_ms
        )

    def admits(self, summary: Summary) -> bool:
        return (
            all(getattr(summary, field) == name for field, name in self.names.items())
            and self.covers(summary.at_ms)
            and self.has_tool_errors in (None, summary.tool_errors > 0)
            and summary.labels.issuperset(self.labels)
        )
