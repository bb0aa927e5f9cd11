"""Copies of Fleet with one guard taken out. A suite that passed them would prove nothing."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import fleet


class Mutant(NamedTuple):
    breaks: str  # the promise under which the judge must find it out
    edits: list[tuple[str, str, str]]  # a file, its text, and what replaces that


MUTANTS = {
    # The lease is checked by the worker's own clock, before a step and during it, and by Redis at each commit.
    "lease-check": Mutant(
        "committed steps",
        [
            ("engine/lease.py", "if monotonic() >= self.valid_until:", "if False:"),
            ("engine/lease.py", "if lease.valid_until <= monotonic():", "if False:"),
            (
                "store/lua/scripts/commit_if_leased.lua",
                "if not lease.is_held(run, request.token)",
                "if false",
            ),
        ],
    ),
    # A call is still refused once the budget is spent, but calls in flight set nothing aside.
    "hold": Mutant(
        "budget", [("store/lua/holds.lua", "if spent + held + needed > limit", "if spent + needed > limit")]
    ),
    # Redis drops a tree that has been written to history, although it may have changed since it was read.
    "drop-check": Mutant(
        "ends once",
        [
            (
                "store/lua/scripts/move.lua",
                "if history.is_unchanged(root, request.version) then\n      history.drop",
                "if root then\n      history.drop",
            )
        ],
    ),
    # A provider batch whose creation was not confirmed is made again, with no search for it.
    "batch-search": Mutant(
        "committed steps",
        [("housekeeping/provider_batches.py", "await self._search()", 'await tending.record(state="done")')],
    ),
}


def mutate(name, folder):
    """Makes the copy, and returns the environment in which a worker runs it."""
    copy = folder.resolve() / "fleet"
    shutil.copytree(
        Path(fleet.__file__).parent, copy
    )  # with its bytecode, or every worker would compile it all
    for file, guard, replacement in MUTANTS[name].edits:
        source = (copy / file).read_text()
        if source.count(guard) != 1:
            raise LookupError(f"fleet/{file} no longer has {guard!r} exactly once. Update the mutant {name}.")
        (copy / file).write_text(source.replace(guard, replacement))
    env = {"PYTHONPATH": str(copy.parent)}
    found = subprocess.check_output(
        [sys.executable, "-Pc", "import fleet; print(*fleet.__path__)"], env=env, text=True
    )
    if found.strip() != str(copy):
        raise LookupError(f"A worker would import {found.strip()}, and not the mutant in {copy}.")
    return env
