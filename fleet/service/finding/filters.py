"""The filters that pick runs: how they may be written, and what they come to."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from string import hexdigits
from typing import cast, get_args

from fleet.core.jobs import is_name
from fleet.core.status import Failure, Status, WaitReason
from fleet.core.suggestions import did_you_mean
from fleet.core.units import read_seconds
from fleet.core.values import as_text, well_formed
from fleet.errors import Refused
from fleet.history.rows import Query
from fleet.store.connection import Store
from fleet.store.definitions import short_hash
from fleet.store.runs import RunRecord
from fleet.store.summaries import id_label, meta_label
from fleet.views.runs import Filters

OPEN_STATUSES = ("queued", "running", "waiting")
_MOST_PAIRS = 20
_CHOICES = {
    "status": get_args(Status),
    "reason": ("completed", "stopped", "aborted", *get_args(Failure), *get_args(WaitReason)),
}


@dataclass(frozen=True, slots=True)
class Selection:
    run_id: str | None = None
    batch: str | None = None  # as it is stored
    tenant: str | None = None
    status: str | None = None
    reason: str | None = None
    tool: str | None = None
    search: Query | None = None  # the filters that a run's record is not enough for
    only_open: bool = False  # finished runs may be left out, so history need not be asked

    def admits(self, record: RunRecord) -> bool:
        wanted = (self.batch, self.tenant, self.status, self.reason)
        actual = (record.batch, record.tenant, record.status, record.reason)
        return all(want in (None, has) for want, has in zip(wanted, actual, strict=True))

    @property
    def whole_batch(self) -> str | None:
        """The batch that it picks, if it picks nothing narrower, so that one flag can cover it."""
        return self.batch if self == Selection(batch=self.batch) else None

    @property
    def whole_tenant(self) -> str | None:
        return self.tenant if self == Selection(tenant=self.tenant) else None

    @property
    def wants_open(self) -> bool:
        return self.status in (None, *OPEN_STATUSES) and self.reason in (None, *get_args(WaitReason))

    @property
    def wants_finished(self) -> bool:
        return not (self.only_open or self.status in OPEN_STATUSES or self.reason in get_args(WaitReason))


def checked_filters(given: Mapping[str, object]) -> Filters:
    """As HTTP carries them. One that is misspelt or empty must not pass for one that picks everything, or nothing."""
    names = list(Filters.__annotations__)
    for name in given.keys() - names:
        raise Refused(f"There is no filter {name!r}.{did_you_mean(name, names)} Use: {', '.join(names)}.")
    return cast(Filters, {name: _checked(name, wanted) for name, wanted in given.items()})


def _checked(name: str, wanted: object) -> object:
    if name == "tool_errors":
        if not isinstance(wanted, bool):
            raise Refused("The filter tool_errors must be true or false.")
        return wanted
    if name == "meta":
        return _pairs(wanted)
    if name in ("since", "until") and isinstance(wanted, date | timedelta):
        wanted = wanted.isoformat() if isinstance(wanted, date) else f"{wanted.total_seconds():f}s"
    if name == "id" and type(wanted) is int:
        wanted = str(wanted)
    if not (isinstance(wanted, str) and wanted):
        raise Refused(f"The filter {name} must be text that is not empty. Leave it out to pick all.")
    if name in _CHOICES and wanted not in _CHOICES[name]:
        kind = "stop reason" if name == "reason" else name
        raise Refused(f"There is no {kind} {wanted[:80]!r}. Use one of: {', '.join(_CHOICES[name])}.")
    if name in ("tenant", "agent") and not is_name(wanted):
        raise Refused(f"{wanted[:80]!r} is not the name of any {name}.")
    if name == "definition" and (len(wanted) < 8 or wanted.strip(hexdigits)):
        raise Refused(
            "The filter definition takes a definition's hash, or the 8 digits of it that results show."
        )
    return well_formed(wanted)


def _pairs(wanted: object) -> list[str]:
    if isinstance(wanted, Mapping):
        if any(not isinstance(value, str | int | float | None) for value in wanted.values()):
            raise Refused('The filter meta takes single values. Write a nested key with dots, as "order.id".')
        wanted = [f"{key}={as_text(value)}" for key, value in wanted.items()]
    pairs = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not 0 < len(pairs) <= _MOST_PAIRS or not all(isinstance(p, str) and p.find("=") > 0 for p in pairs):
        raise Refused(f"The filter meta takes 1 to {_MOST_PAIRS} of KEY=VALUE, such as order=1234.")
    return [well_formed(str(pair)) for pair in pairs]


def selection_of(store: Store, filters: Filters) -> Selection:
    now_ms = store.about_now_ms()
    labels = [id_label(store, filters["id"])] if "id" in filters else []
    labels += (meta_label(store, pair) for pair in filters.get("meta", ()))
    search = Query(
        target=filters.get("agent"),
        definition=short_hash(filters["definition"].lower()) if "definition" in filters else None,
        since_ms=_moment_ms("since", filters["since"], now_ms) if "since" in filters else None,
        until_ms=_moment_ms("until", filters["until"], now_ms) if "until" in filters else None,
        has_tool_errors=filters.get("tool_errors"),
        labels=tuple(labels),
    )
    if search.since_ms is not None and search.until_ms is not None and search.since_ms >= search.until_ms:
        raise Refused("The filter since must be earlier than until. A length of time counts back from now.")
    return Selection(
        batch=filters.get("batch"),
        tenant=filters.get("tenant"),
        status=filters.get("status"),
        reason=filters.get("reason"),
        tool=filters.get("tool"),
        search=None if search == Query() else search,
    )


def _moment_ms(name: str, text: str, now_ms: int) -> int:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    with suppress(ValueError):
        if text.strip()[-1:].isalpha():  # a bare number could be a year, a timestamp or any unit
            return max(0, now_ms - round(read_seconds(text) * 1000))
    raise Refused(
        f"The filter {name} is {text[:80]!r}. Give how long ago, such as 90m or 7d, "
        "or a time such as 2026-03-01 or 2026-03-01T09:30, which is UTC unless it has an offset."
    )
