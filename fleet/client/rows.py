"""What a program holds, be it a frame, a list or a path, as the rows of a batch."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet.core.suggestions import did_you_mean, quoted
from fleet.core.templates import MISSING, lookup
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.files.columns import Columns
from fleet.files.reading import Row, RowReader, read_jobs
from fleet.files.records import RawRow, ReadOptions
from fleet.jobs.checking import InvalidRow, from_python, listed
from fleet.jobs.field_names import field_name

if TYPE_CHECKING:
    from fleet.files.frames import Frame


def frame_in(data: object) -> "Frame | None":
    if isinstance(data, list | tuple | Iterator | str | os.PathLike):  # which spares importing narwhals
        return None
    from fleet.files.frames import Frame

    return Frame.of(data)


def job_rows(data: Any) -> Iterator[Json]:
    """For a client. A frame's rows are read as a CSV file's are, and a series gives its values."""
    if (frame := frame_in(data)) is not None:
        rows = frame.rows(frame.names)
        if frame.is_series:
            return (
                value if isinstance(value, dict) else {"input": value}
                for row in rows
                for value in row.values()
            )
        return map(Columns(frame.names, ReadOptions()).job_row, rows)
    if isinstance(data, str | bytes | Mapping | os.PathLike):  # else a job for each of its letters or keys
        raise Refused(
            f"The rows are one {type(data).__name__}. Give a list of them, or use `submit` for one job. "
            "To run a file, give its path to fleet.map."
        )
    return map(from_python, data)


def batch_rows(data: Any, frame: "Frame | None", options: ReadOptions) -> Iterable[Row]:
    """For `fleet.map`, whose prompt decides what is read."""
    if isinstance(data, str | os.PathLike):
        return read_jobs(Path(data), options)
    if frame is None or (frame.is_series and _reads_only_values(options)):
        return map(RowReader(options).read_item, job_rows(data))
    names = _columns_read(frame.names, options)
    _require_paths(frame, names, options.required_paths)
    try:
        Columns(frame.names, options)  # so that a refusal lists them all
        columns = Columns(names, options)
    except InvalidRow as error:
        raise Refused(str(error)) from None
    rest = replace(
        options, id_column=None, tenant_column=None, expect=None, pii_columns=(), required_paths=()
    )
    rows = (columns.job_row(cells) for cells in frame.rows(names))
    rows = rows if options.id_column else (row | {"id": None} for row in rows)
    empty = f"It has nothing in {listed(names)}. Fill it in, or drop the row."
    return map(
        RowReader(rest).read_item,
        (RawRow(line, row, empty if row["input"] is None else None) for line, row in enumerate(rows, 1)),
    )


def _reads_only_values(options: ReadOptions) -> bool:
    """Whether nothing refers to a series by its name."""
    return options.expected_columns == {"id", "input"} and set(options.required_paths) <= {"input"}


def _columns_read(names: list[str], options: ReadOptions) -> list[str]:
    """No other column is submitted, so a row is the same row whatever happens to those."""
    paths = options.required_paths
    if not paths or ("input" in paths and "input" not in names):
        return names
    wanted = options.expected_columns - {"id", "input"} | set(map(field_name, options.prompt_columns))
    return [name for name in names if field_name(name) in wanted]


def _require_paths(frame: "Frame", names: list[str], paths: Sequence[str]) -> None:
    """A struct may be missing from some rows. What no row has is a mistake."""
    for path in paths:
        scopes = ({"input": cells} | cells for cells in frame.rows(names))
        if all(lookup(scope, path) is MISSING for scope in scopes):
            remedy = did_you_mean(path, frame.names) or f" Its columns are {listed(frame.names)}."
            raise Refused(f"The prompt reads {quoted(path)}, which no row of the frame has.{remedy}")
