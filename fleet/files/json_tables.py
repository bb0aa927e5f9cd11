"""A JSON file that is one object may be one job, or a whole table: as pandas writes one, or wrapped in a key.

Running a table as one job would be a silent wrong result, so an object that could be either is refused.
"""

from collections.abc import Iterator
from itertools import chain, islice

from fleet.core.suggestions import quoted
from fleet.core.values import Json, to_json
from fleet.files.json_reader import json_rows, rows_under_key
from fleet.files.records import RawRow, ReadOptions
from fleet.files.source import Source, UnreadableFile
from fleet.jobs.checking import TOO_LARGE
from fleet.jobs.field_names import ROW_FIELDS, field_name
from fleet.jobs.rows import is_request

_AS_ONE_JOB = "If it is one job, add --input-format jsonl."
_AS_RECORDS = 'Write it as a list of rows, as pandas does with to_json(orient="records").'


def json_table_rows(source: Source, options: ReadOptions) -> Iterator[RawRow]:
    if options.rows_key is not None:
        return rows_under_key(source, options)
    rows = json_rows(source, options)
    head = source.text(options.encoding, options.tell)[0]
    if options.input_format == "jsonl" or not head.lstrip().startswith("{"):
        return rows
    first = list(islice(_hinting(rows), 1))
    if not first or first[0].fault or not isinstance(first[0].data, dict) or _is_job_row(first[0].data):
        return chain(first, rows)
    table, doubt = _table_in(first[0].data), _doubt(first[0].data, source.suffix, options)
    if table is None and doubt is None:
        return chain(first, rows)
    if second := list(islice(rows, 1)):
        return chain(first, second, rows)
    if table is None:
        raise UnreadableFile(f"{doubt} {_AS_ONE_JOB}")
    options.tell(f"Took its one object for a table of {len(table):,} rows. {_AS_ONE_JOB}")
    return (RawRow(number, row) for number, row in enumerate(table, 1))


def _hinting(rows: Iterator[RawRow]) -> Iterator[RawRow]:
    try:
        yield from islice(rows, 1)
    except UnreadableFile as error:
        if str(error) != TOO_LARGE:
            raise
        hint = f"If it holds the rows under a key, give --rows-key KEY. If it is a table: {_AS_RECORDS}"
        raise UnreadableFile(f"{error} {hint}", error.line) from None


def _is_job_row(data: dict[str, Json]) -> bool:
    names = {field_name(key): item for key, item in data.items()}
    if is_request(names) or isinstance(names.get("messages"), list) or isinstance(names.get("input"), str):
        return True
    given = names.get("input")
    return isinstance(given, dict) and names.keys() <= ROW_FIELDS and not _is_numbered(given)


def _table_in(data: dict[str, Json]) -> list[Json] | None:
    """The rows of pandas' forms `table`, `split`, `columns` and `index`, where nothing else would fit."""
    match data:
        case {"schema": {"fields": list()}, "data": list(rows)}:
            return rows
        case {"columns": list(names), "data": list(rows)} if data.keys() <= {"columns", "index", "data"}:
            return _split_table(names, data.get("index"), rows)
    if not _is_grid(data):
        return None
    inner = next(iter(data.values()))
    if _is_numbered(inner) and not _is_numbered(data):
        return [{name: column[label] for name, column in data.items()} for label in inner]
    return list(data.values()) if _is_numbered(data) and not _is_numbered(inner) else None


def _split_table(names: list[Json], index: Json, rows: list[Json]) -> list[Json] | None:
    if len(set(map(str, names))) < len(names):
        return None
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        return None
    table: list[Json] = [dict(zip(map(str, names), row, strict=True)) for row in rows]
    if isinstance(index, list) and len(index) == len(rows) and any(type(each) is not int for each in index):
        return [{"index": label, **row} for label, row in zip(index, table, strict=True)]
    return table


def _doubt(data: dict[str, Json], suffix: str, options: ReadOptions) -> str | None:
    """Why the object may be a table, with the remedy."""
    cells = list(data.values())
    grid = f"Its one object looks like a table, with {quoted(next(iter(data), ''))} as a row or a column. {_AS_RECORDS}"
    is_by_column = all(isinstance(cell, dict) for cell in cells) and any(map(_is_numbered, cells))
    if len(data) > 1 and (is_by_column or _is_grid(data)):
        return grid
    if len(data) > 1 and _is_numbered(data):
        return f"Its one object looks like a column of a table. {_AS_RECORDS}"
    if suffix in (".jsonl", ".ndjson"):
        return None
    if len(data) > 1 and all(isinstance(cell, list) and len(cell) == len(cells[0]) > 1 for cell in cells):
        return grid
    key = max(_lists_of_rows(data, len(to_json(data))), default=(0, ""))[1]
    if key and options.prompt_columns.isdisjoint(data):
        return f"Its one object has a list under {quoted(key)}. If those are the jobs, add --rows-key {quoted(key)}."
    return grid if suffix == ".json" and _is_grid(data) else None


def _lists_of_rows(data: dict[str, Json], whole: int, prefix: str = "") -> Iterator[tuple[int, str]]:
    """The length and path of each list of objects, and of any list that is most of the file."""
    for key, item in data.items():
        if isinstance(item, dict):
            yield from _lists_of_rows(item, whole, f"{prefix}{key}.")
        elif (
            isinstance(item, list) and item and (isinstance(item[0], dict) or 2 * len(to_json(item)) > whole)
        ):
            yield len(item), prefix + key


def _is_grid(data: dict[str, Json]) -> bool:
    """Whether its values are objects that all have the same keys."""
    first = next(iter(data.values()), None)
    if not (isinstance(first, dict) and first):
        return False
    return all(isinstance(item, dict) and item.keys() == first.keys() for item in data.values())


def _is_numbered(data: dict[str, Json]) -> bool:
    return bool(data) and all(map(str.isdecimal, data))
