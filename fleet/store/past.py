"""The store's link to history: opening it, and reading a run that may have moved there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import orjson

from fleet.core.lineage import parent_id, root_id
from fleet.history.rows import HistoryAway, PastRun, WrongHistory
from fleet.store import keys
from fleet.store.codec import Codec, Unreadable
from fleet.store.connection import Command, Store

if TYPE_CHECKING:
    from fleet.history.database import Database
    from fleet.history.queries import Parts

LOST = "The history no longer has it, as happens when its database is restored without its Redis."

_UNSEALED = Codec()
_SMALL_RESULT_BYTES = 2048  # compressing one would save little, and slow every export


@dataclass(frozen=True, slots=True)
class Contents:
    """All that a run keeps beside its record. The payloads are as the codec reads them."""

    journal: Sequence[bytes]
    vault: Sequence[bytes]
    memos: Mapping[str, bytes]
    account: Mapping[str, str]

    def pack(self, codec: Codec) -> tuple[bytes, bytes, bytes]:
        """As a PastRun's `last`, `first` and `rest`. The rest is lines of JSON: a header, then payloads.

        It repeats the job's input and its result, so it is compressed against those.
        """
        header = {"entries": len(self.journal), "memos": list(self.memos), "account": self.account}
        others = map(codec.unwrap, (*self.memos.values(), *self.vault, *self.journal[1:-1]))
        rest = b"\n".join((orjson.dumps(header), *others))
        last, first = codec.unwrap(self.journal[-1]), codec.unwrap(self.journal[0])
        result = codec.compress(last) if len(last) > _SMALL_RESULT_BYTES else codec.wrap(last)
        return result, codec.compress(first), codec.compress(rest, first + last)

    @classmethod
    def unpack(cls, run: PastRun, codec: Codec, into: Codec = _UNSEALED) -> "Contents":
        first, last = codec.expand(run.first), codec.expand(run.last)
        line, *lines = codec.expand(run.rest, first + last).split(b"\n")
        header, others = orjson.loads(line), list(map(into.wrap, lines))
        memos, middle = len(header["memos"]), len(others) - max(0, header["entries"] - 2)
        return cls(
            [into.wrap(first), *others[middle:], into.wrap(last)][: header["entries"]],
            others[memos:middle],
            dict(zip(header["memos"], others, strict=False)),
            header["account"],
        )


async def has_history(store: Store) -> bool:
    """Whether any run can have moved. Until then, nobody has to load or reach the database."""
    return store.history is not None or bool(await store.do("HEXISTS", keys.META, "history_id"))


async def open_history(store: Store) -> "Database":
    """A fleet has one history for good. With two, each would seem to have lost the other's runs."""
    if store.history is None:
        if store.history_url is None:
            problem = "This fleet keeps its finished runs in a history, and FLEET_HISTORY_URL is not set."
            raise HistoryAway(problem, "Set it as the workers have it.")
        from fleet.history.database import Database

        database = Database(store.history_url)
        try:
            await _require_match(store, database)
            store.history = store.history or database
        finally:
            if store.history is not database:
                database.close()
    return store.history


async def _require_match(store: Store, database: "Database") -> None:
    from fleet.history.database import identify

    own = store.digest("history", b"").hex()
    history_id, fleet = await database.run(identify, own)
    if fleet != own:
        raise HistoryAway(
            f"The history at {database.shown} belongs to another fleet, or to this one before its Redis was emptied.",
            "Give FLEET_HISTORY_URL an empty database, or bring both back with: fleet restore",
        )
    known, _ = await store.call("move", {"step": "adopt", "id": history_id})
    if known["id"] != history_id:
        raise WrongHistory(
            f"The database at {database.shown} is not the one that this fleet's finished runs were moved to.",
            "Correct FLEET_HISTORY_URL. If that one is lost, use fleet restore, or fleet purge --lost-history.",
        )


async def check_history(store: Store) -> str:
    """Where it is, if it answers. Asking does not make it the fleet's, which only a worker's use does."""
    from fleet.history.database import Database, ping

    is_adopted = await has_history(store) or store.history_url is None
    database = await open_history(store) if is_adopted else Database(store.history_url or "")
    try:
        await database.run(ping)
    finally:
        if not is_adopted:
            database.close()
    return database.shown


async def read_past(store: Store, versions: Mapping[str, int], parts: "Parts") -> dict[str, PastRun]:
    """Those of the runs that history has, in the version that their trees' markers name or a later one."""
    if not versions:
        return {}
    from fleet.history import queries

    found = await (await open_history(store)).run(queries.read, list(versions), parts)
    return {run_id: run for run_id, run in found.items() if run.version >= versions[run_id]}


async def read_past_ends(store: Store, versions: Mapping[str, int], count: int) -> dict[str, Sequence[bytes]]:
    """Like `read_past`, with nothing but each journal's last entry, and with a count of 2 its first."""
    if not versions:
        return {}
    from fleet.history import queries

    return await (await open_history(store)).run(queries.read_ends, versions, count)


async def read_either(
    store: Store, run_id: str, command: Command, parts: "Parts"
) -> tuple[Any, PastRun | None]:
    """Redis's reply to a command about the run, and if its tree has moved, the run as history has it."""
    missed = None
    while True:
        reply, version = await store.read_all([command, ("HGET", keys.RUN + root_id(run_id), "moved")])
        if version is None:
            return reply, None
        if run := (await read_past(store, {run_id: int(version)}, parts)).get(run_id):
            return reply, run
        if version != missed:  # it may have been brought back meanwhile
            missed = version
        elif parent_id(run_id):
            return reply, None
        else:
            raise Unreadable(LOST)


async def scrub_files(store: Store) -> bool:
    """False if what history has deleted may still be in its files."""
    if not await has_history(store):
        return True
    from fleet.history.database import scrub

    try:
        return await (await open_history(store)).run_long(scrub)
    except HistoryAway:
        return False


async def latest_fault(store: Store) -> str | None:
    """Why the workers cannot move finished trees, as the last of them to try found it."""
    fault: bytes | None = await store.do("HGET", keys.META, "history_fault")
    return fault.decode() if fault else None
