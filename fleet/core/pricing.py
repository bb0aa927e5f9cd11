"""How a run's model calls are bought: at which tier, by when, and whether an earlier reply will do."""

from typing import Literal, TypeAlias

from fleet.core.values import value

Tier: TypeAlias = Literal["standard", "flex", "batch"]

_RESERVED_SHARE, _LONGEST_RESERVE_MS = 4, 2 * 3600_000


@value
class Pricing:
    """None leaves the choice to the agent, and failing that to the default: standard, no deadline, no cache."""

    tier: Tier | None = None
    deadline_seconds: float | None = None  # from the job's submission
    cache: bool | None = None

    def over(self, other: "Pricing") -> "Pricing":
        if self == USUAL:
            return other
        cache = other.cache if self.cache is None else self.cache
        return Pricing(self.tier or other.tier, self.deadline_seconds or other.deadline_seconds, cache)


USUAL = Pricing()


@value
class Deadline:
    """The last quarter of the time, and at most two hours, is reserved for calls at the standard tier."""

    recall_ms: int  # the reserve begins, and calls in provider batches are cancelled
    give_up_ms: int  # half of it has gone, and they are waited for no longer

    @classmethod
    def after(cls, submitted_ms: int, seconds: float) -> "Deadline":
        span_ms = round(seconds * 1000)
        due_ms, reserve_ms = submitted_ms + span_ms, min(span_ms // _RESERVED_SHARE, _LONGEST_RESERVE_MS)
        return cls(due_ms - reserve_ms, due_ms - reserve_ms // 2)
