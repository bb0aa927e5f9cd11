"""Compares two batches row by row, or two runs. It only reads, and calls no model."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil
from statistics import median
from typing import Annotated, NamedTuple, TypeAlias

from pydantic import Field

from fleet.core.differences import Difference, differences
from fleet.core.jobs import Job
from fleet.core.plans import Agent
from fleet.core.scoring import comparable, fingerprint, right_answers, sign_test, wilson_interval
from fleet.core.suggestions import no_such, quoted
from fleet.core.templates import MISSING, lookup, placeholders
from fleet.core.usage import Usage
from fleet.core.validation import checked
from fleet.core.values import Json, to_json
from fleet.errors import Conflict, NotFound, Refused
from fleet.jobs.field_names import field_name
from fleet.service.access import find_batch, find_run, require_batch
from fleet.service.caller import Caller
from fleet.service.used_definitions import Used, definition_of
from fleet.store.batches import batch_rows
from fleet.store.journals import Snapshot, read_journal, read_snapshots
from fleet.store.runs import CHUNK
from fleet.views.comparison import DIFFERING_ROWS, Accuracy, Answer, Comparison, DifferingRow, Side
from fleet.views.wording import counted

RowLimit: TypeAlias = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]

_TIMED_ROWS = 50  # whose journals are read
_MOST_NAMES = 1000  # of columns and of fields, which a refusal chooses among


class _Row(NamedTuple):
    """All that is kept of a finished row, whatever the size of its input and output."""

    run_id: str
    answer: bytes | None  # the fingerprint of the part that is compared, if it succeeded
    reason: str | None
    usage: Usage
    gold: Json
    submitted_ms: int
    input_hash: int  # of the input less its gold


@dataclass
class _Side:
    name: str
    total: int = 0
    has_ids: bool = False  # else its rows have only their numbers
    rows: dict[str, _Row] = field(default_factory=dict)  # by id
    examples: dict[str | None, Snapshot] = field(default_factory=dict)  # by definition
    columns: dict[str, None] = field(default_factory=dict)
    input_columns: frozenset[str] = frozenset()  # of its first row, less the gold
    output_fields: set[str] = field(default_factory=set)
    has_field: bool = False  # some output has the one that is compared
    gold_in_input: str | None = None  # as the column is spelt there
    has_input_column: bool = False  # so that {{input}} is that column, and not the whole row


async def compare(
    caller: Caller,
    a: str,
    b: str,
    *,
    expect: str | None = None,
    field: str | None = None,
    limit: int = DIFFERING_ROWS,
) -> Comparison:
    """`expect` names the gold column, `field` the part of the output to compare, and `limit` the rows to list."""
    limit = checked(RowLimit, limit, "limit")
    are_runs = [await _is_run(caller, name) for name in (a, b)]
    if are_runs[0] != are_runs[1]:
        raise Refused(f"One of {a} and {b} is a run and the other a batch. Give two of a kind.")
    sides = await _matched_sides(caller, (a, b), expect, field, are_runs=are_runs[0])
    ids = [row_id for row_id in sides[0].rows if row_id in sides[1].rows]
    if not ids:
        raise Refused(f"{a} and {b} have no finished row with the same id. Run both on the same rows first.")
    gold = _gold_values(sides, ids, expect)
    if field is None and (meant := _field_meant(caller, sides, expect, gold)) is not None:
        del sides, ids, gold  # the rows are read again for that field
        return await compare(caller, a, b, expect=expect, field=meant, limit=limit)
    left, right = sides
    if field is not None and not (left.has_field or right.has_field):
        names = left.output_fields | right.output_fields
        raise Refused(no_such("output field", field[:200], names, "Leave it out to compare whole outputs."))
    agreed = sum(left.rows[i].answer == right.rows[i].answer is not None for i in ids)
    differing = [i for i in ids if left.rows[i].answer != right.rows[i].answer]
    accepted = {row_id: right_answers(value) for row_id, value in gold.items()}
    correct = [{i for i, answers in accepted.items() if side.rows[i].answer in answers} for side in sides]
    groups = _sample_groups(left, gold)
    margins = [sum((i in correct[0]) - (i in correct[1]) for i in group) for group in groups]
    used = [
        [u for row in side.examples.values() if (u := await definition_of(caller, row))] for side in sides
    ]
    accuracy = [_accuracy(len(each), len(gold), len(groups)) if gold else None for each in correct]
    shown = differing[:limit]
    answers = [await _answers(caller, [side.rows[i].run_id for i in shown], field) for side in sides]
    listed: list[DifferingRow] = [
        {"id": i or a, "expected": gold.get(i), "a": of_a, "b": of_b}
        for i, of_a, of_b in zip(shown, *answers, strict=True)
    ]
    return {
        "a": await _summary(caller, left, ids, accuracy[0]),
        "b": await _summary(caller, right, ids, accuracy[1]),
        "field": field,
        "rows": len(ids),
        "agreed": agreed,
        "agreement": agreed / len(ids),
        "p_value": sign_test(sum(m > 0 for m in margins), sum(m < 0 for m in margins)) if gold else None,
        "differing": len(differing),
        "differing_rows": listed,
        "definition_changes": _changes(caller, *used),
        "warnings": list(_warnings(sides, ids, used, all_wrong=bool(gold) and not any(correct))),
    }


async def _is_run(caller: Caller, name: str) -> bool:
    if await find_run(caller, name):
        return True
    if await find_batch(caller, name):
        return False
    listing = ", or ".join(map(caller.operation, ("runs", "batches")))
    raise NotFound(f"There is no run or batch {name[:200]!r}. List them with: {listing}")


async def _run_ids(caller: Caller, name: str, is_run: bool) -> AsyncIterator[dict[str, str | None]]:
    """Each with the id by which it is matched, where that is not its job's."""
    if is_run:
        yield {name: ""}
        return
    async for rows in batch_rows(caller.store, (await require_batch(caller, name)).name):
        yield {run_id: None if number is None else str(number) for run_id, number in rows}


async def _matched_sides(
    caller: Caller, names: Sequence[str], expect: str | None, field: str | None, *, are_runs: bool
) -> list[_Side]:
    """Both sides, with the same row under the same id. A frame may have been sorted or filtered in between."""
    left, right = sides = [await _read(caller, name, expect, field, is_run=are_runs) for name in names]
    if are_runs or (left.has_ids and right.has_ids):
        return sides
    if left.input_columns != right.input_columns and (shared := left.input_columns & right.input_columns):
        del left, right, sides
        left, right = sides = [await _read(caller, name, expect, field, only=shared) for name in names]
    ids_by_input = defaultdict[int, list[str]](list)
    for row_id, row in reversed(left.rows.items()):
        ids_by_input[row.input_hash].append(row_id)
    if matched := {ids.pop(): row for row in right.rows.values() if (ids := ids_by_input[row.input_hash])}:
        right.rows = matched
    elif any(_golds_differ(row, right.rows[i]) for i, row in left.rows.items() if i in right.rows):
        raise Refused(
            f"{left.name} and {right.name} share no input, and their gold values differ, so they are not the "
            "same rows. Run both on the same rows, or give the rows ids."
        )
    return sides


def _has_gold(row: _Row) -> bool:
    return row.gold is not None and comparable(row.gold) != ""


def _golds_differ(a: _Row, b: _Row) -> bool:
    return _has_gold(a) and _has_gold(b) and comparable(a.gold) != comparable(b.gold)


async def _read(
    caller: Caller,
    name: str,
    expect: str | None,
    field: str | None,
    *,
    is_run: bool = False,
    only: frozenset[str] | None = None,
) -> _Side:
    """`only` are the columns by which an input is known."""
    side = _Side(name)
    async for chunk in _run_ids(caller, name, is_run):
        side.total += len(chunk)
        side.has_ids |= None in chunk.values()
        snapshots = await read_snapshots(caller.store, list(chunk), with_jobs=True)
        for row_id, row in zip(chunk.values(), snapshots, strict=True):
            if not (row and row.job and row.result.finished):
                continue
            if row.result.stop_reason != "invalid_job" and not row.record.forgotten:
                side.rows[row.result.id if row_id is None else row_id] = _reduced_row(
                    side, row, row.job, expect, field, only
                )
                side.examples.setdefault(row.result.definition, row)
    return side


def _reduced_row(
    side: _Side, row: Snapshot, job: Job, expect: str | None, field: str | None, only: frozenset[str] | None
) -> _Row:
    result, given, gold = row.result, job.input, None
    for cells in (job.metadata, job.input):
        for name in cells if isinstance(cells, dict) and expect else ():
            if len(side.columns) < _MOST_NAMES:
                side.columns[name] = None
            if field_name(name) == field_name(expect or ""):
                gold = cells[name]
                if cells is job.input:
                    side.gold_in_input, side.has_input_column = name, "input" in cells
                    given = {key: item for key, item in cells.items() if key != name}
    if isinstance(given, dict):
        side.input_columns = side.input_columns or frozenset(given)
        given = {name: given[name] for name in sorted(given) if only is None or name in only}
    if isinstance(given, dict) and list(given) == ["input"]:
        given = given["input"]
    if isinstance(result.output, dict) and len(side.output_fields) < _MOST_NAMES:
        side.output_fields.update(result.output)
    side.has_field |= field is not None and lookup(result.output, field) is not MISSING
    answer = fingerprint(_part(result.output, field)) if result.ok else None
    return _Row(
        row.record.id,
        answer,
        result.stop_reason,
        result.usage,
        gold,
        row.record.created_ms or 0,
        hash(to_json(given)),
    )


def _gold_values(sides: Sequence[_Side], ids: Sequence[str], expect: str | None) -> dict[str, Json]:
    """Where the two sides' values differ, the one that was submitted later is a correction."""
    gold = {}
    for row_id in ids if expect else ():
        for row in sorted((side.rows[row_id] for side in sides), key=lambda row: row.submitted_ms):
            if _has_gold(row):
                gold[row_id] = row.gold
    if expect is not None and not gold:
        columns = sides[0].columns | sides[1].columns
        if field_name(expect) in map(field_name, columns):
            raise Refused(f"The column {quoted(expect)} is empty in every row that both have finished.")
        raise Refused(no_such("column", expect[:200], columns, "Run the rows with their gold values in one."))
    return gold


def _field_meant(
    caller: Caller, sides: Sequence[_Side], expect: str | None, gold: dict[str, Json]
) -> str | None:
    """A gold label is never equal to a whole object, so one of the object's fields must be meant."""
    names = sides[0].output_fields | sides[1].output_fields
    if not (names and gold) or all(isinstance(comparable(value), dict) for value in gold.values()):
        return None
    fitting = [name for name in names if len(names) == 1 or field_name(name) == field_name(expect or "")]
    if not fitting:
        choices = ", ".join(sorted(names)[:20])
        raise Refused(f"Say with {caller.option('field')} which part of the output to score: {choices}.")
    return min(fitting)


def _part(output: Json, field: str | None) -> Json:
    """An output that is only text is its own field, so a side with a schema can meet one without."""
    if field is None or not isinstance(output, dict | list):
        return output
    return None if (found := lookup(output, field)) is MISSING else found


async def _answers(caller: Caller, run_ids: Sequence[str], field: str | None) -> list[Answer]:
    answers: list[Answer] = []
    for start in range(0, len(run_ids), CHUNK):
        for row in await read_snapshots(caller.store, run_ids[start : start + CHUNK]):
            if row is None:
                raise Conflict("Some of the rows have expired while they were being compared.")
            result = row.result
            value = _part(result.output, field)
            answers.append(
                Answer(run_id=row.record.id, status=result.status, value=value, error=result.error)
            )
    return answers


def _sample_groups(side: _Side, ids: Iterable[str]) -> list[list[str]]:
    """The ids in groups. The samples of one row count as one, since they tend to be right or wrong together."""
    groups = defaultdict[tuple[str, int], list[str]](list)
    for row_id in ids:
        groups[row_id.rpartition("#")[0] or row_id, side.rows[row_id].input_hash].append(row_id)
    return list(groups.values())


def _accuracy(correct: int, rows: int, independent: int) -> Accuracy:
    low, high = wilson_interval(correct / rows, independent)
    return {"rows": rows, "correct": correct, "rate": correct / rows, "low": low, "high": high}


async def _summary(caller: Caller, side: _Side, ids: Sequence[str], accuracy: Accuracy | None) -> Side:
    rows = [side.rows[row_id] for row_id in ids]
    usage = sum((row.usage for row in rows), Usage())
    failures = Counter(row.reason or "" for row in rows if row.answer is None)
    spread = rows[:: ceil(len(rows) / _TIMED_ROWS)]
    journals = (await read_journal(caller.store, row.run_id, 1) for row in spread)
    times = [(entries[-1].at_ms - entries[0].at_ms) / 1000 async for entries in journals if len(entries) > 1]
    return {
        "name": side.name,
        "total": side.total,
        "failed": failures.total(),
        "stop_reasons": dict(failures.most_common()),
        "cost": usage.cost,
        "tokens": usage.total_tokens,
        "median_seconds": median(times) if times else None,
        "accuracy": accuracy,
    }


def _changes(caller: Caller, a: Sequence[Used], b: Sequence[Used]) -> list[Difference]:
    """A tenant is told where the operator's definitions differ, and not what they say."""
    found = differences(a[0].definition, b[0].definition) if a and b else []
    found = [each for each in found if each["path"] != "queue"]  # `fleet.map` gives each batch its own
    return [{"path": each["path"], "a": None, "b": None} for each in found] if caller.tenant else found


def _warnings(
    sides: Sequence[_Side], ids: Sequence[str], used: Sequence[Sequence[Used]], *, all_wrong: bool
) -> Iterable[str]:
    if all_wrong:
        yield "No answer on either side equals its gold value. Check that the two are written in the same way."
    for side, definitions in zip(sides, used, strict=True):
        if side.total > len(ids):
            yield f"Left out {counted(side.total - len(ids), 'row')} of {side.name}: not run to an end on both sides."
        if len(definitions) > 1:
            yield f"The rows of {side.name} ran under {len(definitions)} definitions. The first is compared."
        if side.gold_in_input and any(_shows_gold(each, side) for each in definitions):
            yield (
                f"The model of {side.name} was shown the column {quoted(side.gold_in_input)}, so its accuracy means "
                "nothing. Run it again with that column kept from the model."
            )
    if changed := sum(sides[0].rows[i].input_hash != sides[1].rows[i].input_hash for i in ids if i):
        yield f"The input is not the same on both sides for {counted(changed, 'row')}."


def _shows_gold(used: Used, side: _Side) -> bool:
    plan = used.plan
    if not isinstance(plan, Agent) or plan.prompt is None or plan.review:
        return True
    read = {path.removeprefix("input.").replace("[", ".").split(".")[0] for path in placeholders(plan.prompt)}
    return side.gold_in_input in read or ("input" in read and not side.has_input_column)
