"""What tenants have spent, by day, model, agent or definition."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from typing import TypeAlias

from fleet.core.suggestions import did_you_mean
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.service.caller import Caller
from fleet.store import accounts, tenants
from fleet.store.definitions import short_hash
from fleet.views.tenants import SPEND_GROUPS, SPEND_SUMS, Spend

Day: TypeAlias = date | str | None


async def usage(caller: Caller, since: Day, until: Day, tenant: str | None = None) -> list[Spend]:
    """Between two UTC days, both included."""
    return await accounts.ledger(caller.store, **await _scope(caller, since, until, tenant))


async def usage_by(
    caller: Caller, by: str, since: Day, until: Day, tenant: str | None = None
) -> list[dict[str, Json]]:
    """The same spend, summed for each value of the columns that `by` lists with commas."""
    columns = list(dict.fromkeys(name.strip().lower() for name in by.split(",")))
    for name in columns:
        if name not in SPEND_GROUPS:
            hint = did_you_mean(name, SPEND_GROUPS)
            raise Refused(
                f"{caller.option('by')} cannot be {name[:40]!r}.{hint} Use: {', '.join(SPEND_GROUPS)}."
            )
    groups: dict[tuple[str | None, ...], list[Mapping[str, Json]]] = defaultdict(list)
    for target, definition, spend in await accounts.ledger_by_version(
        caller.store, **await _scope(caller, since, until, tenant)
    ):
        row: dict[str, Json] = {
            **spend,
            "agent": target and target.partition(" ")[2],
            "definition": definition and short_hash(definition),
        }
        groups[tuple(row[name] for name in columns)].append(row)
    return [
        dict(zip(columns, key, strict=True)) | {name: _sum(groups[key], name) for name in SPEND_SUMS}
        for key in sorted(groups, key=lambda key: [part or "" for part in key])
    ]


async def _scope(caller: Caller, since: Day, until: Day, tenant: str | None) -> dict[str, str | None]:
    if tenant := caller.own_tenant(tenant):
        await tenants.require_tenant(caller.store, tenant)
    return {"tenant": tenant, "since": _day("since", since), "until": _day("until", until)}


def _sum(rows: list[Mapping[str, Json]], name: str) -> float | None:
    amounts = [row[name] for row in rows]
    return None if None in amounts else round(sum(amounts), 9)


def _day(name: str, given: Day) -> str | None:
    """A month or a year stands for its start."""
    text = str(given or "")[:10]
    try:
        date.fromisoformat(text + "2000-01-01"[len(text) :])
    except ValueError:
        raise Refused(f"{name} is not a day. Write it as YYYY-MM-DD.") from None
    return text or None
