"""JSON inside text: reading through its escapes, and knowing whether a place is inside a string.

Neither parses anything, so both work on JSON that is nested in strings, cut short or set in prose.
"""

import re
from bisect import bisect_right

# However many backslashes nesting has piled up, they stand for one character.
_ESCAPE = re.compile(
    r'\\\\*+(?:u([dD][89abAB][0-9a-fA-F]{2})\\++u([dD][c-fC-F][0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|(["/nrtbf]))?'
)
_SHORT = {'"': '"', "/": "/", "n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", None: "\\"}
_QUOTING = re.compile(r'\\++"?|["\n]')


def _character(escape: re.Match[str]) -> str:
    high, low, code, short = escape.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    return chr(int(code, 16)) if code else _SHORT[short]


def unescape(text: str) -> str:
    return _ESCAPE.sub(_character, text)


class Unescaped:
    """A text with its escapes decoded, and the way back to positions in the original."""

    __slots__ = ("_after", "_shift", "text")

    def __init__(self, raw: str) -> None:
        self._after = [0]  # the position after each decoded character
        self._shift = [0]  # how much further on the same place is in the original
        self.text = _ESCAPE.sub(self._decode, raw) if "\\" in raw else raw

    def _decode(self, escape: re.Match[str]) -> str:
        self._after.append(escape.start() - self._shift[-1] + 1)
        self._shift.append(escape.end() - self._after[-1])
        return _character(escape)

    def original(self, position: int) -> int:
        return position + self._shift[bisect_right(self._after, position) - 1]


class Quoting:
    """Follows a text, fed in pieces of any size, into and out of double-quoted strings."""

    __slots__ = ("backslashes", "closed", "depth")

    def __init__(self) -> None:
        self.depth = 0  # how many strings enclose this place
        self.closed = False  # whether the last quote ended a string
        self.backslashes = 0  # how many end the text so far

    def feed(self, text: str) -> None:
        if not text:
            return
        carried, self.backslashes = self.backslashes, 0
        for mark in _QUOTING.finditer(text):
            run = mark[0].count("\\") + (carried if mark.start() == 0 else 0)
            if mark[0] == "\n":
                self.depth, self.closed = 0, False  # no JSON string spans lines
            elif mark[0][-1] == '"':
                level = (~run & (run + 1)).bit_length() - 1  # a quote n strings deep has 2**n - 1 backslashes
                self.closed = level < self.depth
                self.depth = level if self.closed else level + 1
            elif mark.end() == len(text):
                self.backslashes = run

    @property
    def quote(self) -> str:
        """How a quote that opens a string is written here."""
        return "\\" * ((1 << self.depth) - 1) + '"'
