"""Replaces wake-ups that were lost: a worker with a free slot and ready work asks for one."""

from fleet.engine.engine import Engine
from fleet.store import keys, leases


async def wake_idle_slots(engine: Engine) -> float:
    if engine.busy < engine.slots and not engine.draining:
        queues = [*engine.queues, keys.CANCELLED_QUEUE]
        ready = await leases.ready_queues(engine.store, queues, with_suspects=engine.takes_suspect)
        engine.store.wake({queue if queue in engine.queues else engine.queues[0]: 1 for queue in ready})
    return 0.25
