"""Removes for good: finished work, as `keep_runs` would in time, a lost history, or a target that is retired."""

import asyncio

from fleet.core.plans import Target
from fleet.core.suggestions import no_such
from fleet.errors import Conflict, NotFound
from fleet.service import trail
from fleet.service.caller import Caller
from fleet.service.trail import record
from fleet.store import controls, deployments, moving, outbox, past
from fleet.store.chores import tidy
from fleet.views.runs import Purged


async def purge(caller: Caller, older_than_seconds: float) -> Purged:
    """Batches and single runs that ended at least that long ago. Whatever has an open job stays."""
    caller.require_operator("purge anything")
    await record(caller, "purge", detail=f"older than {older_than_seconds:.0f} s")
    store = caller.store
    ended_by_ms = await store.now_ms() - round(older_than_seconds * 1000)
    batches, runs, more = 0, 0, True
    while more:
        done = await tidy(store, "retention", ended_by_ms=ended_by_ms)
        batches, runs, more = batches + done.batches, runs + done.runs, done.more
    while (await tidy(store, "sweeps")).more:
        pass
    if await past.has_history(store):
        while erased := await moving.expire_moved(store, ended_by_ms):
            runs += erased
        while await moving.move_out(store) == moving.CHUNK:
            pass
    if caller.has_project:  # a worker does it too, for a volume that this machine lacks
        workspaces = (await caller.project()).workspaces
        async for items in outbox.items(store, outbox.WORKSPACES):
            for item in items:
                await asyncio.to_thread(workspaces.remove, *item.split("|"))
    return Purged(batches=batches, runs=runs, warnings=await scrub(caller) if batches or runs else [])


async def scrub(caller: Caller) -> list[str]:
    """Take what has been erased out of the stores' files. Returns a warning for each that still has it."""
    warnings = []
    if not await controls.rewrite_files(caller.store):
        warnings.append(
            "Redis would not rewrite its append-only file, which still has that content. Run BGREWRITEAOF."
        )
    if not await past.scrub_files(caller.store):
        warnings.append(
            "The history is busy, so its write-ahead log has that content until the next checkpoint."
        )
    if warnings and caller.tenant:
        return ["The content stays in the fleet's files until they are rewritten. Tell the operator."]
    return warnings


async def give_up_history(caller: Caller) -> int:
    """For a history that is lost: lets the fleet begin a new one. Returns how many jobs' results went with it."""
    caller.require_operator("give up the history")
    await record(caller, "give up history")
    return await moving.give_up(caller.store)


async def retire(caller: Caller, name: str) -> list[Target]:
    """Stop offering the agents, pipelines and sequences of that name. Their runs go on."""
    caller.require_operator("retire anything")
    definitions = caller.fleet.definitions
    catalog = await definitions.catalog()
    targets = [target for target in catalog if target.name == name]
    if not targets:
        raise NotFound(no_such("published agent, pipeline or sequence", name, [t.name for t in catalog]))
    offered = {target for each in await deployments.running(caller.store) if each for target in each.targets}
    if not (targets := [target for target in targets if str(target) not in offered]):
        raise Conflict(f"A running worker's project has {name}. Delete its file and restart the workers.")
    for target in targets:
        await definitions.retire(target)
    await trail.record(caller, "retire", name)
    return targets
