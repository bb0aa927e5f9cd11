"""API keys and the console's sign-ins, and the caller that each stands for. A browser holds a token, never a key."""

from fleet.errors import NotFound
from fleet.service.access import checked_name
from fleet.service.caller import Caller, Fleet
from fleet.service.trail import record
from fleet.store import api_keys, tenants
from fleet.views.keys import KeyRow, Role

SIGN_IN_SECONDS = 12 * 3600


async def caller_with_key(fleet: Fleet, key: str) -> Caller | None:
    return _caller_of(fleet, await api_keys.find(fleet.store, api_keys.hashed(key)))


def _caller_of(fleet: Fleet, holder: KeyRow | None) -> Caller | None:
    return Caller(fleet, holder["name"], holder["tenant"], role=holder["role"]) if holder else None


async def create_key(caller: Caller, name: str, role: Role, tenant: str | None) -> tuple[str, str]:
    """The key, which is never shown again, and its id."""
    caller.require_operator("make keys")
    checked_name("key", name)
    if tenant is not None:
        await tenants.set_tenant(caller.store, checked_name("tenant", tenant), {})
    key = await api_keys.create(caller.store, name, role, tenant)
    key_id = tenants.api_key_id(key)
    await record(caller, "make key", name, f"{key_id}, {role} of {tenant or 'the whole fleet'}")
    return key, key_id


async def list_keys(caller: Caller, name: str | None = None) -> list[KeyRow]:
    caller.require_operator("list keys")
    rows = (row for row in (await api_keys.named(caller.store)).values() if name in (None, row["name"]))
    return sorted(rows, key=lambda row: (row["name"], row["id"]))


async def revoke_key(caller: Caller, name: str | None, key_or_id: str) -> None:
    caller.require_operator("revoke keys")
    for key_hash, row in (await api_keys.named(caller.store)).items():
        if name in (None, row["name"]) and (key_or_id == row["id"] or api_keys.hashed(key_or_id) == key_hash):
            await api_keys.revoke(caller.store, key_hash)
            return await record(caller, "revoke key", row["name"], row["id"])
    raise NotFound(
        f"There is no such key{f' named {name}' if name else ''}. List them with: fleet key --list"
    )


async def create_tenant_key(caller: Caller, tenant: str) -> tuple[str, str]:
    """Like `create_key`, for `fleet tenant key`, whose keys have no name and are their tenant's operators."""
    caller.require_operator("make keys")
    key = await tenants.create_api_key(caller.store, checked_name("tenant", tenant))
    key_id = tenants.api_key_id(key)
    await record(caller, "make key", tenant, f"{key_id}, operator of {tenant}")
    return key, key_id


async def tenant_key_ids(caller: Caller, tenant: str) -> list[str]:
    caller.require_operator("list keys")
    return await tenants.api_key_ids(caller.store, tenant)


async def revoke_tenant_key(caller: Caller, tenant: str, key_or_id: str) -> None:
    caller.require_operator("revoke keys")
    if not await tenants.revoke_api_key(caller.store, tenant, key_or_id):
        raise NotFound(
            f"Tenant {tenant} has no such key. List their ids with: fleet tenant key {tenant} --list"
        )
    await record(caller, "revoke key", tenant)


async def sign_in(fleet: Fleet, key: str) -> str | None:
    """None if the key is not known."""
    key_hash = api_keys.hashed(key)
    holder = await api_keys.find(fleet.store, key_hash)
    return await api_keys.sign_in(fleet.store, key_hash, holder["name"], SIGN_IN_SECONDS) if holder else None


async def sign_in_as_operator(caller: Caller) -> str:
    caller.require_operator("sign anyone in")
    return await api_keys.sign_in(caller.store, None, caller.name, SIGN_IN_SECONDS)


async def caller_signed_in(fleet: Fleet, token: str) -> Caller | None:
    return _caller_of(fleet, await api_keys.signed_in(fleet.store, token))


async def sign_out(fleet: Fleet, token: str) -> None:
    await api_keys.sign_out(fleet.store, token)
