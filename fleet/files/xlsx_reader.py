"""One worksheet of an xlsx file, as rows of text.

The XML is walked here, and openpyxl reads the dates and escapes. Its `load_workbook`, even read-only, holds
all of a workbook's text in memory, drops "x005F_" from text, reads a formula that was never calculated as
an empty cell, and fails on Strict Open XML and on flaws in fonts and fills.
"""

import posixpath
import re
import zipfile
import zlib
from array import array
from collections.abc import Callable, Iterator
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, TypeAlias, cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.utils.escape import unescape

from fleet.core.suggestions import quoted
from fleet.core.values import well_formed
from fleet.files.records import RawRow, ReadOptions
from fleet.files.source import (
    EXPANDS_TOO_MUCH,
    MOST_EXPANSION,
    MOST_ROW_CHARACTERS,
    PIECE,
    Source,
    UnreadableFile,
)
from fleet.files.tables import Cells, is_blank, looks_like_data, names_a_column, records_of, sample_of
from fleet.jobs.checking import TOO_LARGE, listed

NumberFormat: TypeAlias = Callable[[str], str]

_ALWAYS_ALLOWED_BYTES = 32 * 2**20
_EXPANDS_TOO_MUCH = f"{EXPANDS_TOO_MUCH} If that is intended, save it as CSV."
_MOST_TAGS_IN_A_ROW = 500_000
_NOTES = re.compile(r"\b(notes?|read ?me|about|info|instructions?|cover)\b", re.IGNORECASE)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_XML_DAMAGE = (ParseError, LookupError, ValueError, OverflowError)


def xlsx_rows(source: Source, options: ReadOptions) -> Iterator[RawRow]:
    try:
        with zipfile.ZipFile(source.seekable()) as archive, SpooledTemporaryFile(2**24) as texts:
            book = _Workbook(archive, texts)
            first_line = options.header_row or 1
            rows = (row for row in book.rows(book.sheet(options)) if row.line >= first_line)
            yield from records_of(rows, options, ragged=True)
    except (*_ZIP_DAMAGE, *_XML_DAMAGE):
        raise UnreadableFile(
            "It is not an xlsx workbook, or is damaged. Save it again as xlsx or CSV."
        ) from None


def _is_note(name: str, sample: list[Cells], options: ReadOptions) -> bool:
    """A few lines of prose down one column, which no header introduces."""
    if len(sample) > 10 or any(len(row.cells) > 1 or names_a_column(row, options) for row in sample):
        return False
    return len(sample) == 1 or bool(_NOTES.search(name)) or looks_like_data(sample[0], [])


class _Workbook:
    def __init__(self, archive: zipfile.ZipFile, texts: IO[bytes]) -> None:
        self._archive = archive
        parts = archive.infolist()
        # The zip module stops at the size that a part declares, so these figures cannot lie.
        self._room = max(_ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * sum(part.compress_size for part in parts))
        if any(p.file_size > max(_ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * p.compress_size) for p in parts):
            raise UnreadableFile(_EXPANDS_TOO_MUCH)

        (book,) = self._related("", "officeDocument").values()
        self._epoch = WINDOWS_EPOCH
        self._sheets: dict[str, str] = {}  # parts by name
        self._hidden: set[str] = set()
        self._read_sheets(book)
        self._formats: list[NumberFormat] = []
        for part in self._related(book, "styles").values():
            self._read_formats(part)
        self._texts = texts
        self._text_ends = array("Q", [0])
        for part in self._related(book, "sharedStrings").values():
            for item in self._elements(part, "si"):
                self._text_ends.append(self._text_ends[-1] + texts.write(_text_of(item).encode()))

    def sheet(self, options: ReadOptions) -> str:
        """The part that holds the chosen sheet, or else the only visible one with more than notes in it."""
        names, wanted = list(self._sheets), options.sheet
        if wanted is None:
            used, tables = [], []
            for name in (name for name in names if name not in self._hidden):
                if sample := sample_of(self.rows(self._sheets[name]))[0]:
                    used.append(name)
                    tables += [] if _is_note(name, sample, options) else [name]
            if len(used) > 1 and len(tables) != 1:
                raise UnreadableFile(f"It has the sheets {listed(used)}. Choose one with --sheet.")
            if len(used) > 1:
                options.tell(f"Took {quoted(tables[0])} for the sheet of jobs. If not, use --sheet.")
            return self._sheets[(tables or used or names)[0]]
        for position, name in enumerate(names, 1):
            if name.strip().lower() == wanted.strip().lower() or (
                wanted == str(position) and wanted not in names
            ):
                return self._sheets[name]
        raise UnreadableFile(f"It has no sheet {quoted(wanted)}. Give --sheet one of {listed(names)}.")

    def rows(self, part: str) -> Iterator[Cells]:
        line = last_line = 0
        for row in self._elements(part, "row", until="sheetData"):
            line = int(row.get("r") or line + 1)
            cells, fault = self._cells(row, line)
            if fault or not is_blank(cells):
                yield Cells(line, cells or [""], fault, after_gap=line > last_line + 1)
                last_line = line

    def _cells(self, row: Element, line: int) -> tuple[list[str], str | None]:
        cells: list[str] = []
        fault = None
        column = length = 0
        for cell in row:
            place = cell.get("r")
            column = column_index_from_string(place.rstrip("0123456789")) if place else column + 1
            text = self._value(cell)
            if text is None:
                fault = (
                    f"Cell {quoted(place or str(column))} is a formula that was never calculated. "
                    "Open the file in a spreadsheet program and save it."
                )
            elif text:
                cells += [""] * (column - len(cells))
                cells[column - 1] = text
                if (length := length + len(text)) > MOST_ROW_CHARACTERS:
                    raise UnreadableFile(TOO_LARGE, line)
        self._room -= length + len(cells)  # cells can repeat one shared text without end
        if self._room < 0:
            raise UnreadableFile(_EXPANDS_TOO_MUCH)
        return cells, fault

    def _value(self, cell: Element) -> str | None:
        kind = cell.get("t", "n")
        children = {_name(child): child for child in cell}
        if "is" in children:
            return _text_of(children["is"])
        stored = children["v"].text if "v" in children else None
        if not stored:
            return None if "f" in children and not (kind == "str" and "v" in children) else ""
        if kind == "s":
            start, end = self._text_ends[int(stored)], self._text_ends[int(stored) + 1]
            self._texts.seek(start)
            return self._texts.read(end - start).decode()
        if kind == "b":
            return "TRUE" if stored in ("1", "true") else "FALSE"
        if kind == "n":
            style = int(cell.get("s", 0))
            return self._formats[style](stored) if style < len(self._formats) else _number(stored)
        return stored.removesuffix("T00:00:00") if kind == "d" else well_formed(unescape(stored))

    def _read_sheets(self, book: str) -> None:
        parts = self._related(book, "worksheet")
        for element in self._elements(book, "workbookPr", "sheet"):
            if element.get("date1904") in ("1", "true"):
                self._epoch = MAC_EPOCH
            link = next((value for key, value in element.items() if key.endswith("}id")), None)
            if link in parts:
                self._sheets[element.attrib["name"]] = parts[link]
                if element.get("state", "visible") != "visible":
                    self._hidden.add(element.attrib["name"])

    def _read_formats(self, part: str) -> None:
        codes = {str(number): code for number, code in BUILTIN_FORMATS.items()}
        for group in self._elements(part, "numFmts", "cellXfs"):
            if _name(group) == "numFmts":
                codes |= {entry.attrib["numFmtId"]: entry.get("formatCode", "") for entry in group}
            else:
                self._formats = [self._format(codes.get(xf.get("numFmtId", "0"), "")) for xf in group]

    def _format(self, code: str) -> NumberFormat:
        """A format is followed only where it carries meaning: a date, a percentage or leading zeros."""
        if is_timedelta_format(code):
            return _duration
        if is_date_format(code):
            return partial(_date, epoch=self._epoch)
        if re.fullmatch(r"0[-0 ]{0,38}0", picture := re.sub(r'[\\"]', "", code)):
            return partial(_in_picture, picture=picture)
        if re.fullmatch(r"[#,]*0(\.[0#]+)?(\\? )?%", code.partition(";")[0]):
            return lambda stored: f"{_number(repr(float(stored) * 100))}%"
        return _number

    def _related(self, part: str, kind: str) -> dict[str, str]:
        """The parts of one kind that a part links to, by the link's id."""
        folder, name = posixpath.split(part)
        return {
            link.attrib["Id"]: posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
            for link in self._elements(posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship")
            if link.get("Type", "").endswith(f"/{kind}")
        }

    def _elements(self, part: str, *names: str, until: str = "") -> Iterator[Element]:
        """Each element with one of these names. It is dropped afterwards, and may be only so large."""
        parser: XMLPullParser[Element] = XMLPullParser(("start", "end"))
        open_elements: list[Element] = []
        inside = held_bytes = held_tags = 0
        with self._archive.open(part) as stream:
            while piece := stream.read(max(PIECE, held_bytes // 4)):
                held_bytes, held_tags = held_bytes + len(piece), held_tags + piece.count(b"<")
                if held_bytes > MOST_ROW_CHARACTERS or held_tags > _MOST_TAGS_IN_A_ROW:
                    raise UnreadableFile(TOO_LARGE)
                if b"<!DOCTYPE" in piece:
                    raise ParseError
                parser.feed(piece)
                for event, element in cast("Iterator[tuple[str, Element]]", parser.read_events()):
                    name = _name(element)
                    if event == "start":
                        open_elements.append(element)
                        inside += name in names
                        continue
                    open_elements.pop()
                    if name == until:
                        return
                    if name in names:
                        inside -= 1
                        yield element
                    if not inside and open_elements:
                        del open_elements[-1][:]
                        held_bytes, held_tags = 0, len(open_elements)
            parser.close()


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text_of(item: Element) -> str:
    """Plain text, or the runs of formatted text, without the phonetic guides."""
    nodes = (node for child in item if _name(child) != "rPh" for node in child.iter())
    return well_formed(unescape("".join(node.text or "" for node in nodes if _name(node) == "t")))


def _number(stored: str) -> str:
    """As it was typed: a spreadsheet keeps 15 digits, and stores 0.3 as 0.29999999999999999."""
    if stored.isdecimal():
        return stored
    rounded = f"{float(stored):.15g}"
    return f"{Decimal(rounded):f}" if 1e-20 < abs(float(stored)) < 1e21 else rounded


def _in_picture(stored: str, picture: str) -> str:
    """A postcode or the like, as 00000-0000 shows it."""
    digits = _number(stored).zfill(picture.count("0"))
    if not digits.isdecimal() or len(digits) > picture.count("0"):
        return digits
    return picture.replace("0", "{}").format(*digits)


def _date(stored: str, epoch: datetime) -> str:
    try:
        moment = from_excel(float(stored), epoch)
    except (OverflowError, ValueError):
        return _number(stored)
    is_day = isinstance(moment, datetime) and moment.time() == time()
    return str(moment).removesuffix(" 00:00:00") if is_day else str(moment)


def _duration(stored: str) -> str:
    seconds = round(abs(float(stored)) * 86_400)
    return f"{'-' * stored.startswith('-')}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
