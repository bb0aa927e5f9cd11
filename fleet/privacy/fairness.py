"""Tenants take turns at a worker's masking threads.

Scanning holds the interpreter's lock, so ten large texts in ten threads finish no sooner than one after
another, and meanwhile leave everyone else a tenth of the processor.
"""

import asyncio
from weakref import WeakValueDictionary

LARGE = 32_768  # characters
_SMALL_AT_ONCE = 4  # a detector may wait for a service, so these overlap

_in_use = WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str, bool], asyncio.Semaphore]()


def masking_slot(tenant: str, characters: int) -> asyncio.Semaphore:
    """To be held while that much of the tenant's text is masked."""
    is_large = characters > LARGE
    key = asyncio.get_running_loop(), tenant, is_large
    return _in_use.get(key) or _in_use.setdefault(key, asyncio.Semaphore(1 if is_large else _SMALL_AT_ONCE))
