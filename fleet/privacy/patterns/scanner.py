"""Runs every pattern over a text, in time proportional to its length.

Each family of patterns starts from something rare and cheap to find (an @, a digit, a colon, a greeting) and
looks a bounded distance around it. A large text is taken in windows, because one call of a regular
expression holds the interpreter's lock, and the event loop must get its turn.
"""

from collections.abc import Iterable, Iterator, Sequence

from fleet.privacy.detections import BETWEEN_TEXTS, Span, apportioned, uncovered
from fleet.privacy.patterns.addresses import addresses
from fleet.privacy.patterns.announced import announced
from fleet.privacy.patterns.credentials import credentials
from fleet.privacy.patterns.cues import names_a_thing
from fleet.privacy.patterns.fields import fields, labelled
from fleet.privacy.patterns.identifiers import emails, identifiers
from fleet.privacy.patterns.names import names
from fleet.privacy.patterns.numbers import numbers
from fleet.privacy.patterns.phones import Phones
from fleet.privacy.patterns.proper_nouns import proper_nouns
from fleet.privacy.patterns.tables import tables
from fleet.privacy.secrets import snake_case
from fleet.privacy.spellings import fold

_WINDOW = 65_536
_MARGIN = 512  # more than any windowed match and its cue together

# One character for one, so that positions hold: odd spaces, dashes and apostrophes, and full-width forms.
_LOOKALIKES = {
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict(zip("’＠．＋－：０１２３４５６７８９", "'@.+-:0123456789", strict=True)),
}


class Patterns:
    def __init__(self, regions: Iterable[str]) -> None:
        self._phones = Phones(regions)

    def __call__(self, text: str) -> list[Span]:
        if not text.isascii():
            for odd, usual in _LOOKALIKES.items():
                text = text.replace(odd, usual)
        lower = fold(text)
        spans = [*credentials(text, lower), *tables(text)]
        if len(text) <= _WINDOW:
            return spans + self._scan(text, lower)
        for start in range(0, len(text), _WINDOW):
            low, high = max(0, start - _MARGIN), start + _WINDOW + _MARGIN
            for span in self._scan(text[low:high], lower[low:high]):
                if start <= low + span.start < start + _WINDOW:
                    spans.append(Span(low + span.start, low + span.end, span.kind))
        return spans

    def in_each(self, texts: Sequence[str], keys: Sequence[str]) -> Iterator[tuple[int, Span]]:
        """The spans of several texts, each with its text's index. `keys` are the texts' labels, if any."""
        for index, key in enumerate(keys):
            for span in labelled(key, texts[index]) if key else ():
                yield index, span
        for index, span in apportioned(self(BETWEEN_TEXTS.join(texts)), texts):
            if not (keys and _is_reference(keys[index], texts[index], span)):
                yield index, span

    def _scan(self, text: str, lower: str) -> list[Span]:
        spans = [*emails(text), *names(text, lower), *fields(text)]
        if any(map(text.__contains__, "0123456789")):
            spans += identifiers(text, lower)
            spans += numbers(text, lower, self._phones)
            spans += addresses(text, lower)
            spans += announced(lower)
        # A name after a title stays a person's, though a town has it too.
        return spans + uncovered(proper_nouns(text, lower), spans)


def _is_reference(key: str, value: str, span: Span) -> bool:
    """Whether a value that passes for a card is an order's number or the like, as its key says."""
    return span.kind == "CARD" and value.isdigit() and names_a_thing(f"{snake_case(key[-80:])}:")
