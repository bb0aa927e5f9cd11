"""Finding slow cases and deep recursion, which a fuzzer's short inputs never show.

A slice or two of a known input is repeated more and more often. The parser's CPU time must grow in step.
"""

import faulthandler
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tests.fuzz import load

LENGTHS = (125, 500, 2_000, 8_000, 32_000, 128_000)  # of a repeated slice; each is four times the last
ALWAYS_TRIED = 8_000
SUSPECT_GROWTH, QUADRATIC_GROWTH = 6, 10  # linear is 4, and quadratic is 16
NOTICEABLE_SECONDS = 0.2
HUNG_SECONDS = 120


def stretch(name: str, corpus: Path, seconds: int) -> None:
    target = load(name)
    found = [file.read_bytes().decode(errors="ignore") for file in corpus.iterdir()]
    latest = Path(f"{corpus}-stretched")
    deadline, count = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        parts = _cut(random.choice(random.choice([target.SEEDS, found or target.SEEDS])))
        latest.write_text(ascii(parts))
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        if _is_slow(target.read, parts) and _is_slow(target.read, parts):  # once may be the machine's doing
            sys.exit(f"Time grows faster than the text, as every second one of these is repeated: {parts!a}")
        count += 1
    latest.unlink()
    print(f"stretched {count} inputs")


def _cut(text: str) -> list[str]:
    """The text in parts, of which the second and any fourth are the slices to repeat."""
    parts = []
    for _ in range(random.choice([1, 1, 2])):
        start = random.randrange(len(text) or 1)
        end = start + random.choice([1, 1, 2, 3, random.randint(4, 24)])
        parts += text[:start], text[start:end]
        text = text[end:]
    return [*parts, random.choice([text, text, ""])]


def _is_slow(read: Callable[[str], None], parts: list[str]) -> bool:
    before, longest = float("inf"), max(1, *map(len, parts[1::2]))
    for length in LENGTHS:
        times = length // longest + random.randrange(
            length // longest // 20 + 1
        )  # or a parser's cache could answer
        text = "".join(part * times if index % 2 else part for index, part in enumerate(parts))
        started = time.process_time()
        read(text)
        took = time.process_time() - started
        if took > max(NOTICEABLE_SECONDS, QUADRATIC_GROWTH * before):
            return True
        if length >= ALWAYS_TRIED and took < SUSPECT_GROWTH * before:
            break
        before = took
    return False


if __name__ == "__main__":
    stretch(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
