"""For tests of commands: waiting on processes, and machines with and without a sandbox."""

import asyncio
from contextlib import contextmanager

import psutil
import pytest

from fleet.toolkit.protocol import ToolError
from fleet.toolkit.sandbox import sandbox_problem


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not (found := condition()):
            await asyncio.sleep(0.01)
    return found


def descendants_named(name, pid=None):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if process.name() == name:
                found.append(process)
        except psutil.NoSuchProcess:
            continue
    return found


def is_dead(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def confined_or_refused():
    """Around calls that require a sandbox. Where the machine has none, they must be refused instead."""
    if sandbox_problem() is None:
        yield
    else:
        with pytest.raises(ToolError, match="a sandbox is required"):
            yield
