"""Turns a record into a job row: which column is the id, which the tenant, and which are the input."""

import re
from collections.abc import Collection
from functools import lru_cache

from fleet.core.jobs import Job
from fleet.core.suggestions import nearest, quoted
from fleet.core.templates import MISSING, lookup
from fleet.core.values import Json
from fleet.files.records import ReadOptions
from fleet.files.source import UnreadableFile
from fleet.jobs.checking import InvalidRow, listed
from fleet.jobs.field_names import LIMIT_FIELDS, ROW_FIELDS, field_name, is_input
from fleet.jobs.rows import is_request


class Columns:
    """What the options pick out of one set of column names. Raises InvalidRow if one is not there."""

    def __init__(self, names: Collection[str], options: ReadOptions) -> None:
        self.id = id_column(names, options)
        if options.id_column and self.id is None:
            raise _absent("--id-column", options.id_column, names)
        self._tenant = options.tenant_column and _required("--tenant-column", options.tenant_column, names)
        self._pii = [_required("--pii-columns", name, names) for name in options.pii_columns]
        self._gold = options.expect and _required("--expect", options.expect, names)
        self._withheld = [
            name
            for name in {self.id, self._tenant, self._gold}
            if name and name not in options.prompt_columns
        ]
        rest = [name for name in names if name not in self._withheld and not _is_unnamed(name)]
        self._text = rest[0] if len(rest) == 1 and field_name(rest[0]) == "input" else None

    def job_row(self, cells: dict[str, Json]) -> dict[str, Json]:
        given = dict(cells)
        for name in self._withheld:
            given.pop(name, None)
        row = {"id": cells.get(self.id) if self.id else None, "input": given}
        if self._text and len(given) == 1:
            row["input"] = given[self._text]
        elif not any(cell.strip() if isinstance(cell, str) else cell is not None for cell in given.values()):
            row["input"] = None
        if self._tenant:
            tenant = cells.get(self._tenant)
            row["tenant"] = "" if tenant is None else tenant  # a fault, rather than the default tenant's bill
        if self._gold:
            row["metadata"] = {self._gold: cells.get(self._gold)}
        if self._pii:
            row["pii"] = _personal_values([cells.get(name) for name in self._pii])
            row["anonymize"] = True
        return row


def id_column(names: Collection[str], options: ReadOptions) -> str | None:
    return _find(options.id_column or "id", names)


def table_columns(names: Collection[str], options: ReadOptions) -> Columns:
    """All of a table's rows have the same columns, so one that is absent is a fault of the file."""
    try:
        columns = Columns(names, options)
        given = columns.job_row(dict.fromkeys(names, "text"))["input"]
        _check_paths(given, options, "column", names)
        for name in options.attach:
            cell_of(given, name, "--attach")
    except InvalidRow as error:
        raise UnreadableFile(str(error)) from None
    return columns


def picked_from_object(row: Json, options: ReadOptions) -> Json:
    """Apply the column options to a JSON row, whose keys are its columns."""
    if not isinstance(row, dict):
        return row
    names = {field_name(key): key for key in row}
    others = [key for name, key in names.items() if name not in ROW_FIELDS]
    is_job_row = "input" in names or "messages" in names or is_request({n: row[k] for n, k in names.items()})
    if not is_job_row or not options.prompt_columns.isdisjoint(others):
        return Columns(row, options).job_row(row)

    # In a job row, a named column may stand beside the input or inside it.
    inner = row.get(names.get("input"))
    cells = {**inner, **row} if isinstance(inner, dict) else row
    if options.expect and isinstance(metadata := row.get(names.get("metadata")), dict):
        cells = metadata | cells
    picked = Columns(cells, options).job_row(cells)
    taken = {field_name(name) for name in (options.id_column, options.tenant_column, options.expect) if name}
    job_row = {key: item for key, item in row.items() if field_name(key) not in taken - {"custom_id"}}
    for field, chosen in (("id", options.id_column), ("tenant", options.tenant_column)):
        if chosen and field_name(chosen) != "custom_id":
            job_row[names.get(field, field)] = picked[field]
    if options.pii_columns:
        job_row["pii"] = _personal_values([job_row.pop(names.get("pii"), None), picked["pii"]])
        job_row[names.get("anonymize", "anonymize")] = True
    if options.expect:
        _withhold_gold(job_row, names, picked["metadata"])
    return _with_columns_in_input(job_row, options) if options.required_paths or options.attach else job_row


def _withhold_gold(job_row: dict[str, Json], names: dict[str, str], gold: dict[str, Json]) -> None:
    own = job_row.pop(names.get("metadata", ""), None)
    if not isinstance(own, dict | None):
        raise InvalidRow(
            "--expect puts its column in the metadata, which is not an object here. Make it one."
        )
    job_row["metadata"] = (own or {}) | gold
    if isinstance(inner := job_row.get(names.get("input", "")), dict):
        job_row[names["input"]] = {key: item for key, item in inner.items() if key not in gold}


def _with_columns_in_input(job_row: dict[str, Json], options: ReadOptions) -> dict[str, Json]:
    """With a prompt, a key beside `input` is a column like any other, unless it looks like a mistyped setting."""
    columns = {key: item for key, item in job_row.items() if not _may_be_a_setting(key)}
    key = _find("input", job_row)
    if key is None or not columns or not is_input(inner := job_row[key]):
        return job_row
    if isinstance(inner, str) or all(re.match(r"input\b", path) for path in options.required_paths):
        given = {"input": inner, **columns}  # {{input}} is then the inner one, and shows no other column
    elif "input" not in options.required_paths and inner.keys().isdisjoint(columns):
        given = inner | columns
    else:
        return job_row
    return {name: item for name, item in job_row.items() if name not in columns} | {key: given}


@lru_cache(maxsize=256)
def _may_be_a_setting(key: str) -> bool:
    name = field_name(key)
    return name in (*LIMIT_FIELDS, "workspace", "traceparent") or nearest(name, ROW_FIELDS) is not None


def cell_of(given: Json, column: str, option: str) -> Json:
    """The column's value in a job's input. Raises InvalidRow if it has no such column."""
    cells = given if isinstance(given, dict) else {"input": given}
    return cells[_required(option, column, cells)]


def check_prompt_paths(job: Job, options: ReadOptions) -> None:
    """A prompt with a hole in it would be paid for all the same."""
    if job.input is None:
        raise InvalidRow("The row has its own messages, so --prompt has nothing to fill in. Leave one out.")
    _check_paths(job.input, options, "field", job.input if isinstance(job.input, dict) else ["input"])


def leaves_prompt_blank(job: Job, options: ReadOptions) -> bool:
    """Whether the model would be sent the prompt's own words and nothing of the row."""
    if job.attachments or not (options.required_paths and isinstance(job.input, dict)):
        return False
    cells = (lookup(job.input, path.removeprefix("input.")) for path in options.required_paths)
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def _check_paths(given: Json, options: ReadOptions, noun: str, names: Collection[str]) -> None:
    for path in options.required_paths:
        if lookup(given, path) is MISSING and lookup({"input": given}, path) is MISSING:
            raise InvalidRow(
                f"The prompt reads {quoted(path)}, but there is no such {noun}. Use one of {listed(names)}."
            )


def _find(wanted: str, names: Collection[str]) -> str | None:
    if wanted in names:
        return wanted
    return next((name for name in names if field_name(name) == field_name(wanted)), None)


def _required(option: str, wanted: str, names: Collection[str]) -> str:
    if (name := _find(wanted, names)) is None:
        raise _absent(option, wanted, names)
    return name


def _absent(option: str, wanted: str, names: Collection[str]) -> InvalidRow:
    return InvalidRow(
        f"{option} names {quoted(wanted)}, but there is no such column. Use one of {listed(names)}."
    )


def _is_unnamed(name: str) -> bool:
    return name.startswith("column_") and name[7:].isdecimal()


def _personal_values(cells: list[Json]) -> list[str]:
    """Every text and number in the cells, however deep."""
    values, pending = [], cells[::-1]
    while pending:
        cell = pending.pop()
        if isinstance(cell, dict | list):
            pending += reversed(cell.values() if isinstance(cell, dict) else cell)
        elif cell is not None and not isinstance(cell, bool):
            values.append(text := str(cell))
            if re.fullmatch(r"[+-]?[0-9]+\.0", text):  # pandas makes floats of a column of numbers with a gap
                values.append(text.removesuffix(".0"))
    return values
