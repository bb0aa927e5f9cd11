"""Results as a table, in which the fields of object inputs and outputs have columns of their own.

The columns are known only once every result has been seen, so rows wait in a temporary file.
"""

import csv
import pickle
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TypeAlias

from fleet.core.jobs import Result
from fleet.core.values import Json, as_text, well_formed
from fleet.jobs.field_names import field_name

Column: TypeAlias = tuple[str, str]  # a group ("", "input" or "output") and a name within it

MOST_FIELD_COLUMNS = 1000  # of the input, and again of the output
_CHUNK_BYTES = 2**22
_BEFORE_FIELDS = ("status", "stop_reason", "output")
_AFTER_FIELDS = (
    *("error", "model", "input_tokens", "output_tokens", "cost", "model_calls", "tool_calls"),
    *("tool_errors", "nudges", "run_id", "definition"),
)
_OCCASIONAL = ("metadata", "artifacts", "warnings", "response")
_FORMULA = re.compile(r"[\t\r]|[\s\x00]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)*(?:[eE][+-]?[0-9]+)?%?")


class ResultTable:
    def __init__(
        self,
        rows: Iterable[tuple[Result, Json]],
        spool: IO[bytes],
        *,
        keep_input: bool,
        output_fields: Iterable[str] = (),
        gold: str | None = None,
    ) -> None:
        """`output_fields` have columns even if no output has them. `gold` is an input that the metadata holds."""
        self._spool, self._gold = spool, field_name(gold) if gold and keep_input else None
        self._fields: dict[str, dict[str, None]] = {"input": {}, "output": dict.fromkeys(output_fields)}
        self._seen: set[Column] = set()
        self._count = 0
        for result, given in rows:
            cells = self._cells(result, given if keep_input else None)
            self._seen.update(cells)
            pickle.dump(cells, spool)
            self._count += 1

        self.columns: list[Column] = [
            ("", "id"),
            *self._if_seen(["input"]),
            *(("input", name) for name in self._fields["input"]),
            *(("", name) for name in _BEFORE_FIELDS),
            *(("output", name) for name in self._fields["output"]),
            *(("", name) for name in _AFTER_FIELDS),
            *self._if_seen(_OCCASIONAL),
        ]

    @property
    def header(self) -> list[str]:
        """A field goes by its own name if that is free, and otherwise as input.NAME or output.NAME."""
        names = {column: column[1] for column in self.columns if not column[0]}
        taken = set(names.values())
        for group, name in self.columns:
            if group:
                title = well_formed(name)
                while not title.strip() or title.strip().lower() in taken:
                    title = f"{group}.{title}"
                names[group, name] = title
                taken.add(title.strip().lower())
        return [names[column] for column in self.columns]

    def __iter__(self) -> Iterator[list[Json]]:
        self._spool.seek(0)
        for _ in range(self._count):
            yield list(map(pickle.load(self._spool).get, self.columns))

    def chunks(self) -> Iterator[list[tuple[Json, ...]]]:
        """A bounded number of rows at a time, by column."""
        rows, start = [], 0
        for number, row in enumerate(self, 1):
            rows.append(row)
            if number == self._count or self._spool.tell() - start > _CHUNK_BYTES:
                yield list(zip(*rows, strict=True))
                rows, start = [], self._spool.tell()

    def _if_seen(self, names: Iterable[str]) -> list[Column]:
        return [("", name) for name in names if ("", name) in self._seen]

    def _cells(self, result: Result, given: Json) -> dict[Column, Json]:
        row: dict[str, Json] = dict(result.to_row())
        row |= row.pop("usage")
        row["nudges"] = row["nudges"] or None
        cells = {("", name): cell for name, cell in row.items()}
        self._spread("output", result.output, cells)
        if not self._spread("input", given, cells) and given is not None:
            cells["", "input"] = given
        if self._gold and isinstance(metadata := result.metadata, dict):
            self._spread("input", {k: v for k, v in metadata.items() if field_name(k) == self._gold}, cells)
        return cells

    def _spread(self, group: str, data: Json, cells: dict[Column, Json]) -> bool:
        """Give each field of an object its column. False if it is no object, or they do not all fit."""
        if not isinstance(data, dict):
            return False
        known = self._fields[group]
        for name, cell in data.items():
            if name not in known and len(known) < MOST_FIELD_COLUMNS:
                known[name] = None
            if name in known:
                cells[group, name] = cell
        return data.keys() <= known.keys()


def write_csv(
    header: Sequence[str],
    rows: Iterable[Sequence[Json]],
    stream: IO[str],
    delimiter: str = ",",
    *,
    raw: bool = False,
) -> int:
    """Unless `raw`, no text can be taken for a formula. Returns how many cells were changed to that end."""
    changed = 0

    def written(cell: Json) -> str:
        nonlocal changed
        text = "" if cell is None else well_formed(as_text(cell))
        if raw or not _FORMULA.match(text) or _NUMBER.fullmatch(text):
            return text
        changed += 1
        return f"'{text}"

    writer = csv.writer(stream, delimiter=delimiter)
    writer.writerow(map(written, header))
    writer.writerows(map(written, row) for row in rows)
    return changed
