"""How pages write numbers, times and names."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import TypeAlias

from fleet.core.values import Json
from fleet.privacy.fence import unfenced
from fleet.views.terminal import harmless
from fleet.views.wording import counted, dollars, duration, utc_time

Moment: TypeAlias = datetime | str | int  # the last in milliseconds

_PLACEHOLDER = re.compile(r"(<[A-Z][A-Z0-9_]{0,40}_[0-9a-f]{12}>)")
_COMMAND = re.compile(r"((?<=: )fleet [a-z].*$|`[^`]+`)")
_WORD_BREAK = re.compile(r"[-_.]+|(?<=[a-z])(?=[A-Z])")


def moment(at: Moment) -> datetime:
    if isinstance(at, int):
        return utc_time(at)
    return datetime.fromisoformat(at) if isinstance(at, str) else at


def took(ms: float) -> str:
    if ms >= 48 * 3_600_000:
        return counted(round(ms / 86_400_000), "day")
    return f"{max(ms, 0):.0f} ms" if ms < 1000 else duration(ms / 1000)


def _ms_until(at: Moment) -> float:
    return (moment(at) - datetime.now(UTC)).total_seconds() * 1000


def ago(at: Moment) -> str:
    ms = -_ms_until(at)
    if 3_600_000 <= ms < 48 * 3_600_000:
        return f"{ms // 3_600_000:.0f} h ago"
    return "just now" if ms < 60_000 else f"{took(ms)} ago"


def time_left(at: Moment) -> str:
    return took(ms) if (ms := _ms_until(at)) >= 60_000 else "under a minute"


def share(part: float, whole: float = 1) -> str:
    """Never 0% of something, nor 100% of less than all."""
    fraction = part / whole if whole else 0
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{fraction * 100:.1f}".removesuffix(".0") + "%"


def percent(part: float, whole: float) -> str:
    """As a length in a drawing."""
    return f"{min(max(part / whole if whole else 0, 0), 1):.3%}"


def stacked(parts: Iterable[tuple[str, float]]) -> Iterator[tuple[str, float, float]]:
    """Each named amount, with where it starts once they are laid end to end."""
    start = 0.0
    for name, amount in parts:
        if amount:
            yield name, start, amount
            start += amount


def words(name: str) -> str:
    """`order_id` or `orderId` as "Order id"."""
    return _WORD_BREAK.sub(" ", name).strip().capitalize() or name


def job_name(job_id: str, run_id: str, batch: str | None) -> str:
    """A single job that was given no id has the id 1, which tells it from no other."""
    return run_id if job_id == "1" and not batch else job_id


def why(reason: str) -> str:
    return reason.replace("waiting_", "for ").replace("_", " ")


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def visible(text: str) -> str:
    """Control characters are spelt out, or one that reverses text could disguise what a person approves."""
    return harmless(text.replace("\r\n", "\n"))


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most].rstrip()}…"


FILTERS: dict[str, Callable[..., object]] = {
    "number": "{:,}".format,
    "around_placeholders": _PLACEHOLDER.split,  # text, a placeholder, text, and so on
    "around_commands": _COMMAND.split,
    **{f.__name__: f for f in (moment, took, ago, time_left, share, percent, stacked, counted, dollars)},
    **{f.__name__: f for f in (words, why, as_text, cut, job_name, unfenced)},
}
