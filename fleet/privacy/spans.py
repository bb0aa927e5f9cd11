"""What a detector reports: stretches of a text, each with the kind of personal data in it."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from fleet.errors import FleetError


class Span(NamedTuple):
    start: int
    end: int  # exclusive, as in a slice
    kind: str  # such as "EMAIL"; it begins the placeholder


class Detector(Protocol):
    def __call__(self, text: str, /) -> Iterable[Span]: ...


class PrivacyBlocked(FleetError):
    """Content must not go on to the model. The message names kinds of data, never a value."""


def merged(spans: Iterable[Span]) -> list[Span]:
    """The spans in order, with those that overlap joined under the kind of the longest (on a tie, the first)."""
    joined: list[Span] = []
    longest = 0
    for span in sorted(spans, key=lambda span: span.start):
        length = span.end - span.start
        if joined and span.start < (last := joined[-1]).end:
            joined[-1] = Span(
                last.start, max(last.end, span.end), span.kind if length > longest else last.kind
            )
            longest = max(longest, length)
        else:
            joined.append(span)
            longest = length
    return joined
