"""JSON Lines, objects printed one after another, and one array: all are values cut from a stream.

A loop over lines reads ordinary JSON Lines. The rest goes through a window on the text, and not through
ijson, which gives no line numbers, gives up at a raw tab in a string, a last comma or one row's NaN, and
reads a lone surrogate as "?".
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from fleet.core.decoding import UNDECODED
from fleet.core.json_text import InvalidJson, RepeatedKey, parse_json_at
from fleet.core.limits import MAX_ROW_BYTES
from fleet.core.suggestions import quoted
from fleet.files.records import RawRow, ReadOptions
from fleet.files.source import PIECE, UNDECODED_FAULT, Source, UnreadableFile, check_row_size
from fleet.jobs.checking import listed

_SPACE = re.compile(r"[\s\ufeff\x1a]*")  # with the marks that joining files leaves between rows
_END_OF_ROW = re.compile(r"[ \t]*+,?[ \t\x1a]*+(?:\n|(?=[{\ufeff])|\Z)")
_REQUESTS = re.compile(r'\s*\{\s*"requests"\s*:\s*(?=\[\s*\{\s*"(?:custom_id|params)")')
_INDENTED = re.compile(r'[^\n]*\n[ \t]+["}]|\{[ \t]*\n')
_NEVER_CLOSED = "The array is never closed. Check that the file is whole."
_LONGEST_TOKEN = 16  # an error this near the end of the text may be only a token cut in two
_MOST_TEXT_KEPT = 10_000  # of a row that is not JSON


class _NotJson(UnreadableFile):
    """In an array it ends the reading, since there is no telling where the next element starts."""


def json_rows(source: Source, options: ReadOptions) -> Iterator[RawRow]:
    head, rest = source.text(options.encoding, options.tell)
    cursor = _Cursor(chain([head], rest))
    if _REQUESTS.match(head):  # the body that Anthropic's batch API takes
        while cursor.take() != ":":
            pass
        return _elements(cursor, closing="}")
    return _elements(cursor) if _is_array(head) else _values(cursor)


def rows_under_key(source: Source, options: ReadOptions) -> Iterator[RawRow]:
    """The elements of the list at `rows_key`, in each of the file's objects: an API's pages may be joined."""
    head, rest = source.text(options.encoding, options.tell)
    cursor, wanted = _Cursor(chain([head], rest)), options.rows_key or ""
    while cursor.peek():
        line, seen = cursor.line, list[str]()
        if cursor.peek() not in "{[":
            raise UnreadableFile("This is not a JSON object. Remove what stands outside the braces.", line)
        if cursor.peek() == "{":
            yield from _members(cursor, wanted, "", seen)
        if wanted not in seen:
            remedy = f"Use one of {listed(seen)}" if seen else "Leave it out"
            raise UnreadableFile(f"--rows-key names {quoted(wanted)}, but no list is there. {remedy}.", line)


def _members(cursor: "_Cursor", wanted: str, prefix: str, lists_seen: list[str]) -> Iterator[RawRow]:
    """The rows at the wanted path within the object that starts here. Notes the path of each list met."""
    cursor.take()
    while cursor.peek() == '"':
        path = prefix + cursor.value(ends_row=False).data
        if cursor.take() != ":":
            raise UnreadableFile("The object needs a colon here. Add it.", cursor.line)
        if cursor.peek() == "[":
            lists_seen.append(path)
            yield from (row for row in _items(cursor) if path == wanted)
        elif cursor.peek() == "{" and wanted.startswith(f"{path}."):
            yield from _members(cursor, wanted, f"{path}.", lists_seen)
        else:
            cursor.value(ends_row=False)
        if cursor.peek() == ",":
            cursor.take()
    if cursor.take() != "}":
        raise UnreadableFile("The object is never closed. Check that the file is whole.", cursor.line)


def _is_array(head: str) -> bool:
    """A first line that is a whole list, with more lines after it, is a bad row of JSON Lines."""
    first, _, rest = head.lstrip().partition("\n")
    if not first.startswith("["):
        return False
    try:
        parse_json_at(first)
    except ValueError:
        return not (first.count("[") > 1 and rest.startswith("{"))
    return _SPACE.fullmatch(rest) is not None


def _values(cursor: "_Cursor") -> Iterator[RawRow]:
    while cursor.peek():
        line = cursor.line
        try:
            yield cursor.value(ends_row=True)
        except _NotJson as error:
            text, spans_lines = cursor.skip_row()
            place = f" (on line {error.line})" if spans_lines and error.line != line else ""
            yield RawRow(line, text[:_MOST_TEXT_KEPT], f"{error}{place}")
        yield from cursor.clean_lines()


def _elements(cursor: "_Cursor", closing: str = "") -> Iterator[RawRow]:
    yield from _items(cursor)
    if closing and cursor.take() != closing:
        raise UnreadableFile(_NEVER_CLOSED, cursor.line)
    if cursor.peek():
        raise UnreadableFile("More follows the end of the array. Move it inside, or remove it.", cursor.line)


def _items(cursor: "_Cursor") -> Iterator[RawRow]:
    cursor.take()
    while cursor.peek() not in ("]", ""):
        yield cursor.value(ends_row=False)
        if cursor.peek() == ",":
            cursor.take()
        elif cursor.peek() not in ("]", ""):
            raise UnreadableFile("The array needs a comma or a ] here. Add it.", cursor.line)
    if cursor.take() != "]":
        raise UnreadableFile(_NEVER_CLOSED, cursor.line)


class _Cursor:
    """A window on the text, which widens only while one value does not fit in it."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = _with_plain_newlines(pieces)
        self._put_back: list[str] = []  # last first
        self._text = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._move_to(space.end())
            if self._at < len(self._text) or not self._widen():
                return self._text[self._at : self._at + 1]

    def take(self) -> str:
        character = self.peek()
        self._at += len(character)
        return character

    def value(self, *, ends_row: bool) -> RawRow:
        """Read the value that starts here, or raise _NotJson without moving."""
        while True:
            try:
                data, end = parse_json_at(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_TOKEN
                if not (cut and self._widen()):
                    raise self._explained(error) from None
            except RepeatedKey as error:
                message = f"The key {quoted(error.key)} is given twice in one object. Keep one."
                raise _NotJson(message, self.line) from None
            except InvalidJson as error:
                raise _NotJson(
                    f"The row is past a limit: {error}. Flatten it, or put the number in quotes.", self.line
                ) from None
            else:
                if len(self._text) - end > _LONGEST_TOKEN or not self._widen():
                    break
        if ends_row:
            if not (ending := _END_OF_ROW.match(self._text, end)):
                raise _NotJson("The row has more text after its JSON. Write one object a line.", self.line)
            end = ending.end()
        damaged = self._text.find(UNDECODED, self._at, end) >= 0
        record = RawRow(self.line, data, UNDECODED_FAULT if damaged else None)
        self._move_to(end)
        return record

    def clean_lines(self) -> Iterator[RawRow]:
        """The quick way through ordinary JSON Lines. It stops before anything else, or the window's end."""
        text = self._text
        with suppress(ValueError):
            while (end := text.find("\n", self._at)) > self._at and text[end - 1] == "}":
                row = text[self._at : end]
                data, length = parse_json_at(row)
                if length < len(row) or UNDECODED in row:
                    return
                self._at = end + 1
                self.line += 1
                yield RawRow(self.line - 1, data)

    def skip_row(self) -> tuple[str, bool]:
        """Pass a broken row: one line or, if it is pretty-printed, all up to the next { at the margin."""
        while len(self._text) - self._at < 200 and self._widen():
            pass
        spans_lines = self._text[self._at] == "{" and _INDENTED.match(self._text, self._at) is not None
        ending = "\n{" if spans_lines else "\n"
        while (end := self._text.find(ending, self._at)) < 0:
            if not self._widen():
                end = len(self._text)
                break
        text = self._text[self._at : end]
        self._move_to(end)
        return text, spans_lines

    def _explained(self, error: json.JSONDecodeError) -> _NotJson:
        breaks = self._text.count("\n", self._at, error.pos)
        if (breaks and not _INDENTED.match(self._text, self._at)) or error.pos >= len(self._text):
            return _NotJson("The row's JSON stops before its end. Close its quotes and brackets.", self.line)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        column = error.pos - max(self._text.rfind("\n", self._at, error.pos), self._at - 1)
        return _NotJson(
            f"The row is not JSON: {cause[0].lower()}{cause[1:]} at character {column}. "
            'Write rows such as {"input": "Hello"}.',
            self.line + breaks,
        )

    def _move_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end
        if len(self._text) > 4 * PIECE:  # the parser's errors cost as much as the window is long
            starts = range(end, len(self._text), PIECE)
            self._put_back += [self._text[start : start + PIECE] for start in reversed(starts)]
            self._text, self._at = self._put_back.pop() if starts else "", 0

    def _widen(self) -> bool:
        """Read further ahead, pausing just past the row limit. False at the end of the text."""
        held = self._text[self._at :]
        check_row_size(held, self.line)
        to_limit = MAX_ROW_BYTES + PIECE - len(held)
        wanted = min(7 * len(held), to_limit) if to_limit >= 0 else 2**22
        more: list[str] = []
        while wanted >= 0 and (piece := self._put_back.pop() if self._put_back else next(self._pieces, "")):
            more.append(piece)
            wanted -= len(piece)
        if more:
            self._text, self._at = held + "".join(more), 0
        return bool(more)


def _with_plain_newlines(pieces: Iterator[str]) -> Iterator[str]:
    after_return = False
    for piece in filter(None, pieces):
        text = piece.removeprefix("\n") if after_return else piece
        after_return = piece.endswith("\r")
        if text:
            yield text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
