"""Finding the answer in a reply that also has words, drafts or examples in it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fleet.core.json_text import parse_json_or
from fleet.core.templates import MISSING
from fleet.core.values import Json

_MOST_CANDIDATES = 50
_OPENING = re.compile(
    r"""\{(?=\s*(?:["'}]|\w+\s*:|/[/*]))|(?<![\w\]])\[(?=\s*(?:[\[\]{"\d-]|true|false|null))"""
)
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[\[\]{}]|```')
_FENCED = re.compile(r"```[a-zA-Z0-9]*+[ \t]*+\r?\n?(.*?)```", re.DOTALL)
_KEY = re.compile(r"""\b(\w++)["']?\s*:""")
_PUNCTUATION = re.compile(r"\{\s*\}|\[[\s\d]*\]")  # in a sentence, a footnote or a box to tick


@dataclass(frozen=True, slots=True)
class Candidate:
    text: str
    data: Json  # MISSING if the text only looks like JSON
    stands_alone: bool = True  # on lines of its own


def candidates(reply: str) -> list[Candidate]:
    """In order, and only the outermost, or one item of a broken list would pass for the answer."""
    if (whole := parse_json_or(reply, MISSING)) is not MISSING:
        return [Candidate(reply, whole)]
    found = []
    for start, end in list(_spans(reply))[-_MOST_CANDIDATES:]:
        text = reply[start:end]
        found.append(Candidate(text, parse_json_or(text, MISSING), _stands_alone(reply, start, end)))
    if not found:
        found = [Candidate(text, parse_json_or(text, MISSING)) for text in _FENCED.findall(reply)[-1:]]
    return [each for each in found if each.stands_alone or not _PUNCTUATION.fullmatch(each.text)] or found


def meant(found: Sequence[Candidate], fits: Callable[[Json], bool]) -> Candidate | None:
    """The last that fits. If none does, the one whose faults the model should be told."""
    for position, candidate in reversed(list(enumerate(found))):
        if candidate.data is not MISSING and fits(candidate.data):
            # A faulty answer is not replaced by the example or the draft that came before it.
            later = (other for other in reversed(found[position + 1 :]) if _supersedes(other, candidate))
            return next(later, candidate)
    return max(reversed(found), key=lambda candidate: candidate.stands_alone, default=None)


def _stands_alone(reply: str, start: int, end: int) -> bool:
    """Whether its first and last lines hold nothing else, but for a Markdown fence."""
    beside = reply[:start].rpartition("\n")[2] + reply[end:].partition("\n")[0]
    return not beside.replace("json", "").strip("` \t\r")


def _supersedes(later: Candidate, earlier: Candidate) -> bool:
    """Whether the later one looks like another try at the same answer."""
    if later.text[:1] != earlier.text[:1] or (earlier.stands_alone and not later.stands_alone):
        return False
    if isinstance(earlier.data, list):
        return later.stands_alone
    keys = later.data if isinstance(later.data, dict) else _KEY.findall(later.text)
    return isinstance(earlier.data, dict) and not earlier.data.keys().isdisjoint(keys)


def _spans(reply: str) -> Iterator[tuple[int, int]]:
    """A bracket that is never closed reaches to the end of its fenced block, or of the reply."""
    end = 0
    while opening := _OPENING.search(reply, end):
        depth, end = 0, len(reply)
        for token in _TOKEN.finditer(reply, opening.start()):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if depth == 0 or token[0] == "```":
                end = token.start() if depth else token.end()
                break
        yield opening.start(), end
