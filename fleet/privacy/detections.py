"""What a detector reports: stretches of a text, each with the kind of personal data in it."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

from fleet.errors import FleetError

# Many short texts are scanned as one, at a fraction of the cost. No pattern or cue reaches across this.
BETWEEN_TEXTS = "\0"
# Ends the kind of a span that may well not be personal, as in "PERSON?". A guess is hidden wherever it recurs
# just as it was written, but its parts and its other spellings are not sought.
GUESS = "?"
KINDS = frozenset(
    {
        *("ADDRESS", "BANK_ACCOUNT", "BIRTH_DATE", "CARD", "EMAIL", "IBAN", "IP", "LOCATION", "NATIONAL_ID"),
        *("PERSON", "PHONE", "PII", "POSTCODE", "SECRET", "SSN"),
    }
)  # the built-in ones


class Span(NamedTuple):
    start: int
    end: int  # exclusive, as in a slice
    kind: str  # such as "EMAIL"; it begins the placeholder


class Detector(Protocol):
    def __call__(self, text: str, /) -> Iterable[Span]: ...


class PrivacyBlocked(FleetError):
    """Content must not go on to the model. The message names kinds of data, never a value."""


def merged(spans: Iterable[Span]) -> list[Span]:
    """The spans in order, with those that overlap joined under the kind of the longest that is not a guess."""
    joined: list[Span] = []
    best = (False, 0)
    for span in sorted(spans, key=lambda span: span.start):
        rank = (not span.kind.endswith(GUESS), span.end - span.start)
        if joined and span.start < (last := joined[-1]).end:
            joined[-1] = Span(last.start, max(last.end, span.end), span.kind if rank > best else last.kind)
            best = max(best, rank)
        else:
            joined.append(span)
            best = rank
    return joined


def uncovered(spans: Iterable[Span], covers: Iterable[Span]) -> list[Span]:
    """The spans that do not lie wholly within the covers."""
    joined = merged(covers)
    starts = [cover.start for cover in joined]
    return [
        span
        for span in spans
        if not (after := bisect_right(starts, span.start)) or joined[after - 1].end < span.end
    ]


def apportioned(spans: Iterable[Span], texts: Sequence[str]) -> Iterator[tuple[int, Span]]:
    """Spans of the texts joined by `BETWEEN_TEXTS`, as the index of a text and a span of that text."""
    starts: list[int] = []
    for start, end, kind in spans:
        starts = starts or list(accumulate((len(text) + 1 for text in texts), initial=0))
        index = bisect_right(starts, start) - 1
        while starts[index] < end:
            low, high = max(start - starts[index], 0), min(end - starts[index], len(texts[index]))
            if low < high:
                yield index, Span(low, high, kind)
            index += 1
