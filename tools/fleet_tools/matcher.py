"""The program that `search` runs: a request on standard input, the matches on standard output.

It runs without site-packages, to start fast, and so imports only the standard library.
"""

import json
import os
import re
import stat
import sys
from collections.abc import Iterator

MAX_LINE_CHARACTERS = 500
MARGIN = 8
SNIFFED_BYTES = 8192


def main() -> None:
    request = json.load(sys.stdin)
    try:
        pattern = re.compile(request["pattern"])
    except (re.error, OverflowError, RecursionError) as error:
        sys.exit(f"The pattern is not a regular expression: {error}. Put \\ before a literal ( [ * + or ?.")
    matches: list[dict[str, object]] = []
    total = 0
    for name in request["files"]:
        for number, line in enumerate(_lines(name), 1):
            if found := pattern.search(line):
                total += 1
                if total <= request["limit"]:
                    matches.append({"file": name, "line": number, **_around(line, found.start())})
    json.dump([matches, total], sys.stdout)


def _lines(name: str) -> Iterator[str]:
    """Nothing for a symlink, a pipe, a binary file or one that cannot be read."""
    try:
        with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode) and b"\0" not in file.read(SNIFFED_BYTES):
                file.seek(0)
                yield from (line.decode(errors="replace").rstrip("\r\n") for line in file)
    except OSError:
        return


def _around(line: str, offset: int) -> dict[str, object]:
    """The part to show, from `start`, with a margin from which the caller can tell where to cut."""
    start = max(0, min(offset - MAX_LINE_CHARACTERS // 2, len(line) - MAX_LINE_CHARACTERS))
    margin = min(start, MARGIN)
    return {"content": line[start - margin : start + MAX_LINE_CHARACTERS + MARGIN], "start": margin}


if __name__ == "__main__":
    main()
