"""Unified diffs as models write them: the lines are usually right, and the numbers often are not.

So counts are ignored. A hunk applies at its stated line, or else at the one place where it matches.
"""

import re
from dataclasses import dataclass, field

from fleet.toolkit.protocol import ToolError

_HUNK_HEADER = re.compile(r"@@(?:\s*-(\d{1,9}))?")
# Strict, because removing the line "-- x" and adding "++ y" looks much the same.
_FILE_HEADER = re.compile(r"^(?:--- (?:a/|/dev/null).*\n\+\+\+ .*\n@@|diff --git )", re.MULTILINE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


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
    lines = _LINE.findall(original)
    texts = [line.removesuffix("\n").removesuffix("\r") for line in lines]
    newline = "\r\n" if lines and lines[0].endswith("\r\n") else "\n"
    ends_bare = bool(original) and not original.endswith("\n")
    if ends_bare:
        lines[-1] += newline

    placed = sorted((_place(hunk, number, texts), number, hunk) for number, hunk in enumerate(hunks, 1))
    patched: list[str] = []
    position = 0
    for start, number, hunk in placed:
        if start < position:
            raise ToolError(f"Hunk {number} overlaps another. Merge the two. Nothing was changed.")
        patched += lines[position:start]
        position = start
        for sign, text in hunk.lines:
            if sign != "-":
                patched.append(text + newline if sign == "+" else lines[position])
            position += sign != "+"
        if hunk.bare_ends and position == len(lines):
            ends_bare = hunk.bare_ends != "-"
    result = "".join(patched + lines[position:])
    return result.removesuffix("\n").removesuffix("\r") if ends_bare else result


def _place(hunk: Hunk, number: int, texts: list[str]) -> int:
    """The index of the line at which the hunk begins."""
    before, stated = hunk.before, hunk.stated_line
    if not before:  # a hunk that only adds goes after its stated line
        if not texts:
            return 0
        if stated is None or stated > len(texts):
            raise ToolError(f"Hunk {number} has no context to place it by. Add some. Nothing was changed.")
        return stated
    if stated and texts[stated - 1 : stated - 1 + len(before)] == before:
        return stated - 1
    starts = _occurrences(before, texts) or _occurrences(
        [text.rstrip() for text in before], [text.rstrip() for text in texts]
    )
    if len(starts) == 1:
        return starts[0]
    if starts:
        raise ToolError(
            f"Hunk {number} matches both at line {starts[0] + 1} and at line {starts[1] + 1}. "
            "Give the right line number or more context. Nothing was changed."
        )
    raise ToolError(
        f"Hunk {number} does not match the file. Read it and copy its lines exactly. Nothing was changed."
    )


def _occurrences(wanted: list[str], texts: list[str]) -> list[int]:
    """Where the first two runs of those lines begin. Searching as text stays fast on repetitive files."""
    needle, haystack = ("\n" + "\n".join(lines) + "\n" for lines in (wanted, texts))
    first = haystack.find(needle) if texts else -1
    offsets = (first, haystack.find(needle, first + 1)) if first >= 0 else ()
    return [haystack.count("\n", 0, offset) for offset in offsets if offset >= 0]
