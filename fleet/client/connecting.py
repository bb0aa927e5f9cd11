"""Opens the store for a producer, with wake-ups published for whatever it makes ready."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fleet.store.connection import Store
from fleet.store.location import Location
from fleet.wakeups import Wakeups


@asynccontextmanager
async def connected(location: Location, *, wakes: bool = True) -> AsyncIterator[Store]:
    """Without `wakes`, workers find new work by their own housekeeping, a quarter of a second later."""
    store = await Store(location.url, location.secret_keys).open()
    publisher = Wakeups(store.address)
    if wakes:
        store.wake = publisher.wake
    try:
        yield store
    finally:
        await store.aclose()
        try:
            await asyncio.to_thread(publisher.close)
        except RuntimeError:  # an unclosed client closes as Python exits, when pools take no more work
            publisher.close()
