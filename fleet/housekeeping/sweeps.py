"""Carries on with whatever was too large for one call: cancelling or erasing a batch or a tree."""

from fleet.store import leases
from fleet.store.connection import Store


async def advance(store: Store) -> float:
    return 0.001 if (await leases.tidy(store, "sweeps"))["more"] else 0.25
