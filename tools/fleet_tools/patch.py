"""Unified diffs as models write them: the lines are usually right, and the numbers often are not.

So counts are ignored. A hunk applies at its stated line, or else at the one place where it matches.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fleet.toolkit.protocol import ToolError

_HUNK_HEADER = re.compile(r"@@(?:\s*-(\d{1,9}))?")
# Strict, because removing the line "-- x" and adding "++ y" looks much the same.
_FILE_HEADER = re.compile(r"^(?:--- (?:a/|/dev/null).*\n\+\+\+ .*\n@@|diff --git )", re.MULTILINE)
_LINE_END = re.compile(r"(\r?\n)")
_MOST_SEARCHES = 500  # each reads the whole file


@dataclass(slots=True)
class Hunk:
    stated_line: int | None
    lines: list[tuple[str, str]] = field(default_factory=list)  # each a sign and a text
    bare_ends: str = ""  # the signs of lines that are marked "No newline at end of file"

    @property
    def before(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "+"]

    def count(self, sign: str) -> int:
        return sum(line[0] == sign for line in self.lines)


def parse_patch(patch: str) -> list[Hunk]:
    patch = patch.replace("\r\n", "\n")
    first = re.search(r"^@@", patch, re.MULTILINE)
    if not first:
        raise ToolError('The patch has no hunks. Begin each with a line such as "@@ -12,3 +12,4 @@".')
    if _FILE_HEADER.search(patch, first.start()):
        raise ToolError("The patch changes more than one file. Send one call for each.")
    hunks: list[Hunk] = []
    for line in patch[first.start() :].rstrip("\n").split("\n"):
        if header := _HUNK_HEADER.match(line):
            hunks.append(Hunk(int(header[1]) if header[1] else None))
        elif line.startswith("\\") and hunks[-1].lines:
            hunks[-1].bare_ends += hunks[-1].lines[-1][0]
        elif line[:1] in " +-":  # an empty line is context that lost its space
            hunks[-1].lines.append((line[:1] or " ", line[1:]))
        else:
            raise ToolError(
                f'Hunk {len(hunks)} has a line that begins with none of " ", "+" and "-": {line!r}.'
            )
    if not any(hunk.count("+") or hunk.count("-") for hunk in hunks):
        raise ToolError('The patch changes nothing. Begin lines to add with "+", and to remove with "-".')
    return hunks


def apply_hunks(original: str, hunks: list[Hunk]) -> str:
    """Lines that stay keep their own endings, and new ones take that of the file's first line."""
    *parts, unended = _LINE_END.split(original)
    lines = list(zip(parts[::2], parts[1::2], strict=True))  # each a text and an ending
    newline = lines[0][1] if lines else "\n"
    ends_bare = bool(unended)
    if ends_bare:
        lines.append((unended, newline))

    placer = _Placer([text for text, _ in lines])
    placed = sorted((placer.place(hunk, number), number, hunk) for number, hunk in enumerate(hunks, 1))
    patched: list[tuple[str, str]] = []
    position = 0
    for start, number, hunk in placed:
        if start < position:
            raise ToolError(f"Hunk {number} overlaps another. Merge the two. Nothing was changed.")
        patched += lines[position:start]
        position = start
        for sign, text in hunk.lines:
            if sign != "-":
                patched.append((text, newline) if sign == "+" else lines[position])
            position += sign != "+"
        if hunk.bare_ends and position == len(lines):
            ends_bare = hunk.bare_ends != "-"
    patched += lines[position:]
    if ends_bare and patched:
        patched[-1] = (patched[-1][0], "")
    return "".join(text + ending for text, ending in patched)


class _Placer:
    """Finds where hunks belong among one file's lines."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts
        self._exact = _joined(texts)
        self._trimmed = _joined(map(str.rstrip, texts))
        self._searches = 0

    def place(self, hunk: Hunk, number: int) -> int:
        """The index of the line at which the hunk begins."""
        before, stated = hunk.before, hunk.stated_line
        if not before:  # a hunk that only adds goes after its stated line
            if not self._texts:
                return 0
            if stated is None or stated > len(self._texts):
                raise ToolError(
                    f"Hunk {number} has no context to place it by. Add some. Nothing was changed."
                )
            return stated
        if stated and self._texts[stated - 1 : stated - 1 + len(before)] == before:
            return stated - 1
        match self._search(before):
            case [start]:
                return start
            case [first, second]:
                raise ToolError(
                    f"Hunk {number} matches both at line {first + 1} and at line {second + 1}. "
                    "Give the right line number or more context. Nothing was changed."
                )
        raise ToolError(
            f"Hunk {number} does not match the file. Read it and copy its lines exactly. Nothing was changed."
        )

    def _search(self, wanted: list[str]) -> list[int]:
        """Spaces at the ends of lines count, unless nothing matches with them."""
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            raise ToolError(
                f"More than {_MOST_SEARCHES} hunks are not at their stated lines. "
                "Give the right line numbers, or send fewer hunks. Nothing was changed."
            )
        exact = _first_two(_joined(wanted), self._exact)
        return exact or _first_two(_joined(map(str.rstrip, wanted)), self._trimmed)


def _joined(texts: Iterable[str]) -> str:
    """Lines with a break on each side. Searching them as one text stays fast on repetitive files."""
    return "\n".join(["", *texts, ""])


def _first_two(needle: str, haystack: str) -> list[int]:
    """The indexes of the lines at which the first two matches begin."""
    first = haystack.find(needle)
    offsets = (first, haystack.find(needle, first + 1)) if first >= 0 else ()
    return [haystack.count("\n", 0, offset) for offset in offsets if offset >= 0]
