"""The console's sign-ins. A browser holds a sign-in's token, and never a key."""

from fleet.service.admin.keys import caller_of
from fleet.service.caller import Caller, Fleet
from fleet.store import api_keys

SIGN_IN_SECONDS = 12 * 3600


async def sign_in(fleet: Fleet, key: str) -> str | None:
    """None if the key is not known."""
    key_hash = api_keys.hashed(key)
    holder = await api_keys.find(fleet.store, key_hash)
    return await api_keys.sign_in(fleet.store, key_hash, holder["name"], SIGN_IN_SECONDS) if holder else None


async def sign_in_as_operator(caller: Caller) -> str:
    caller.require_operator("sign anyone in")
    return await api_keys.sign_in(caller.store, None, caller.name, SIGN_IN_SECONDS)


async def caller_signed_in(fleet: Fleet, token: str) -> Caller | None:
    return caller_of(fleet, await api_keys.signed_in(fleet.store, token))


async def sign_out(fleet: Fleet, token: str) -> None:
    await api_keys.sign_out(fleet.store, token)
