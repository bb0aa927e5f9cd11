"""A file of jobs becomes a stream of rows, each with either its job or its fault.

Every row of the file yields exactly one Row, so rows in can always equal rows out. Only a fault that
leaves the rows impossible to tell apart is raised. Memory does not grow with the file, apart from
about twenty bytes for each id.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import get_args

from fleet.core.jobs import Job
from fleet.core.suggestions import quoted
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.files.columns import (
    Columns,
    check_prompt_paths,
    id_column,
    leaves_prompt_blank,
    picked_from_object,
    table_columns,
)
from fleet.files.csv_reader import csv_rows
from fleet.files.folders import file_rows, folder_of, is_many_files
from fleet.files.json_tables import json_table_rows
from fleet.files.records import InputFormat, RawRow, Reader, ReadOptions
from fleet.files.source import Source, UnreadableFile, open_source
from fleet.jobs.checking import InvalidRow, plain_json
from fleet.jobs.field_names import field_name
from fleet.jobs.rows import RowDefaults, own_id, parse_row

_MOST_FAULTS_LISTED = 20
_FORMATS = get_args(InputFormat)
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old Excel file, or one with a password. Save it as plain xlsx",
    b"%PDF-": "a PDF file. To send PDFs, give their folder and --attach path",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip",
    b"BZh91AY": "packed with bzip2. Unpack it, or use gzip",
    b"\x1f\x8b": "packed with gzip twice. Unpack it once",
}


@dataclass(slots=True)
class Row:
    number: int  # from 1, counting rows and not lines
    line: int
    id: str
    named: bool  # whether the id is its own, and not its number
    job: Job | None
    fault: str | None
    raw: Json  # a bad row's input, as far as it could be read; None for a good one


def read_jobs(source: Path | None, options: ReadOptions) -> Iterator[Row]:
    """The rows of a file, a folder or a glob, or of standard input for None. A fault of the whole raises Refused."""
    with _naming(source), ExitStack() as closing:
        if min(options.limit or 0, options.header_row or 0) < 0:
            raise UnreadableFile("--limit and --header-row cannot be negative.")
        options = replace(options, folder=folder_of(source)) if source else options
        if source and is_many_files(source):
            records, tabular = file_rows(source, options), False
        else:
            opened = closing.enter_context(open_source(source))
            reader, tabular = _reader_for(opened, options)
            if options.rows_key is not None and reader is not json_table_rows:
                raise UnreadableFile("--rows-key is for a JSON file, and this is not one. Leave it out.")
            records = reader(opened, options)
        row, blanks, first_blank = None, 0, 0
        for row in map(RowReader(options, tabular=tabular, unit="line").read, islice(records, options.limit)):
            if row.job and leaves_prompt_blank(row.job, options):
                blanks, first_blank = blanks + 1, first_blank or row.line
            yield row
        if blanks:
            options.tell(
                f"All that the prompt reads is empty in {blanks:,} of its rows, first on line {first_blank}. "
                "They run and are paid for all the same, so fill them in or remove them."
            )
        if row is None and options.limit != 0:
            raise UnreadableFile(
                'It has no jobs. Add rows such as {"input": "Hello"}, or rows under a header.'
            )


def read_input_file(path: Path, defaults: RowDefaults, options: ReadOptions | None = None) -> Row:
    """One job from a YAML or JSON file. Raises Refused if it cannot be run, so the row has its job."""
    from fleet.files.input_file import job_row_in

    with _naming(path):
        row = RowReader(ReadOptions(defaults)).read_item(job_row_in(path, options or ReadOptions()))
        if row.fault:
            raise UnreadableFile(row.fault)
    return row


class Faults:
    """Counts the faults of a file's rows, and keeps the first few to show."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[tuple[int, str]] = []

    def add(self, line: int, message: str) -> None:
        self.count += 1
        if self.count <= _MOST_FAULTS_LISTED:
            self._first.append((line, message))

    def refusal(self, source_name: str, skip_option: str = "--skip-invalid") -> Refused:
        lines = [f"{source_name}, line {line}: {message}" for line, message in self._first]
        total = "1 row is invalid" if self.count == 1 else f"{self.count:,} rows are invalid"
        shown = f"; the first {len(lines)} are listed" if self.count > len(lines) else ""
        lines.append(f"{total}{shown}. To run the rest, add {skip_option}. Nothing was submitted.")
        return Refused("\n".join(lines))


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    name = str(path or "standard input")
    try:
        yield
    except UnreadableFile as error:
        place = name if error.line is None else f"{name}, line {error.line}"
        raise Refused(f"{place}: {error} Nothing was submitted.") from None
    except OSError as error:
        raise Refused(
            f"{name}: {error.strerror or error}. Give the path of a file that you can read."
        ) from None


def _reader_for(source: Source, options: ReadOptions) -> tuple[Reader, bool]:
    """With whether its rows are cells of text. The content decides before the extension: people rename files."""
    chosen = options.input_format
    if chosen not in (None, *_FORMATS):
        raise UnreadableFile(f"--input-format must be one of {', '.join(_FORMATS)}.")
    if chosen == "xlsx" or source.head.startswith(b"PK\x03\x04"):
        from fleet.files.xlsx_reader import xlsx_rows

        return xlsx_rows, True
    if chosen == "parquet" or source.head.startswith(b"PAR1\x15"):
        from fleet.files.parquet import parquet_rows

        return parquet_rows, False
    for magic, description in _OTHER_FORMATS.items():
        if source.head.startswith(magic):
            raise UnreadableFile(f"It is {description}.")
    if chosen:
        return (json_table_rows, False) if chosen in ("jsonl", "json") else (csv_rows, True)
    if source.suffix in (".yaml", ".yml"):
        raise UnreadableFile("A YAML file holds one job. Give it with --input.")

    head = source.text(options.encoding, options.tell)[0][:4096].lstrip()
    if source.suffix in (".csv", ".tsv"):
        is_json = re.match(r'(\[\s*)?\{\s*"[^"]', head)
    else:
        is_json = re.search(r'\A(\{|\[\s*[{"\]])|^\{"[^"]', head, re.MULTILINE)
    if is_json or source.suffix in (".jsonl", ".ndjson", ".json"):
        return json_table_rows, False
    return csv_rows, True


class RowReader:
    """Takes one source's raw rows in order, since a row's number and the ids before it bear on what it means."""

    def __init__(self, options: ReadOptions, *, tabular: bool = False, unit: str = "row") -> None:
        self._options, self._tabular, self._unit = options, tabular, unit
        self._picks_columns = bool(options.named_columns or options.required_paths)
        self._ids, self._count = _Ids(), 0
        self._columns: Columns | None = None

    def read_item(self, item: Json) -> Row:
        """For a job row or text that a program holds. Its line is its position."""
        return self.read(item if isinstance(item, RawRow) else RawRow(self._count + 1, item))

    def read(self, raw: RawRow) -> Row:
        self._count = number = self._count + 1
        (line, data, fault), options = raw, self._options
        job, row = None, data
        if self._tabular and isinstance(data, dict) and (self._columns or fault is None):
            self._columns = self._columns or table_columns(data, options)
            row = self._columns.job_row(data)
        if fault is None:
            try:
                if self._picks_columns and not self._tabular:
                    row = picked_from_object(data, options)
                job = parse_row(row, options.defaults, number)
                if options.required_paths and not self._tabular:
                    check_prompt_paths(job, options)
                if options.attach:
                    from fleet.files.attachments import with_attachments  # its libraries are slow to import

                    job = with_attachments(job, options)
            except InvalidRow as error:
                job, fault = None, str(error)

        if job is None:
            given = _id_of_bad_row(data, options)
        elif job.id.isdecimal():
            given = own_id(row)
        else:
            given = job.id
        row_id, named = given or str(number), given is not None
        if earlier := self._ids.add(row_id, line, named=named):
            job, fault = None, fault or _repeated(row_id, earlier, self._unit, named=named)
        return Row(number, line, row_id, named, job, fault, None if job else _input_of_bad_row(row))


def _id_of_bad_row(data: Json, options: ReadOptions) -> str | None:
    if options.id_column and isinstance(data, dict):
        return own_id({"id": data.get(id_column(data, options))})
    return own_id(data)


def _input_of_bad_row(row: Json) -> Json:
    """In the shape that a good row's has, so that it falls in the same columns of the results."""
    try:
        row = plain_json(row)
    except InvalidRow:
        return None
    if not isinstance(row, dict):
        return row
    rest = {key: item for key, item in row.items() if field_name(key) != "id"}
    return next((item for key, item in rest.items() if field_name(key) == "input"), rest)


def _repeated(row_id: str, earlier: tuple[int, bool], unit: str, *, named: bool) -> str:
    line, was_named = earlier
    note = "" if named and was_named else " (a row without an id has its number as one)"
    return f"id {quoted(row_id)} is already used on {unit} {line}{note}. Ids must be unique within a batch."


class _Ids:
    """Where each id was first seen: a 64-bit hash and a line, packed into many short byte strings.

    Among a million different ids, the chance that two share a hash is 1 in 30 million. That would
    report a repeat that is not one, and not again on the next run, since hashes differ by process.
    """

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, row_id: str, line: int, *, named: bool) -> tuple[int, bool] | None:
        """Returns the line of an earlier row with this id, and whether that row named it."""
        digest = hash(row_id.encode())
        bucket, key = self._buckets[digest & 0x3FFF], digest.to_bytes(8, signed=True)
        at = bucket.find(key)
        if at < 0:
            bucket += key + (line * 2 + named).to_bytes(5)
            return None
        first_line, was_named = divmod(int.from_bytes(bucket[at + 8 : at + 13]), 2)
        return first_line, bool(was_named)
