"""Every statement about runs. Each function is one transaction, for `Database.run`.

Any number of workers write at once, and one that has stalled may write late. So a tree's rows carry the
version of the copy that they were made from, and no statement replaces or deletes a later version.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias

import sqlalchemy as sa
from sqlalchemy import Connection

from fleet.history.database import insert
from fleet.history.rows import PastRun, Query, Summary
from fleet.history.tables import HAS_TOOL_ERRORS, IS_ROOT, IS_SINGLE, labels, runs

Parts: TypeAlias = Literal[0, 1, 2, 3]  # how many of `last`, `first` and `rest`
Dated: TypeAlias = tuple[int, str]  # a time and a run's id

_COMMON = ("succeeded", "completed")  # an index on these would pick nearly every run
_IS_ASKED_FOR = runs.c.id.in_(sa.bindparam("ids", expanding=True))
_READS = [
    sa.select(*(runs.c[name] for name in PastRun._fields[: 4 + parts])).where(_IS_ASKED_FOR)
    for parts in range(4)
]


def write_if_later(
    connection: Connection, trees: Mapping[str, Sequence[tuple[PastRun, Summary]]]
) -> set[str]:
    """Each tree has its root first. Returns the roots that history now has in this version."""
    adding = insert(connection, runs)
    replacing = adding.on_conflict_do_update(
        index_elements=["id"], set_=dict(adding.excluded), where=adding.excluded.version > runs.c.version
    )
    roots = [
        _row(*trees[root][0], None) for root in sorted(trees)
    ]  # in one order, so writers cannot deadlock
    written = set(connection.scalars(replacing.returning(runs.c.id), roots))
    _delete_under(connection, written)
    if descendants := [_row(*run, root) for root in written for run in trees[root][1:]]:
        connection.execute(sa.insert(runs), descendants)
    summaries = {root: trees[root][0][1] for root in written}
    if found_by := [
        {"digest": digest, "at_ms": summary.at_ms, "run": root}
        for root, summary in summaries.items()
        for digest in summary.labels
    ]:
        connection.execute(sa.insert(labels), found_by)
    return written


def _row(run: PastRun, summary: Summary, root: str | None) -> dict[str, object]:
    row = {**run._asdict(), **summary._asdict(), "root": root}
    del row["labels"]
    return row


def delete_if_earlier(connection: Connection, roots: Collection[str], version: int) -> None:
    deleting = sa.delete(runs).where(runs.c.id.in_(roots), runs.c.version < version)
    _delete_under(connection, set(connection.scalars(deleting.returning(runs.c.id))))


def _delete_under(connection: Connection, roots: Collection[str]) -> None:
    connection.execute(sa.delete(runs).where(runs.c.root.in_(roots)))
    connection.execute(sa.delete(labels).where(labels.c.run.in_(roots)))


def read(connection: Connection, run_ids: Sequence[str], parts: Parts) -> dict[str, PastRun]:
    return {row[0]: PastRun(*row) for row in connection.execute(_READS[parts], {"ids": run_ids}).all()}


def read_ends(connection: Connection, versions: Mapping[str, int], count: int) -> dict[str, Sequence[bytes]]:
    """`last`, and with a count of 2 `first`, of the runs that history has in these versions or later ones."""
    found = sa.select(runs.c.id, runs.c.version, *(runs.c.last, runs.c.first)[:count]).where(_IS_ASKED_FOR)
    rows = connection.execute(found, {"ids": list(versions)}).all()
    return {run_id: ends for run_id, version, *ends in rows if version >= versions[run_id]}


def search(connection: Connection, query: Query, before: Dated | None, most: int) -> list[Dated]:
    """Roots, the latest ended first.

    Each index gives its runs in that order, so a search walks one and stops when it has enough. The one
    likely to be shortest is chosen here, since a planner cannot know that few runs fail.
    """
    at_ms, run_id = (labels.c.at_ms, labels.c.run) if query.labels else (runs.c.at_ms, runs.c.id)
    found = sa.select(at_ms, run_id).where(IS_ROOT)
    if query.labels:
        found = found.join_from(labels, runs, runs.c.id == run_id).where(labels.c.digest == query.labels[0])
    for digest in query.labels[1:]:
        other = labels.alias()
        found = found.where(
            sa.exists().where(other.c.digest == digest, other.c.at_ms == at_ms, other.c.run == run_id)
        )
    if query.has_tool_errors is not None:
        found = found.where(HAS_TOOL_ERRORS if query.has_tool_errors else ~HAS_TOOL_ERRORS)
    has_index = bool(query.labels or query.has_tool_errors)
    for field, name in query.names.items():
        walks = not has_index and name not in _COMMON
        found = found.where((runs.c[field] if walks else runs.c[field] + "") == name)  # `+` hides the index
        has_index |= walks
    if query.since_ms is not None:
        found = found.where(at_ms >= query.since_ms)
    if query.until_ms is not None:
        found = found.where(at_ms < query.until_ms)
    return _latest(connection, found, before, most)


def single_runs(connection: Connection, query: Query, before: Dated | None, most: int) -> list[Dated]:
    """The roots that belong to no batch, the latest submitted first."""
    found = sa.select(runs.c.created_ms, runs.c.id).where(IS_SINGLE)
    alike = (runs.c[field] + "" == name for field, name in query.names.items())
    return _latest(connection, found.where(*alike), before, most)


def _latest(
    connection: Connection, found: sa.Select[int, str], before: Dated | None, most: int
) -> list[Dated]:
    at_ms, run_id = found.selected_columns
    if before:
        found = found.where(at_ms <= before[0], (at_ms < before[0]) | (run_id < before[1]))
    return list(connection.execute(found.order_by(at_ms.desc(), run_id.desc()).limit(most)))


def single_runs_ended_by(connection: Connection, at_ms: int, most: int) -> dict[str, int]:
    """Each one's version, by its id.

    It walks the single runs that had begun by then. The index of ends also has batches' rows, which can be older.
    """
    has_ended = (runs.c.created_ms <= at_ms) & (runs.c.at_ms + 0 <= at_ms)  # `+` hides the index
    found = sa.select(runs.c.id, runs.c.version).where(IS_SINGLE, has_ended)
    return dict(connection.execute(found.order_by(runs.c.created_ms).limit(most)).all())


def has_runs(connection: Connection) -> bool:
    return connection.execute(sa.select(runs.c.id).limit(1)).first() is not None


def sealed_otherwise(connection: Connection, prefix: bytes, after: str, most: int) -> list[PastRun]:
    """The next runs, by id, whose payloads do not begin so."""
    begins = sa.func.substr(runs.c.rest, 1, len(prefix), type_=sa.LargeBinary)
    found = sa.select(*(runs.c[name] for name in PastRun._fields)).where(runs.c.id > after, begins != prefix)
    return [PastRun(*row) for row in connection.execute(found.order_by(runs.c.id).limit(most))]


def replace_payloads(connection: Connection, changed: Sequence[PastRun]) -> None:
    """Of the runs that history still has in the same version."""
    is_same = (runs.c.id == sa.bindparam("run")) & (runs.c.version == sa.bindparam("same"))
    if rows := [
        {"run": run.id, "same": run.version, "last": run.last, "first": run.first, "rest": run.rest}
        for run in changed
    ]:
        connection.execute(sa.update(runs).where(is_same), rows)
