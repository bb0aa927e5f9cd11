"""Parquet in and out, a bounded number of rows at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from fleet.errors import Refused

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise Refused("Parquet needs pyarrow. In your clone of Fleet: pip install '.[parquet]'") from None

from fleet.core.suggestions import quoted
from fleet.core.values import Json, as_text, to_json, well_formed
from fleet.files.arrow_values import json_values, type_of_schema, typed_array, types_of_properties
from fleet.files.records import RawRow, ReadOptions
from fleet.files.result_table import Column, ResultTable
from fleet.files.source import Source, UnreadableFile

_MOST_ROWS, _MOST_BYTES = 1000, 2**22  # read at once
_COUNTS = ("input_tokens", "output_tokens", "model_calls", "tool_calls", "tool_errors")
_TEXTS = ("id", "status", "stop_reason", "error", "model", "run_id", "definition")
_FIXED_TYPES = dict.fromkeys(_COUNTS, pa.int64()) | dict.fromkeys(_TEXTS, pa.string())
_FIXED_TYPES |= {"cost": pa.float64(), "nudges": pa.string(), "response": pa.string()}


def parquet_rows(source: Source, options: ReadOptions) -> Iterator[RawRow]:
    """Each row as the object that it would be in JSON. Its line is its position."""
    try:
        file = pq.ParquetFile(source.seekable(), buffer_size=2**20, pre_buffer=False)
        names, lines = file.schema_arrow.names, count(1)
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UnreadableFile(f"Two columns are named {quoted(repeated[0])}. Rename one.")
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            size = min(_MOST_ROWS, 1 + _MOST_BYTES * group.num_rows // (1 + group.total_byte_size))
            for batch in file.iter_batches(size, [index], use_threads=False):
                for cells in zip(*map(json_values, batch.columns), strict=True):
                    yield RawRow(next(lines), dict(zip(names, cells, strict=True)))
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).strip().rstrip(".")
        raise UnreadableFile(f"It cannot be read as Parquet: {cause}. Copy or write it again.") from None


def write_parquet(table: ResultTable, stream: IO[bytes], output_schema: Json, source: Path | None) -> None:
    """`table` is read twice: first to find each column a type that holds all of its values.

    That is the type of the output's schema or of the Parquet `source`, else one inferred, else JSON text.
    """
    declared: dict[Column, pa.DataType] = {("", name): kind for name, kind in _FIXED_TYPES.items()}
    declared["", "output"] = type_of_schema(output_schema)
    declared |= {("output", name): kind for name, kind in types_of_properties(output_schema).items()}
    given = _schema_of(source)
    for field in given:
        declared["input", field.name] = field.type
        if field.name == "input":
            declared["", "input"] = field.type
        if field.name == "id" and pa.types.is_integer(field.type) and _has_integer_ids(table):
            declared["", "id"] = field.type

    choices = [_TypeChoice(declared.get(column)) for column in table.columns]
    for columns in _chunks(table, declared):
        for choice, values in zip(choices, columns, strict=True):
            choice.see(values)
    schema = pa.schema(zip(table.header, (choice.type for choice in choices), strict=True))
    schema = _with_pandas_notes(schema, given, table.columns)
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for columns in _chunks(table, declared):
            arrays = [_array(values, kind) for values, kind in zip(columns, schema.types, strict=True)]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _schema_of(source: Path | None) -> pa.Schema:
    with suppress(pa.ArrowException, OSError):  # it is a file of another form
        if source and source.is_file():
            return pq.read_schema(source)
    return pa.schema([])


def _has_integer_ids(table: ResultTable) -> bool:
    """A job's id is text, but results are joined to their table by it."""
    return all(re.fullmatch(r"0|-?[1-9][0-9]{0,19}", row[0]) for row in table)


def _chunks(table: ResultTable, declared: dict[Column, pa.DataType]) -> Iterator[list[Sequence[Json]]]:
    for ids, *others in table.chunks():
        yield [ids if declared["", "id"] == pa.string() else list(map(int, ids)), *others]


def _with_pandas_notes(schema: pa.Schema, given: pa.Schema, columns: Sequence[Column]) -> pa.Schema:
    """pandas keeps its index and its own types in a file's metadata. They still hold for the unchanged columns."""
    if not (notes := given.pandas_metadata):
        return schema
    kept = {
        (field.name, field.type)
        for (group, name), field in zip(columns, schema, strict=True)
        if field.name == name and (group == "input" or (not group and name in ("id", "input")))
    }
    same = {field.name for field in given if (field.name, field.type) in kept}
    notes["columns"] = [column for column in notes["columns"] if column.get("field_name") in same]
    notes["index_columns"] = [
        each for each in notes["index_columns"] if isinstance(each, dict) or each in same
    ]
    notes["column_indexes"] = []
    return schema.with_metadata({"pandas": to_json(notes)})


class _TypeChoice:
    def __init__(self, declared: pa.DataType | None) -> None:
        self._declared, self._inferred = declared, pa.null()
        self._has_huge_integer = False  # which a float would round

    @property
    def type(self) -> pa.DataType:
        if self._declared is not None:
            return self._declared
        if self._inferred is None or self._inferred == pa.null() or "struct<>" in str(self._inferred):
            return pa.string()  # Parquet has no object without fields
        return pa.string() if self._has_huge_integer and "double" in str(self._inferred) else self._inferred

    def see(self, values: Sequence[Json]) -> None:
        if self._declared is not None:
            try:
                _array(values, self._declared)
            except ValueError:
                self._declared = None
        if self._inferred is not None:
            try:
                kinds = (pa.schema({"": kind}) for kind in (self._inferred, pa.array(values).type))
                self._inferred = pa.unify_schemas(list(kinds), promote_options="permissive").types[0]
                typed_array(values, self._inferred)
                self._has_huge_integer |= _has_huge_integer(list(values))
            except (pa.ArrowException, ValueError, OverflowError):
                self._inferred = None


def _has_huge_integer(data: Json) -> bool:
    if isinstance(data, dict | list):
        return any(map(_has_huge_integer, data.values() if isinstance(data, dict) else data))
    return type(data) is int and abs(data) > 2**53


def _array(values: Sequence[Json], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        return pa.array([None if cell is None else well_formed(as_text(cell)) for cell in values], kind)
    return typed_array(values, kind)
