"""How much a run may do, and where. Whoever comes later can only narrow these."""

from dataclasses import astuple
from typing import TypeVar

from fleet.core.values import value

MAX_ROW_BYTES = 8 * 1024 * 1024

Number = TypeVar("Number", bound=float)


def tightest(first: Number | None, second: Number | None) -> Number | None:
    """The lower of two limits, where None is no limit."""
    return second if first is None else first if second is None else min(first, second)


@value
class Limits:
    """None means no limit."""

    max_steps: int | None = None  # model calls
    max_tool_calls: int | None = None
    max_total_tokens: int | None = None
    max_cost_nanos: int | None = None  # for the run with all its descendants
    max_duration_seconds: float | None = None  # time inside steps; waiting is free
    max_depth: int | None = None  # of spawning, below this run
    max_children: int | None = None

    def tightened_by(self, other: "Limits") -> "Limits":
        if other == NO_LIMITS:
            return self
        return Limits(*map(tightest, astuple(self), astuple(other)))


NO_LIMITS = Limits()
DEFAULT_LIMITS = Limits(
    max_steps=50, max_tool_calls=100, max_duration_seconds=15 * 60, max_depth=3, max_children=10_000
)


@value
class Scope:
    """Globs that a run's tools must stay within. None leaves that dimension open."""

    paths: tuple[str, ...] | None = None
    branches: tuple[str, ...] | None = None
    repos: tuple[str, ...] | None = None
    hosts: tuple[str, ...] | None = None
