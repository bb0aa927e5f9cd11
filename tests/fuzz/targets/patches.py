"""Unified diffs, as the patch tool applies them."""

import difflib
import io
import re
from contextlib import suppress

from fleet.toolkit.protocol import ToolError
from fleet_tools.patch import apply_hunks, parse_patch
from tests.fuzz import NEXT, fields

SEEDS = [
    f"a\nb\nc\n{NEXT}--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+B\n@@ -3,0 +4 @@\n+d\n",
    f"a  \r\n\r\nb{NEXT}@@\n a\n\n-b\n\\ No newline at end of file\n+c\n",
    f"x\ny\n{NEXT}@@\n-y\n",
    f"a\n-- b\n\nc\nd\ne{NEXT}a\n++ b\n\nc\nd\n",
]


def read(text: str) -> None:
    original, patch = fields(text, 2)
    with suppress(ToolError):
        apply_hunks(original, parse_patch(patch))


def round_trip(text: str) -> None:
    """A real diff turns the old text into the new. No line ends in CR, which a patch does not carry."""
    old, new = (re.sub(r"\r+$", "", field, flags=re.MULTILINE) for field in fields(text, 2))
    if old == new:
        return
    if re.search(r"^-- (a/|/dev/null)", old, re.MULTILINE):  # removed, it reads as another file's header
        return
    for context in (0, 1, 3):
        lines = difflib.unified_diff(_lines(old), _lines(new), "a/f", "b/f", n=context)
        patch = "".join(
            line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines
        )
        assert apply_hunks(old, parse_patch(patch)) == new


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()
