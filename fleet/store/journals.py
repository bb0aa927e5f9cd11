"""Reads runs' journals, and the results that follow from them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from fleet.core import events as e
from fleet.core.jobs import Job, Result
from fleet.core.usage import Usage
from fleet.store import keys
from fleet.store.codec import Unreadable, parse_entry, parse_event
from fleet.store.connection import Store
from fleet.store.definitions import hashes_in, short_hash
from fleet.store.past import LOST, Contents, read_either, read_past_ends
from fleet.store.runs import RunRecord, read_note, read_with_entries


@dataclass(frozen=True, slots=True)
class Snapshot:
    record: RunRecord
    result: Result
    finished: e.Finished | None = None
    job: Job | None = None  # only if it was asked for
    is_readable: bool = True
    stored_bytes: int = 0  # of the entries that it was made from, before any compression


class Outcome(NamedTuple):
    result: Result
    job: Job | None  # only if it was asked for
    stored_bytes: int


async def read_journal(store: Store, run_id: str, start: int = 0, stop: int = -1) -> list[e.Entry]:
    payloads, past = await read_either(store, run_id, ("LRANGE", keys.JOURNAL + run_id, start, stop), 3)
    if past:
        payloads = Contents.unpack(past, store.codec).journal[start : stop + 1 or None]
    return [store.codec.decode_entry(payload) for payload in payloads]


async def read_snapshots(
    store: Store, run_ids: Sequence[str], *, with_jobs: bool = False
) -> list[Snapshot | None]:
    """None for a run that does not exist. One that cannot be read says so in its result, and spoils no other."""
    snapshots: list[Snapshot | None] = []
    for record, payloads in await read_with_entries(store, run_ids, 2 if with_jobs else 1):
        try:
            if record and not payloads:
                raise Unreadable(LOST)
            snapshots.append(await snapshot_of(store, record, *payloads) if record else None)
        except Unreadable as fault:
            assert record
            error = f"Run {record.id} is {record.status}, but cannot be read. {fault}"
            result = Result(record.id, record.id, record.status, record.reason, error=error)
            if record.finished:
                result = replace(result, status="failed", stop_reason="error")
            snapshots.append(Snapshot(record, result, is_readable=False))
    return snapshots


async def read_endings(store: Store, roots: Sequence[str], *, with_jobs: bool) -> list[Outcome | None]:
    """The quick way to a chunk of results, which reads no records. For each None, ask `read_snapshots`."""
    count = 2 if with_jobs else 1
    _, (versions, entries) = await store.call("read_endings", {"roots": roots, "positions": (-1, 0)[:count]})
    moved = {root: int(version) for root, version in zip(roots, versions, strict=True) if version}
    past = await read_past_ends(store, moved, count)
    stored = (entries[at : at + count] for at in range(0, len(entries), count))
    return [_ending(store, *past.get(root, in_redis)) for root, in_redis in zip(roots, stored, strict=True)]


def _ending(store: Store, last: bytes | None, first: bytes | None = None) -> Outcome | None:
    if not last:
        return None
    try:
        last, job, size = _ends(store, last, first)
        finished = parse_event(e.Finished, last)
    except Unreadable:
        return None
    return Outcome(finished.result, job, size) if finished else None


def _ends(store: Store, last: bytes, first: bytes | None) -> tuple[bytes, Job | None, int]:
    """The JSON of a journal's last entry, the job in its first, and the bytes of both."""
    last, first = store.codec.expand(last), first and store.codec.expand(first)
    job = cast(e.Submitted, parse_entry(first).event).job if first else None
    return last, job, len(last) + len(first or b"")


async def snapshot_of(store: Store, record: RunRecord, last: bytes, first: bytes | None = None) -> Snapshot:
    """A finished run's result is its last event. Any other's is put together from what it has so far."""
    last, job, size = _ends(store, last, first)
    entry = parse_entry(last)
    if record.finished and isinstance(entry.event, e.Finished):
        return Snapshot(record, entry.event.result, entry.event, job, stored_bytes=size)
    journal = [entry] if isinstance(entry.event, e.Submitted) else await read_journal(store, record.id)
    note = await read_note(store, record.id) if record.has_note else None
    return Snapshot(record, _so_far(record, journal, note), None, job, stored_bytes=size)


def _so_far(record: RunRecord, journal: Sequence[e.Entry], note: str | None) -> Result:
    submitted, events = cast(e.Submitted, journal[0].event), [entry.event for entry in journal]
    answers = [event for event in events if isinstance(event, e.ToolAnswered)]
    spent = [
        event.usage for event in events if isinstance(event, e.ModelAnswered | e.ModelFailed) and event.usage
    ]
    spent += {event.child: event.result.usage for event in events if isinstance(event, e.ChildEnded)}.values()
    if record.asking_below and not note:
        note = f"It waits for a person's decision or answer in {record.asking_below:,} of the runs below it."
    return Result(
        submitted.job.id,
        record.id,
        record.status,
        record.reason,
        error=note or (pause.note or None if isinstance(pause := events[-1], e.Paused) else None),
        definition=short_hash(hashes_in(journal)[-1]),
        tool_errors=sum(answer.is_error for answer in answers),
        usage=sum(spent, Usage(tool_calls=sum(answer.ran for answer in answers))),
        metadata=submitted.job.metadata,
    )


async def read_questions(store: Store, records: Sequence[RunRecord]) -> list[tuple[RunRecord, e.Asked, int]]:
    """Each run that asks something that can be read, with its question and the time of asking."""
    asking = [record for record in records if record.question is not None]
    payloads = await store.read_all([("LINDEX", keys.JOURNAL + r.id, r.question or 0) for r in asking])
    questions = []
    for record, payload in zip(asking, payloads, strict=True):
        with suppress(Unreadable):
            entry = store.codec.decode_entry(payload) if payload else None
            if entry and isinstance(entry.event, e.Asked):
                questions.append((record, entry.event, entry.at_ms))
    return questions
