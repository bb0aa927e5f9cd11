"""Reads runs' records and the lists of runs. It knows no event, so `fleet status` need not load them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import orjson

from fleet.core.lineage import child_id, root_id
from fleet.core.status import Status
from fleet.store import keys
from fleet.store.codec import Unreadable
from fleet.store.connection import Store
from fleet.store.past import read_either, read_past

CHUNK = 250


class Dated(NamedTuple):
    """A member of an index."""

    at_ms: int
    name: str


@dataclass(frozen=True, slots=True)
class RunRecord:
    """What Redis knows of a run without reading a payload."""

    id: str
    status: Status
    reason: str | None
    tenant: str
    batch: str | None
    created_ms: int | None  # a marker has neither time, but a snapshot's record always has
    changed_ms: int | None
    lane: str  # the one that it is in if it is ready
    session: str | None
    question: int | None
    asking_below: int  # its descendants that wait for a person
    claimed: bool
    timed: bool  # a timer will wake it
    forgotten: bool
    acted: bool  # it began a step that may have had an effect
    has_note: bool
    latest_revision: int  # known only to the first
    edition: int  # the latest submission of its batch that had its row
    moved: int | None  # its tree's version, if that is in history
    is_copied: bool  # history may have an earlier state of it
    controlled: str | None  # the latest control that picked it, and who made that, as CONTROL|NAME

    @classmethod
    def from_fields(cls, run_id: str, fields: Mapping[str, str]) -> "RunRecord":
        created, changed = fields.get("created"), fields.get("since") or fields.get("created")
        return cls(
            id=run_id,
            status=cast(Status, fields["status"]),
            reason=fields.get("reason"),
            tenant=fields["tenant"],
            batch=fields.get("batch"),
            created_ms=int(created) if created else None,
            changed_ms=int(changed) if changed else None,
            lane="|".join(fields.get(name, "") for name in ("batch", "tenant", "queue", "need")),
            session=fields.get("session"),
            question=int(fields["question"]) if "question" in fields else None,
            asking_below=int(fields.get("asking_below", 0)),
            claimed="claimed" in fields,
            timed="timed" in fields,
            forgotten="forgotten" in fields,
            acted="acted" in fields,
            has_note="noted" in fields,
            latest_revision=int(fields.get("revised", 1)),
            edition=int(fields.get("edition", 0)),
            moved=int(fields["moved"]) if "moved" in fields else None,
            is_copied="copied" in fields,
            controlled=fields.get("controlled"),
        )

    @property
    def finished(self) -> bool:
        return self.status in ("succeeded", "failed", "cancelled")

    @property
    def at_ms(self) -> int | None:
        """When it ended, or while it has not, when it was submitted."""
        return self.changed_ms if self.finished else self.created_ms


async def read_records(store: Store, run_ids: Sequence[str]) -> list[RunRecord]:
    """Of those that exist. For roots, Redis is enough."""
    return [record for record, _ in await read_with_entries(store, run_ids, 0) if record]


async def read_with_entries(
    store: Store, run_ids: Sequence[str], count: Literal[0, 1, 2]
) -> list[tuple[RunRecord | None, Sequence[bytes]]]:
    """Each run's record, with that many of its last entry and its first, unless history has lost them."""
    found = []
    for start in range(0, len(run_ids), CHUNK):
        found += await _read_chunk(store, run_ids[start : start + CHUNK], count)
    return found


async def _read_chunk(
    store: Store, run_ids: Sequence[str], count: Literal[0, 1, 2]
) -> list[tuple[RunRecord | None, Sequence[bytes]]]:
    missed: dict[str, int] = {}
    while True:  # a tree can be brought back between the two reads, so one that is missed is looked for again
        answer, (entries,) = await store.call("read_runs", {"runs": run_ids, "positions": (-1, 0)[:count]})
        moved = {
            run_id: int(fields["moved"])
            for run_id, fields in zip(run_ids, answer["runs"], strict=True)
            if fields and "moved" in fields and (count or "status" not in fields)
        }
        past = await read_past(store, moved, count)
        before, missed = missed, {run_id: version for run_id, version in moved.items() if run_id not in past}
        if missed in ({}, before):
            break
    found: list[tuple[RunRecord | None, Sequence[bytes]]] = []
    for index, (run_id, fields) in enumerate(zip(run_ids, answer["runs"], strict=True)):
        payloads = () if run_id in missed else entries[count * index : count * (index + 1)]
        if run := past.get(run_id):
            fields, payloads = orjson.loads(run.record) | fields, (run.last, run.first)[:count]
        found.append(
            (RunRecord.from_fields(run_id, fields) if fields and "status" in fields else None, payloads)
        )
    return found


async def read_note(store: Store, run_id: str) -> str | None:
    """Why the run waits, if it still does and has said."""
    note: bytes | None = await store.do("HGET", keys.NOTES, run_id)
    with suppress(Unreadable):  # a worker with another key wrote it
        return str(orjson.loads(store.codec.unwrap(note))) if note else None
    return None


async def chunks_of_list(store: Store, key: str, start: int = 0) -> AsyncIterator[list[str]]:
    while chunk := await store.do("LRANGE", key, start, start + CHUNK - 1):
        yield [item.decode() for item in chunk]
        start += len(chunk)


async def newest_first(store: Store, key: str, after: Dated | None = None) -> AsyncIterator[list[Dated]]:
    """The members of a set that is sorted by time. Members that come or go meanwhile displace no others."""
    ties = 0  # members with the time of `after` that have been passed already
    while True:
        latest = after.at_ms if after else "+inf"
        found = await store.do("ZREVRANGEBYSCORE", key, latest, "-inf", "WITHSCORES", "LIMIT", ties, CHUNK)
        if not found:
            return
        members = [
            Dated(int(at_ms), name.decode()) for name, at_ms in zip(found[::2], found[1::2], strict=True)
        ]
        if unseen := [member for member in members if after is None or member < after]:
            yield unseen
            after, ties = unseen[-1], 0
        else:
            ties += len(members)


async def children_of(store: Store, run_id: str) -> AsyncIterator[list[str]]:
    count, past = await read_either(store, run_id, ("LLEN", keys.CHILDREN + run_id), 0)
    numbers = range(1, (past.children if past else count) + 1)
    for start in range(0, len(numbers), CHUNK):
        yield [child_id(run_id, number) for number in numbers[start : start + CHUNK]]


async def count_questions(store: Store) -> int:
    return int(await store.do("ZCARD", keys.QUESTIONS))


async def longest_asking(store: Store) -> AsyncIterator[list[str]]:
    """The runs with questions, the oldest first. One may be missed if an earlier one is decided meanwhile."""
    start = 0
    while chunk := await store.do("ZRANGE", keys.QUESTIONS, start, start + CHUNK - 1):
        yield [run_id.decode() for run_id in chunk]
        start += len(chunk)


async def runs_with_questions(store: Store) -> list[Dated]:
    """Newest first, and all at once, since acting on a run takes it out of the index."""
    return [run async for chunk in newest_first(store, keys.QUESTIONS) for run in chunk]


async def leased_runs(store: Store) -> list[str]:
    return [run_id.decode() for run_id in await store.do("HVALS", keys.LEASED)]


async def were_restored(store: Store, records: Sequence[RunRecord]) -> set[str]:
    """Those whose jobs were submitted before the fleet was last restored from a backup."""
    if not (restored_ms := await store.do("HGET", keys.META, "restored_ms")):
        return set()
    times = await store.read_all([("HGET", keys.RUN + root_id(record.id), "created") for record in records])
    return {r.id for r, at_ms in zip(records, times, strict=True) if at_ms and int(at_ms) <= int(restored_ms)}
