"""CSV and TSV as spreadsheets and scripts write them. Every cell stays the text that it was.

`csv.reader` parses quotes. Lines without any to speak of are split directly, which reads a file of long
prompts a quarter faster. `csv.Sniffer` is not used, since it knows nothing of titles and never says "unsure".
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from fleet.core.decoding import UNDECODED
from fleet.core.limits import MAX_ROW_BYTES
from fleet.core.suggestions import quoted
from fleet.files.records import RawRow, ReadOptions
from fleet.files.source import (
    MOST_ROW_CHARACTERS,
    UNDECODED_FAULT,
    Source,
    UnreadableFile,
    check_row_size,
)
from fleet.files.tables import (
    SAMPLE_ROWS,
    SAY_HEADER,
    Cells,
    header_index,
    is_blank,
    looks_like_data,
    names_a_column,
    records_of,
)

_DELIMITERS = "\t,;|"
_ONE_COLUMN = "\udcfe"  # a delimiter that no decoded text holds
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_QUOTING = 'Put the whole cell in quotes, and write each quote inside it twice ("").'


class _Score(NamedTuple):
    """How convincing a table a delimiter gives. Greater is better, and the first field counts most."""

    has_known_name: bool
    share_as_wide_as_header: float
    minus_titles: int


def csv_rows(source: Source, options: ReadOptions) -> Iterator[RawRow]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_ROW_CHARACTERS))
    head, rest = source.text(options.encoding, options.tell)
    hint = _SEP_LINE.match(head)
    lines = _lines(chain([head], rest))
    first_line = max(options.header_row or 1, 2 if hint else 1)
    for _ in islice(lines, first_line - 1):
        pass
    opening = _opening(lines)

    kind = options.input_format or source.suffix.removeprefix(".")
    if options.delimiter is not None:
        delimiter = _chosen(options.delimiter)
    else:
        delimiter = hint[1] if hint else _sniffed(opening, first_line, kind, options)
    spaced = _is_spaced(_glance(opening, first_line, delimiter), options)
    rows = _rows(chain(opening, lines), first_line, delimiter, spaced=spaced)
    return records_of(rows, options, ragged=False)


def _lines(pieces: Iterator[str]) -> Iterator[str]:
    """Lines with their endings."""
    unfinished: list[str] = []
    length = count = 0
    for piece in pieces:
        unfinished.append(piece)
        length += len(piece)
        if "\n" in piece or "\r" in piece:
            text = "".join(unfinished)
            check_row_size(text, count + 1)
            *lines, last = _split(text)  # the last may go on, or await its LF
            count += len(lines)
            yield from lines
            unfinished, length = [last], len(last)
        elif length > MOST_ROW_CHARACTERS:
            check_row_size("".join(unfinished), count + 1 + unfinished[0].endswith(("\n", "\r")))
    text = "".join(unfinished).rstrip("\x1a")
    check_row_size(text, count + 1)
    yield from _split(text)


def _split(text: str) -> list[str]:
    """Only CR and LF end a line. `splitlines` is the quicker way, but would also cut at these others."""
    if any(other in text for other in "\v\f\x1c\x1d\x1e\x85\u2028\u2029"):
        return io.StringIO(text, newline="").readlines()
    return text.splitlines(keepends=True)


def _opening(lines: Iterator[str]) -> list[str]:
    """Enough lines to tell the delimiter and the header by."""
    opening: list[str] = []
    length = 0
    for line in lines:
        opening.append(line)
        length += len(line)
        if len(opening) >= 4 * SAMPLE_ROWS or length > 2**20:
            break
    return opening


def _rows(lines: Iterator[str], number: int, delimiter: str, *, spaced: bool) -> Iterator[Cells]:
    held: list[str] = []  # the lines of this row that the parser has taken

    def feed() -> Iterator[str]:
        """The line at hand, then each further one that an open quote makes the parser ask for."""
        while (line := next(lines, None) if held else text) is not None:
            if not held:
                length, check_at = 0, MAX_ROW_BYTES
            held.append(line)
            length += len(line) + 4  # or millions of tiny lines could be held
            if length > check_at:
                check_at += 2**21
                check_row_size("    ".join(held), number, " Or a quote opens here and is not closed.")
            yield line

    parser = csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=spaced)
    honour_quotes, after_gap = True, False
    while (text := next(lines, None)) is not None:
        fault, held = None, []
        cells = None if spaced else _simple_cells(text, delimiter, honour_quotes=honour_quotes)
        if cells is None:
            try:
                cells = next(parser)
                text = "".join(held)
            except csv.Error:
                cells = text.rstrip("\r\n").split(delimiter)
                if delimiter in ("\t", _ONE_COLUMN) and len(held) == 1:
                    pass  # a cell that merely starts with a quotation, from a program that quotes nothing
                elif delimiter == "\t" and honour_quotes:  # the same program: read on, taking quotes for text
                    lines, held, honour_quotes = chain(held[1:], lines), [text], False
                    parser = csv.reader(feed(), parser.dialect)
                elif len(held) > 1:
                    raise UnreadableFile(
                        f"A quote opens here and is not closed. {_QUOTING}", number
                    ) from None
                else:
                    fault = f"A quoted cell does not end with its closing quote. {_QUOTING}"
        if cells and (cells[0].strip() or not is_blank(cells)):
            yield Cells(number, cells, UNDECODED_FAULT if UNDECODED in text else fault, after_gap)
            after_gap = False
        else:
            after_gap = True
        number += len(held) or 1


def _simple_cells(text: str, delimiter: str, *, honour_quotes: bool) -> list[str] | None:
    """Most lines have no quotes, or one pair around the last cell, and need no parser."""
    before, quote, after = text.partition('"')
    if not (quote and honour_quotes):
        return text.rstrip("\r\n").split(delimiter)
    inside, closing, ending = after.partition('"')
    cells = before.split(delimiter)
    if cells[-1] or not closing or ending.strip("\r\n"):
        return None
    cells[-1] = inside
    return cells


def _chosen(option: str) -> str:
    names = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "none": _ONE_COLUMN}
    delimiter = names.get(option.lower(), option)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UnreadableFile(
            f"--delimiter {quoted(option)} cannot part cells. Give one character, tab or none."
        )
    return delimiter


def _glance(opening: list[str], first_line: int, delimiter: str) -> list[Cells]:
    """The first rows as a delimiter would cut them, however badly it fits."""
    parser = csv.reader(opening, delimiter=delimiter)
    rows: list[Cells] = []
    line, after_gap = first_line, False
    for cells in parser:
        if not is_blank(cells) and "".join(cells).strip(_DELIMITERS + ' "'):
            rows.append(Cells(line, cells, None, after_gap))
        line, after_gap = first_line + parser.line_num, not rows or rows[-1].line != line
    return rows[:SAMPLE_ROWS]


def _is_spaced(rows: list[Cells], options: ReadOptions) -> bool:
    """Whether a space follows the delimiters, as in a file typed by hand, and so is not part of a cell."""
    table = rows[header_index(rows, options) :]
    spaced = [any(cell.startswith(" ") for cell in row.cells[1:]) for row in table[1:] if row.cells[1:]]
    names = [name for row in table[:1] for name in row.cells[1:] if name]
    return bool(names) and all(name.startswith(" ") for name in names) and 2 * sum(spaced) >= len(spaced)


def _sniffed(opening: list[str], first_line: int, kind: str, options: ReadOptions) -> str:
    """The delimiter that gives the most convincing table, or the one that leaves a single column."""
    whole = _glance(opening, first_line, _ONE_COLUMN)
    if not whole:
        return ","
    tables = {d: _glance(opening, first_line, d) for d in _DELIMITERS}
    scores = {d: score for d, rows in tables.items() if rows and (score := _score(rows, options))}
    if kind == "tsv" and "\t" in scores:
        return "\t"
    named_alone = names_a_column(whole[header_index(whole, options)], options)
    if not scores or (named_alone and not any(score.has_known_name for score in scores.values())):
        if not named_alone and kind not in ("csv", "tsv") and options.header_row is None:
            raise UnreadableFile(
                f"This is neither JSON nor a table with a header. {SAY_HEADER}", whole[0].line
            )
        return _ONE_COLUMN

    best, *tied = (d for d in scores if scores[d] == max(scores.values()))
    if tied and best != "\t":
        raise UnreadableFile(
            f"Both {quoted(best)} and {quoted(tied[0])} could part its cells. Say which with --delimiter."
        )
    titles = -scores[best].minus_titles
    if titles and not scores[best].has_known_name and not _has_plain_title(tables[best], titles):
        raise UnreadableFile(
            f"This line could be a title, or the header of one column whose cells hold {quoted(best)}. "
            "Give --header-row N for a title, or --delimiter none for one column.",
            whole[0].line,
        )
    return best


def _score(rows: list[Cells], options: ReadOptions) -> _Score | None:
    """None if the rows are no table of several columns."""
    index = header_index(rows, options)
    header, below = rows[index], rows[index + 1 :]
    if len(header.cells) < 2:
        return None
    known = names_a_column(header, options)
    fitting = sum(len(row.cells) == len(header.cells) for row in below) / len(below) if below else 0
    if (index or options.header_row == 0) and not known and fitting < 0.8:
        return None
    return _Score(known, round(fitting, 1), -index)


def _has_plain_title(rows: list[Cells], index: int) -> bool:
    title, header = rows[0], rows[index]
    if header.after_gap or len(title.cells) > 1:
        return True
    is_prose = any(cell.startswith(" ") or len(cell.split()) > 3 for cell in header.cells)
    return " " in title.cells[0].strip() and not is_prose and not looks_like_data(header, rows[index + 1 :])
