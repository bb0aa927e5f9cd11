"""Finishes a change of secret key, so that the old one can go."""

from fleet.errors import Conflict, Refused
from fleet.service.caller import Caller
from fleet.service.controls.purging import scrub
from fleet.store import resealing
from fleet.store.workers import live_workers
from fleet.views.recovery import Rekeyed

_MOST_PASSES = 5
_RESTART = "Restart every worker, server and producer with FLEET_SECRET_KEY=NEW,OLD, then run this again."


async def rekey(caller: Caller) -> Rekeyed:
    caller.require_operator("change the fleet's key")
    store = caller.store
    if not caller.fleet.settings.secret_keys:
        is_embedded = caller.fleet.is_embedded
        old = "The old one is read from .fleet/key." if is_embedded else "Add the old one after a comma."
        raise Refused("FLEET_SECRET_KEY is not set.", f"Set it to the new key. {old}")
    key_id = store.codec.key_ids[0]
    if behind := [worker for worker in await live_workers(store) if worker.get("key_id") != key_id]:
        raise Conflict(f"{len(behind):,} worker(s) do not seal with this process's first key.", _RESTART)
    await store.adopt_key()
    resealed = 0
    for _ in range(_MOST_PASSES):
        met = await resealing.reseal(store)
        if not met.stale:
            await resealing.forget_old_keys(store, but=list(met.unreadable))
            warnings = await scrub(caller)  # even if nothing was stale, for an earlier one that was cut short
            return Rekeyed(key_id=key_id, resealed=resealed, unreadable=met.unreadable, warnings=warnings)
        resealed += met.stale
    raise Conflict("Some process still seals with an old key, which must stay for now.", _RESTART)
