"""Tenants' settings, and writing their spend off."""

from collections.abc import Mapping

from fleet.core.units import format_dollars, to_dollars
from fleet.errors import NotFound
from fleet.service.access import checked_name, require_batch
from fleet.service.caller import Caller
from fleet.service.trail import record
from fleet.store import tenants
from fleet.store.tenants import NO_LIMIT as NO_LIMIT
from fleet.views.tenants import TenantRow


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
