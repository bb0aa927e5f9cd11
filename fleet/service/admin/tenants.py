"""Tenants' settings, API keys and spend."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date

from fleet.core.suggestions import did_you_mean
from fleet.core.units import format_dollars, to_dollars
from fleet.core.values import Json
from fleet.errors import NotFound, Refused
from fleet.service.access import checked_name, require_batch
from fleet.service.caller import Caller
from fleet.service.trail import record
from fleet.store import accounts, tenants
from fleet.store.definitions import short_hash
from fleet.store.tenants import NO_LIMIT as NO_LIMIT
from fleet.store.tenants import api_key_id as api_key_id
from fleet.views.tenants import SPEND_GROUPS, SPEND_SUMS, Spend, TenantRow


async def set_tenant(caller: Caller, name: str, settings: Mapping[str, object]) -> TenantRow:
    """`settings` has fields of TenantPolicy, each a value, NO_LIMIT, or None to leave it."""
    caller.require_operator("change tenants' settings")
    await _read_config(caller)
    if settings.get("anonymize"):
        caller.store.require_sealing(f"{caller.option('anonymize')} masks the tenant's work")
    await tenants.set_tenant(caller.store, checked_name("tenant", name), settings)
    await record(caller, "set tenant", name, _as_text(settings), name)
    return await show_tenant(caller, name)


def _as_text(settings: Mapping[str, object]) -> str:
    given = {field: setting for field, setting in settings.items() if setting is not None}
    if (nanos := given.pop("budget_nanos", None)) is not None:
        given["budget"] = format_dollars(nanos) if isinstance(nanos, int) else nanos
    return " ".join(f"{field}={setting}" for field, setting in given.items())


async def show_tenant(caller: Caller, name: str) -> TenantRow:
    if caller.tenant not in (None, name):
        raise NotFound("This key covers one tenant, and there is no other for it to see.")
    await _read_config(caller)
    return (await tenants.require_tenant(caller.store, name)).to_row()


async def list_tenants(caller: Caller) -> list[TenantRow]:
    await _read_config(caller)
    names = [caller.tenant] if caller.tenant else await tenants.tenant_names(caller.store)
    return [tenant.to_row() for tenant in await tenants.read_tenants(caller.store, names)]


async def _read_config(caller: Caller) -> None:
    """With no workers of its own to do it, a project's config.yaml is read by each command."""
    if caller.starts_worker:
        await caller.project()


async def credit(caller: Caller, name: str, nanos: int) -> float:
    """Returns the dollars written off, which are never more than was spent."""
    caller.require_operator("write spend off")
    await tenants.require_tenant(caller.store, name)
    await record(caller, "credit", name, format_dollars(nanos), name)
    return to_dollars(await tenants.credit_tenant(caller.store, name, nanos))


async def credit_batch(caller: Caller, name: str, tenant: str | None) -> float:
    """Writes off a batch's unconfirmed spend, or one tenant's part of it. Returns the dollars."""
    caller.require_operator("write spend off")
    batch = await require_batch(caller, name)
    if tenant:
        await tenants.require_tenant(caller.store, tenant)
    await record(caller, "credit", batch.name, "its unconfirmed spend", tenant)
    return to_dollars(await tenants.credit_batch(caller.store, batch.name, tenant))


async def create_key(caller: Caller, tenant: str) -> str:
    caller.require_operator("make keys")
    key = await tenants.create_api_key(caller.store, checked_name("tenant", tenant))
    await record(caller, "make key", tenant, f"{api_key_id(key)}, operator of {tenant}")
    return key


async def key_ids(caller: Caller, tenant: str) -> list[str]:
    caller.require_operator("list keys")
    return await tenants.api_key_ids(caller.store, tenant)


async def revoke_key(caller: Caller, tenant: str, key_or_id: str) -> None:
    caller.require_operator("revoke keys")
    if not await tenants.revoke_api_key(caller.store, tenant, key_or_id):
        raise NotFound(
            f"Tenant {tenant} has no such key. List their ids with: fleet tenant key {tenant} --list"
        )
    await record(caller, "revoke key", tenant)


async def usage(
    caller: Caller, since: date | str | None, until: date | str | None, tenant: str | None = None
) -> list[Spend]:
    """Between two UTC days, both included."""
    if tenant := caller.own_tenant(tenant):
        await tenants.require_tenant(caller.store, tenant)
    return await accounts.ledger(
        caller.store, tenant=tenant, since=_day("since", since), until=_day("until", until)
    )


async def usage_by(
    caller: Caller, by: str, since: date | str | None, until: date | str | None, tenant: str | None = None
) -> list[dict[str, Json]]:
    """The same spend, summed for each value of the columns that `by` lists with commas."""
    columns = list(dict.fromkeys(name.strip().lower() for name in by.split(",")))
    for name in columns:
        if name not in SPEND_GROUPS:
            hint = did_you_mean(name, SPEND_GROUPS)
            raise Refused(
                f"{caller.option('by')} cannot be {name[:40]!r}.{hint} Use: {', '.join(SPEND_GROUPS)}."
            )
    if tenant := caller.own_tenant(tenant):
        await tenants.require_tenant(caller.store, tenant)
    groups: dict[tuple[str | None, ...], list[Mapping[str, Json]]] = defaultdict(list)
    for target, definition, spend in await accounts.ledger_by_version(
        caller.store, tenant=tenant, since=_day("since", since), until=_day("until", until)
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


def _sum(rows: list[Mapping[str, Json]], name: str) -> float | None:
    amounts = [row[name] for row in rows]
    return None if None in amounts else round(sum(amounts), 9)


def _day(name: str, given: date | str | None) -> str | None:
    """A month or a year stands for its start."""
    text = str(given or "")[:10]
    try:
        date.fromisoformat(text + "2000-01-01"[len(text) :])
    except ValueError:
        raise Refused(f"{name} is not a day. Write it as YYYY-MM-DD.") from None
    return text or None
