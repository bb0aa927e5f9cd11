"""Numbers, times and statuses as people are shown them."""

from datetime import UTC, datetime

from fleet.core.units import format_dollars, to_nanos


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else format_dollars(to_nanos(amount))


def unconfirmed_spend(amount: float) -> str:
    return (
        f"{dollars(amount)} of its spend is unconfirmed: the most that can be billed for calls whose answers "
        "never came. No row's cost includes it."
    )


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def outcome(status: str, reason: str | None) -> str:
    return status if reason in (None, "completed") else f"{status} ({reason})"


def utc_time(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


def iso_time(at: datetime | None) -> str | None:
    return at.isoformat(timespec="milliseconds") if at else None
