"""Masking: what happens to text on its way to a model.

Whatever is given in one call is handled in two passes. The first enters all that the detectors find in the
vault; the second replaces every value that the vault knows. So a name that has a cue in one place is hidden
in all the others, earlier or later.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from fleet.core.plans import PrivacyMode
from fleet.core.values import Json
from fleet.privacy.detections import BETWEEN_TEXTS, GUESS, PrivacyBlocked, Span, apportioned, merged
from fleet.privacy.detector import INLINE_CHARS, Detectors, off_loop
from fleet.privacy.escapes import Quoting, Unescaped
from fleet.privacy.fairness import masking_slot
from fleet.privacy.json_leaves import distinct, leaves_of, rebuilt
from fleet.privacy.known import KnownValues
from fleet.privacy.mentions import has_lone_backslash
from fleet.privacy.restoring import DEEPEST_NUMBER
from fleet.privacy.spellings import Plain
from fleet.privacy.vault import JSON_NUMBER, LITERAL, Form, Vault

_DISTINCTIVE = 8  # a `pii` value this long is hidden even inside a longer word
_INLINE_LEAVES = 1024  # a document with more strings and numbers is walked off the event loop
_INDEXING_COST = 64  # indexing a value takes about as long as scanning this many characters
_BEFORE_VALUE = re.compile(r'(?:"\s*:|\[|[\d"\]}el]\s*,)(?:\s|\\+[nrt])*\Z')
_AFTER_VALUE = re.compile(r'(?:\s|\\+[nrt])*+(?:[\]}]|,(?:\s|\\+[nrt])*+(?:[-\d"\\\[{]|true|false|null))')
_BACKSLASHES = re.compile(r"\\(?:[^\\]{0,200}+\\)*+")
_NEARBY = 512  # characters
_NUMBER_CHARACTERS = "0123456789.-+eE"


class Masker:
    def __init__(
        self,
        vault: Vault,
        detectors: Detectors,
        mode: PrivacyMode,
        known: Iterable[str] = (),
        tenant: str = "",
    ) -> None:
        self._vault = vault
        self._detectors = detectors
        self._mode = mode
        self._tenant = tenant
        self._declared = KnownValues()
        self._found: Counter[str] = Counter()
        for value in known:
            self._declared.add(value, "PII", inside_words=len(value) >= _DISTINCTIVE)

    async def mask(self, text: str) -> str:
        return (await self._mask([text]))[0]

    async def mask_all(self, texts: Iterable[str]) -> list[str]:
        return await self._mask(list(texts))

    async def mask_json(self, data: Json) -> Json:
        """A copy with every string masked, keys included. A personal number becomes a string."""
        leaves = list(islice(leaves_of(data), _INLINE_LEAVES))
        large = len(leaves) == _INLINE_LEAVES
        leaves = await off_loop(distinct, leaves_of(data)) if large else distinct(leaves)
        if not leaves:
            return data
        keys, texts, numbers = zip(*leaves, strict=True)
        masked = dict(zip(leaves, await self._mask(texts, keys, numbers), strict=True))
        return await off_loop(rebuilt, data, masked) if large else rebuilt(data, masked)

    def take_found(self) -> dict[str, int]:
        """How many values of each kind were met since the last call."""
        found, self._found = self._found, Counter()
        return dict(found)

    async def _mask(
        self, texts: Sequence[str], keys: Sequence[str] = (), numbers: Sequence[bool] = ()
    ) -> list[str]:
        size = sum(map(len, texts)) + len(texts) + self._vault.backlog * _INDEXING_COST
        large = size > INLINE_CHARS
        async with masking_slot(self._tenant, size):
            views = await off_loop(_views, texts) if large else _views(texts)
            detected = await self._detectors.find_all([view.text for view in views], keys)
            if large:
                masked, kinds = await off_loop(self._hide, texts, views, detected, numbers)
            else:
                masked, kinds = self._hide(texts, views, detected, numbers)
        if kinds:
            self._found.update(kinds)
            if self._mode == "block":
                raise PrivacyBlocked(
                    f"The content has personal data ({', '.join(sorted(set(kinds)))}) and the privacy mode "
                    "is block, so nothing was sent to the model. Remove the data, or use the mode mask."
                )
        return masked

    def _hide(
        self, texts: Sequence[str], views: list[Unescaped], found: list[list[Span]], numbers: Sequence[bool]
    ) -> tuple[list[str], list[str]]:
        """The texts as the mode wants them, and the kind of each value in them."""
        replacing = self._mode in ("mask", "redact")
        if replacing:
            for view, spans in zip(views, found, strict=True):
                for start, end, kind in spans:
                    self._vault.placeholder(kind, view.text[start:end])
        for index, span in self._known_in([view.text for view in views]):
            found[index].append(span)
        masked = list(texts)
        kinds: list[str] = []
        for index, (text, view, spans) in enumerate(zip(texts, views, found, strict=True)):
            if view.text is not text:
                spans = [Span(view.original(start), view.original(end), kind) for start, end, kind in spans]
                spans += self._known_after_backslashes(text)
            if spans:
                found[index] = spans = merged(spans)
                kinds += (span.kind.removesuffix(GUESS) for span in spans)
                if replacing and numbers and numbers[index]:
                    masked[index] = self._stand_in(spans[0].kind, text, "number")
                elif replacing:
                    masked[index] = self._rewritten(text, spans)
        if replacing:
            self._shield_echoes(texts, found, masked)
        if self._mode != "warn":
            self._vault.note_lookalikes(BETWEEN_TEXTS.join(masked))
        return masked, kinds

    def _shield_echoes(self, texts: Sequence[str], found: list[list[Span]], masked: list[str]) -> None:
        """Mask this vault's own placeholders in the input, or restoring would turn them into values."""
        joined, shielded = BETWEEN_TEXTS.join(texts), 0
        # A shield is a new placeholder, which may be there too.
        while len(echoes := self._vault.echoes(joined)) > shielded:
            shielded = len(echoes)
            by_text: dict[int, list[Span]] = {}
            for index, span in apportioned(echoes, texts):
                by_text.setdefault(index, []).append(span)
            for index, spans in by_text.items():
                masked[index] = self._rewritten(texts[index], merged(spans + found[index]))

    def _known_in(self, texts: list[str]) -> Iterator[tuple[int, Span]]:
        if not (self._vault.size or self._declared):
            return iter(())
        joined = Plain(BETWEEN_TEXTS.join(texts))
        learnt = self._detectors.allowed.without_values(self._vault.find(joined), joined.written)
        return apportioned(learnt + self._declared.find(joined), texts)

    def _known_after_backslashes(self, text: str) -> Iterator[Span]:
        r"""In C:\users\nancy, what looked like an escape was not one."""
        places = (run.span() for run in _BACKSLASHES.finditer(text))
        nearby = merged(Span(max(0, start - _NEARBY), end + _NEARBY, "") for start, end in places)
        for index, (start, end, kind) in self._known_in([text[start:end] for start, end, _ in nearby]):
            start, end = start + nearby[index].start, end + nearby[index].start
            if "\\" in text[max(0, start - 1) : end]:
                yield Span(start, end, kind)

    def _rewritten(self, text: str, spans: list[Span]) -> str:
        may_be_json = '"' in text or "[" in text
        pieces: list[str] = []
        done, quoting = 0, Quoting()
        for index, (start, end, kind) in enumerate(spans):
            form: Form = "plain"
            quote = ""
            if may_be_json:
                # Fed what the model will see, as restoring will be, so that both agree on where strings are.
                quoting.feed(text[done:start])
                limit = spans[index + 1].start if index + 1 < len(spans) else len(text)
                if number := _json_number(text, start, end, done, limit, quoting):
                    (start, end), form, quote = number, "number", quoting.quote
                elif quoting.depth and quoting.backslashes % 2:
                    start -= 1  # a backslash left before the placeholder would be an invalid escape
                elif quoting.depth and "\\" in text[start:end]:
                    form = "escaped"
            if form != "number" and start > done and has_lone_backslash(text, start):
                start -= 1  # or restoring would take it for Markdown's escape of the bracket
            stand_in = quote + self._stand_in(kind, text[start:end], form) + quote
            if may_be_json:
                quoting.feed(stand_in)
            pieces += text[done:start], stand_in
            done = end
        return "".join(pieces) + text[done:]

    def _stand_in(self, kind: str, value: str, form: Form) -> str:
        # A redacted value is entered too, or the next worker would not know to hide it.
        placeholder = self._vault.placeholder(kind, value, form)
        return f"[{kind.removesuffix(GUESS)}]" if self._mode == "redact" and kind != LITERAL else placeholder


def _views(texts: Sequence[str]) -> list[Unescaped]:
    return [Unescaped(text) for text in texts]


def _json_number(
    text: str, start: int, end: int, low: int, high: int, quoting: Quoting
) -> tuple[int, int] | None:
    """The extent of the JSON number that the span is in, if it is in one, between `low` and `high`."""
    if (
        not text[end - 1].isdigit()
        or quoting.depth > DEEPEST_NUMBER
        or (quoting.depth and not quoting.closed)
    ):
        return None
    before = text[max(low, start - 32) : start]
    start -= len(before) - len(before.rstrip(_NUMBER_CHARACTERS))
    number = JSON_NUMBER.match(text, start)
    if not number or not end <= number.end() <= high or not _AFTER_VALUE.match(text, number.end()):
        return None
    return number.span() if _BEFORE_VALUE.search(text, max(0, start - 80), start) else None
