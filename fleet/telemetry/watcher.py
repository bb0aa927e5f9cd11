"""All that the engine tells telemetry. The engine never waits for a watcher, and nothing one raises reaches it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from fleet.core.events import Entry
from fleet.core.state import Run


@dataclass(frozen=True, slots=True)
class Stint:
    """One worker's time with a run, from its claim until it parks, ends or loses the lease."""

    run: Run
    journal: Sequence[Entry]  # the whole of it, as far as it is known to be committed
    first: int  # the position of the first entry that this stint added
    batch: str | None
    waited_ms: int  # ready, before this claim

    @property
    def name(self) -> str:
        """Its item in the `traces` outbox."""
        return f"{self.run.id}|{self.first}"


class Watcher(Protocol):
    @property
    def traces(self) -> bool:
        """Whether spans are exported. If so, each stint stays in the outbox until a watcher acknowledges it."""

    @property
    def trace_grace_ms(self) -> int:
        """How long after its last writing another worker may export a stint that this one has not."""

    def claimed(self, stint: Stint) -> None: ...

    def committed(self, stint: Stint, start: int) -> None:
        """The entries from `start` on have just been committed. `stint.run` has them applied."""

    def released(
        self, stint: Stint, outcome: Literal["finished", "parked", "lost"], reason: str | None
    ) -> None:
        """`reason` is why it parked, and None if it was handed back. A lost stint may have committed more."""

    def found(self, kind: Literal["masked", "injection"], counts: Mapping[str, int]) -> None: ...

    def traceparent(self, run: Run, position: int) -> str | None:
        """The context of the span for the step whose intent is at that position."""


class Unwatched:
    traces = False
    trace_grace_ms = 0

    def claimed(self, stint: Stint) -> None: ...

    def committed(self, stint: Stint, start: int) -> None: ...

    def released(self, stint: Stint, outcome: str, reason: str | None) -> None: ...

    def found(self, kind: str, counts: Mapping[str, int]) -> None: ...

    def traceparent(self, run: Run, position: int) -> str | None:
        return run.job.traceparent
