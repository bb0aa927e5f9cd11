"""What a reader is: it cuts a source into records, and knows nothing of what makes a job valid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from fleet.core.suggestions import quoted
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.files.source import Source
from fleet.jobs.field_names import field_name
from fleet.jobs.rows import RowDefaults

InputFormat: TypeAlias = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]


@dataclass(frozen=True)
class ReadOptions:
    defaults: RowDefaults = RowDefaults()
    id_column: str | None = None
    tenant_column: str | None = None
    pii_columns: tuple[str, ...] = ()
    limit: int | None = None  # as if the file ended after this many rows
    required_paths: tuple[str, ...] = ()  # what a prompt reads: "text", "input.text" or "input"
    expect: str | None = None  # the gold column, which moves from the input to the metadata
    attach: tuple[str, ...] = ()  # columns that name images or PDFs
    folder: Path = Path()  # where their paths start

    # Each of these settles something that is otherwise worked out from the file.
    input_format: InputFormat | None = None
    encoding: str | None = None
    delimiter: str | None = None  # one character, or "tab"
    sheet: str | None = None  # a name, or a position from 1
    header_row: int | None = None  # a line from 1; 0 says that there is no header
    rows_key: str | None = None  # the key, or a dotted path, of the list of rows in a JSON object

    tell: Callable[[str], None] = lambda _: None  # hears of each guess that the user should check

    def __post_init__(self) -> None:
        if self.expect and field_name(self.expect) in map(field_name, self.prompt_columns):
            raise Refused(
                f"The prompt reads {quoted(self.expect)}, which --expect keeps from the model. "
                "Take it out of the prompt. Nothing was submitted."
            )

    @cached_property
    def prompt_columns(self) -> frozenset[str]:
        """Every top-level name through which the prompt could be reading."""
        paths = {form for path in self.required_paths for form in (path, path.removeprefix("input."))}
        return frozenset(paths | {path.replace("[", ".").split(".")[0] for path in paths})

    @property
    def named_columns(self) -> list[str]:
        """Those that an option other than the prompt picks out."""
        named = (self.id_column, self.tenant_column, self.expect, *self.pii_columns, *self.attach)
        return [name for name in named if name]

    @cached_property
    def expected_columns(self) -> frozenset[str]:
        """Names that give a header away."""
        picked = (*self.named_columns, *self.prompt_columns)
        return frozenset({"id", "input", *(field_name(name) for name in picked if name)})


class RawRow(NamedTuple):
    line: int
    data: Json  # with a fault, as much as could be read
    fault: str | None = None


# Yields one RawRow for each row, good or bad. Raises UnreadableFile if the rows cannot be told apart.
Reader: TypeAlias = Callable[[Source, ReadOptions], Iterator[RawRow]]
