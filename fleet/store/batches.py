"""Reads batches. A batch's counts are kept as its runs move, so they take the same time at any size."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from fleet.store import keys
from fleet.store.accounts import Balance
from fleet.store.connection import Store, text_fields
from fleet.store.runs import chunks_of_index, chunks_of_list


@dataclass(frozen=True, slots=True)
class BatchRecord:
    name: str
    total: int  # rows in its file, as last submitted
    rows: Mapping[tuple[str, str], int]  # by status and reason
    open: int  # unfinished jobs, those that the file no longer has included
    busy: int  # runs that a worker holds or a timer will wake, children included
    questions: int  # calls that wait for a person
    backing_off: str | None  # the run that last began to, whose note says why
    fingerprints: Mapping[str, str]  # by target
    salt: str | None
    balance: Balance
    paused: str | None
    submitting: bool
    expired: bool
    created_ms: int

    def count(self, *statuses: str) -> int:
        return sum(count for (status, _), count in self.rows.items() if status in statuses)


async def read_batch(store: Store, name: str) -> BatchRecord | None:
    stored = await store.read_all(
        [("HGETALL", keys.BATCH + name), ("HGETALL", f"{keys.ACCOUNT}batch:{name}")]
    )
    fields, account = map(text_fields, stored)
    if not fields:
        return None
    rows = ((field.split(":"), count) for field, count in fields.items() if field.startswith("rows:"))
    return BatchRecord(
        name=name,
        total=int(fields.get("total", 0)),
        rows={(status, reason): int(count) for (_, status, reason), count in rows},
        open=int(fields.get("open", 0)),
        busy=int(fields.get("busy", 0)),
        questions=int(fields.get("questions", 0)),
        backing_off=fields.get("backing_off"),
        fingerprints={field[5:]: text for field, text in fields.items() if field.startswith("runs:")},
        salt=fields.get("salt"),
        balance=Balance.from_fields(account),
        paused=fields.get("paused"),
        submitting="submitting" in fields,
        expired="expired" in fields,
        created_ms=int(fields.get("created", 0)),
    )


def batch_names(store: Store) -> AsyncIterator[list[str]]:
    """The latest submitted first."""
    return chunks_of_index(store, keys.BATCHES)


async def batch_rows(store: Store, name: str) -> AsyncIterator[list[tuple[str, int | None]]]:
    """The runs in the file's order, each with its row's number if that is its id."""
    number = 0
    async for chunk in chunks_of_list(store, keys.BATCH_ROWS + name):
        yield [(row.lstrip("#"), n if row[0] == "#" else None) for n, row in enumerate(chunk, number + 1)]
        number += len(chunk)


def batch_runs(store: Store, name: str) -> AsyncIterator[list[str]]:
    """Every root that the batch has had, those that its file no longer has included."""
    return chunks_of_list(store, keys.BATCH_RUNS + name)
