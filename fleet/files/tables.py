"""What CSV files and worksheets share: finding the header, and naming each row's cells by it.

A wrong guess here would lose a row or feed a model the wrong column without a word. So a line is
passed over as a title only on evidence, and a table that can be read two ways is refused.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from fleet.core.limits import MAX_ROW_BYTES
from fleet.core.suggestions import quoted
from fleet.files.records import RawRow, ReadOptions
from fleet.files.source import UnreadableFile
from fleet.jobs.checking import listed
from fleet.jobs.field_names import field_name

SAMPLE_ROWS = 60
SAY_HEADER = "Say which line names the columns with --header-row N, or that none does with --header-row 0."
_MOST_TITLE_ROWS = 20


class Cells(NamedTuple):
    line: int
    cells: list[str]
    fault: str | None = None
    after_gap: bool = False  # a blank row is above it


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def names_a_column(row: Cells, options: ReadOptions) -> bool:
    return any(field_name(cell) in options.expected_columns for cell in row.cells)


def header_index(sample: Sequence[Cells], options: ReadOptions) -> int:
    """Which of a table's first rows names its columns. The rows above that one are titles."""
    if options.header_row is not None:
        return 0
    top = sample[:_MOST_TITLE_ROWS]
    for index, row in enumerate(top):
        if names_a_column(row, options) and _can_follow_titles(top, index, options):
            return index
    first = next((index for index, row in enumerate(top) if not _is_title(row)), None)
    if first is None:
        return 0
    # Lines such as "Exported by, Accounts" stand above a gap, and are narrower than the table below it.
    below = next((index for index in range(first + 1, len(top)) if top[index].after_gap), None)
    if below and below - first <= 5 and _starts_a_wider_table(top, below):
        return below
    is_set_apart = (first == 1 or top[first].after_gap) and _filled(top[first]) > 1 and _is_heading(top[0])
    return first if 0 < first <= 5 and (is_set_apart or _starts_a_wider_table(top, first)) else 0


def _is_heading(row: Cells) -> bool:
    return " " in "".join(row.cells).strip()


def _starts_a_wider_table(top: Sequence[Cells], index: int) -> bool:
    """One wide row may be only a job with a note beside it, so rows below it must be wider too."""
    widest_above = max(map(_filled, top[:index]))
    wider = [_filled(row) > widest_above for row in top[index + 1 :]]
    enough = 1 if top[index].after_gap else max(1, len(wider) / 2)
    return _filled(top[index]) > widest_above and sum(wider) >= enough


def _can_follow_titles(top: Sequence[Cells], index: int, options: ReadOptions) -> bool:
    """A cell of data may happen to say "id", so the rows above must not look like a table themselves."""
    row, widest_above = top[index], max(map(_filled, top[:index]), default=0)
    known = sum(field_name(cell) in options.expected_columns for cell in row.cells)
    if index == 0 or known > 1 or _starts_a_wider_table(top, index):
        return True
    if widest_above < _filled(row):
        return row.after_gap or widest_above == 1
    if widest_above != 1:
        return False
    if _is_heading(top[0]):
        return index == 1 or row.after_gap
    return index == 1 and top[0].cells[0].istitle()


def _filled(row: Cells) -> int:
    return sum(1 for cell in row.cells if cell.strip())


def _is_title(row: Cells) -> bool:
    """A lone cell, unless it is the last: that is a header beside a data frame's unnamed index."""
    return _filled(row) == 1 and not (
        len(row.cells) == 2 and row.cells[1].strip() and " " not in row.cells[1]
    )


def looks_like_data(header: Cells, below: Sequence[Cells]) -> bool:
    """Whether taking this row for the header would probably lose the first job."""
    cells = [cell.strip() for cell in header.cells if cell.strip()] or [""]
    is_long, is_sentence = len(cells[0].split()) > 3, cells[0].endswith((".", "?", "!"))
    # A survey's header has questions too, but seldom with only sentences under the first.
    has_prose_below = bool(below) and all(len(row.cells[0].split()) > 2 for row in below[:5])
    if len(cells) == 1 and (is_long or is_sentence):
        return True
    if is_long and is_sentence and has_prose_below:
        return True
    if any(re.fullmatch(r"[^@\s]+@[^@\s]+\.\w+", cell[:200]) for cell in cells):
        return True
    # "T-1" above "T-2" and "T-3" is an id, and not a name.
    shapes = [re.sub(r"\d+", "0", row.cells[0][:100]) for row in (header, *below[:3])]
    return "0" in shapes[0] and len(set(shapes)) == 1 and (bool(below) or shapes[0] == "0")


def sample_of(rows: Iterator[Cells]) -> tuple[list[Cells], Iterator[Cells]]:
    """The first rows and the rest. A fault met while looking ahead waits, as --limit may stop short of it."""
    sample: list[Cells] = []
    length = 0
    try:
        for row in islice(rows, SAMPLE_ROWS):
            sample.append(row)
            if (length := length + sum(map(len, row.cells))) > MAX_ROW_BYTES:
                break
    except UnreadableFile as error:
        if len(sample) < 2:
            raise
        return sample, _raising(error)
    return sample, rows


def _raising(error: UnreadableFile) -> Iterator[Cells]:
    yield from ()
    raise error


def records_of(rows: Iterator[Cells], options: ReadOptions, *, ragged: bool) -> Iterator[RawRow]:
    """Blank rows are already left out. In a `ragged` table, a row's last empty cells may be absent."""
    sample, rest = sample_of(rows)
    if not sample:
        return
    header, sample = _header_and_rows(sample, options)
    names, unnamed = _column_names(header)
    width, last_name = len(names), header.cells[-1]
    first_names = {form.format(header.cells[0]) for form in ("{}", "\ufeff{}", '\ufeff"{}"')}
    place = f"the header on line {header.line}" if header.line else "the table"
    expected = f"{place} has {width} ({listed(names)})"
    for line, cells, fault, _ in chain(sample, rest):
        if cells[-1] == last_name and width > 1 and cells[0] in first_names and _repeats(header, cells):
            continue  # exports that were joined end to end
        if len(cells) < width and ragged:
            cells += [""] * (width - len(cells))
        if len(cells) != width and not fault:
            fault = _misfit(cells, width, expected)
        data = dict(zip(names, cells, strict=False))
        if unnamed:
            data = {name: cell for name, cell in data.items() if cell or name not in unnamed}
        if fault:
            data |= {f"column_{n + 1}": cells[n] for n in range(width, min(len(cells), width + 100))}
        yield RawRow(line, data, fault)


def _header_and_rows(sample: list[Cells], options: ReadOptions) -> tuple[Cells, list[Cells]]:
    """Titles are dropped. A table with no header gets one that is made up, on line 0."""
    if options.header_row == 0:
        width = max(len(row.cells) for row in sample)
        return Cells(0, ["input"] if width == 1 else [f"column_{n + 1}" for n in range(width)]), sample
    index = header_index(sample, options)
    header, below = sample[index], sample[index + 1 :]
    _check_header(header, below, options)
    if options.header_row is None and (index or not names_a_column(header, options)):
        titles = ", and what is above it for a title" if index else ""
        shown = listed([cell.strip() for cell in header.cells if cell.strip()])
        options.tell(f"Took line {header.line} for the header ({shown}){titles}. If not, use --header-row.")
    return header, below


def _repeats(header: Cells, cells: list[str]) -> bool:
    """The first cell is not compared, since it may have its file's byte-order mark."""
    return len(cells) == len(header.cells) and cells[1:] == header.cells[1:]


def _check_header(header: Cells, below: Sequence[Cells], options: ReadOptions) -> None:
    if header.fault:
        raise UnreadableFile(header.fault, header.line)
    if options.header_row not in (None, header.line):
        raise UnreadableFile(
            f"The header cannot be here: the line is blank. {SAY_HEADER}", options.header_row
        )
    if any(re.search(r"[\x00-\x08\x0e-\x1f]", cell) for cell in header.cells):
        raise UnreadableFile(
            "This is not text. Give JSON Lines, JSON, CSV, TSV, xlsx or Parquet.", header.line
        )
    if options.header_row is not None or names_a_column(header, options):
        return
    if looks_like_data(header, below):
        raise UnreadableFile(f"This line looks like a job, not like a header. {SAY_HEADER}", header.line)
    if below and names_a_column(below[0], options):
        raise UnreadableFile(
            f"The header could be this line or line {below[0].line}. {SAY_HEADER}", header.line
        )


def _column_names(header: Cells) -> tuple[list[str], set[str]]:
    """Every column's name, and those of them that were made up because the header has none."""
    given = [cell.strip() for cell in header.cells]
    while not given[-1]:
        given.pop()
    names = [name or f"column_{index + 1}" for index, name in enumerate(given)]
    counts = Counter("id" if field_name(name) == "id" else name for name in names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UnreadableFile(f"Two columns are named {quoted(repeated[0])}. Rename one.", header.line)
    return names, {name for name, cell in zip(names, given, strict=True) if not cell}


def _misfit(cells: list[str], width: int, expected: str) -> str | None:
    """The fault of a row of the wrong width. Blank cells past the last column are none."""
    if len(cells) > width and is_blank(cells[width:]):
        return None
    remedy = (
        "Name every column, and quote any cell that holds the delimiter"
        if len(cells) > width
        else "Keep the delimiters of empty cells, and quote any cell that holds a line break"
    )
    return (
        f"The row has {len(cells)} cell{'s' * (len(cells) != 1)}, but {expected}. "
        f"{remedy}; or see --delimiter and --header-row."
    )
