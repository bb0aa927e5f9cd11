"""Finding again, in any later text, values that are already known to be personal.

Values are indexed by their first word, so a search costs one dictionary look-up per word of the text
whether ten values are known or fifty thousand. Both are compared in plain form, and a match never begins or
ends inside a word. Long numbers are indexed by their digits, and so are found however they are grouped.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from fleet.privacy.detections import GUESS, Span
from fleet.privacy.lexicon import word_class
from fleet.privacy.name_parts import is_ordinary, last_name, looks_like_name, parts
from fleet.privacy.spellings import (
    ONLY_DIGITS,
    ONLY_LETTERS,
    Plain,
    ascii_words,
    digits_of,
    phone_parts,
    plain,
    spellings,
)

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# In scripts that set no space around a name, each character counts as a word.
_WORD = re.compile(rf"\d+|[^\W\d_{_UNSPACED}]+|[^\W_]")
_SEPARATORS = re.compile(r"[\s().+-]")
_GROUPED_DIGITS = re.compile(r"[0-9](?:[ ().\-/]{0,3}+[0-9]){6,}+")
_DIGITS = re.compile(r"[0-9]+")
_SENTENCE_START = re.compile(r'(?:\A|[.!?\n\0"“])[ \t]{0,3}\Z')
_OBJECT = re.compile(r" (?:a|an|he|her|his|i|it|my|our|she|that|the|there|these|they|this|we|you|your)\b")
_NUMBERED = frozenset({"BANK_ACCOUNT", "CARD", "IBAN", "NATIONAL_ID", "PHONE", "POSTCODE", "SSN", "PII"})
_SHORT = 6  # below this length, a value that touches a letter or digit is part of something else
_LONGEST_INDEXED = 256  # bounds the work at each word of a text
_PIECE = re.compile(r".{1,2048}+\w*+", re.DOTALL)  # bounds the cost of finding a word again


class _Sought(NamedTuple):
    kind: str
    before: str  # the punctuation around the core
    after: str
    needs_capital: bool

    @property
    def breadth(self) -> tuple[bool, bool]:
        """Of two values with one core, the one that matches more, and then the surer one, is kept."""
        return not self.needs_capital, not self.kind.endswith(GUESS)


class KnownValues:
    def __init__(self) -> None:
        # A value's core runs from its first word to its last: "+1 555 0100." has the core "1 555 0100".
        self._cores: dict[str, _Sought] = {}
        self._lengths: dict[str, tuple[int, ...]] = {}  # first word -> lengths of its cores, longest first
        self._anywhere: list[tuple[str, str]] = []  # value and kind, sought as plain substrings
        self._numbers: dict[str, str] = {}  # digits -> kind
        self._number_lengths: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._lengths or self._anywhere)

    def add(self, value: str, kind: str, *, inside_words: bool = False) -> None:
        value = value.strip()
        is_name = kind == "PERSON" or (kind == "PII" and looks_like_name(value))
        is_guess, has_capital = kind.endswith(GUESS), value[:1].isupper()
        for form in {plain(value)} - {""} if is_guess else spellings(value):
            is_word = (is_name or kind == "LOCATION") and len(form) > 2 and _is_word(form)
            needs_capital = has_capital and (is_guess or is_word)
            if (
                (inside_words and not needs_capital)
                or len(form) > _LONGEST_INDEXED
                or not self._index(form, kind, needs_capital)
            ):
                self._anywhere.append((form, kind))
        if kind in _NUMBERED:
            self._add_number(value, kind)
        for part in parts(value) if is_name else ():
            for form in spellings(part):
                self._index(form, "PERSON" + GUESS, needs_capital=_is_word(form))
        if is_name and " " in value:  # run together as in a handle, and as a family or a German genitive
            for form in (plain(value).replace(" ", ""), f"{plain(last_name(value))}s"):
                if len(form) >= _SHORT and not _is_word(form):
                    self._index(form, "PERSON" + GUESS)

    def _add_number(self, value: str, kind: str) -> None:
        if not (digits := digits_of(value)):
            compact = _SEPARATORS.sub("", plain(value))
            if _SHORT <= len(compact) < _LONGEST_INDEXED and compact.isalnum() and _DIGITS.search(compact):
                self._index(compact, kind)
                self._index(" ".join(re.findall(".{1,4}", compact)), kind)
            return
        forms = [digits]
        if kind in ("PHONE", "PII") and (phone := phone_parts(value)):
            country, rest = phone
            forms += (prefix + rest for prefix in ("", "0", country, f"{country}0", f"00{country}"))
        for form in forms:
            if len(form) > _SHORT:
                self._numbers.setdefault(form, kind)
                if len(form) not in self._number_lengths:
                    self._number_lengths = _with_length(self._number_lengths, form)

    def _index(self, form: str, kind: str, needs_capital: bool = False) -> bool:
        if not (first := _WORD.search(form)):
            return False
        end = len(form)
        while not form[end - 1].isalnum():
            end -= 1
        core = form[first.start() : end]
        sought = _Sought(kind, form[: first.start()], form[end:], needs_capital)
        if core not in self._cores or sought.breadth > self._cores[core].breadth:
            self._cores[core] = sought
        if len(core) not in (lengths := self._lengths.get(first[0], ())):
            self._lengths[first[0]] = _with_length(lengths, core)
        return True

    def find(self, view: Plain) -> list[Span]:
        spans = [*self._substrings(view.text), *self._grouped_numbers(view.text)]
        for start, word in self._first_words(view.text) if self._lengths else ():
            for length in self._lengths[word]:
                core = view.text[start : start + length]
                if core in self._cores and (span := self._match(core, start, view)):
                    spans.append(span)
                    break
        return [Span(view.original(start), view.original(end), kind) for start, end, kind in spans]

    def _substrings(self, text: str) -> Iterator[Span]:
        for value, kind in self._anywhere:
            start = text.find(value)
            while start >= 0:
                yield Span(start, start + len(value), kind)
                start = text.find(value, start + len(value))

    def _grouped_numbers(self, text: str) -> Iterator[Span]:
        """Known digits that begin and end where groups do."""
        for run in _GROUPED_DIGITS.finditer(text) if self._numbers else ():
            groups = list(_DIGITS.finditer(text, *run.span()))
            digits = "".join(group[0] for group in groups)
            offsets = list(accumulate((len(group[0]) for group in groups), initial=0))
            ends = {offset: group.end() for offset, group in zip(offsets[1:], groups, strict=True)}
            for offset, group in zip(offsets, groups, strict=False):
                for length in self._number_lengths:
                    if offset + length in ends and (
                        kind := self._numbers.get(digits[offset : offset + length])
                    ):
                        start = group.start()
                        opens = text.endswith("+", 0, start) or (
                            text.endswith("(", 0, start) and text.startswith(")", group.end(), run.end())
                        )
                        yield Span(start - opens, ends[offset + length], kind)
                        break

    def _first_words(self, text: str) -> Iterator[tuple[int, str]]:
        """Where the text has a word with which some value begins."""
        for piece in _PIECE.finditer(text):
            if not piece[0].isascii():
                words = _WORD.finditer(text, *piece.span())
                yield from ((word.start(), word[0]) for word in words if word[0] in self._lengths)
                continue
            for only in ONLY_LETTERS, ONLY_DIGITS:  # the same words as above
                for start, word in ascii_words(piece[0], self._lengths.keys(), only):
                    yield piece.start() + start, word

    def _match(self, core: str, start: int, view: Plain) -> Span | None:
        text, end = view.text, start + len(core)
        if (last := _WORD.match(text, end - 1, end + 1)) and last.end() > end:
            return None
        if len(core) < _SHORT and core.isdigit() and _touches_a_word(text, start, end):
            return None
        kind, before, after, needs_capital = self._cores[core]
        if needs_capital:
            written, at = view.written, view.original(start)
            if written[at].islower():
                return None
            if (
                _OBJECT.match(text, end)
                and _is_word(core)
                and _SENTENCE_START.search(written, max(0, at - 4), at)
            ):
                return None  # "Will you come?", "Mark the box."
        if text.endswith(before, 0, start):
            start -= len(before)
        return Span(start, end + len(after) if text.startswith(after, end) else end, kind)


def _is_word(form: str) -> bool:
    return is_ordinary(form) or word_class(form) not in "NU"


def _with_length(lengths: tuple[int, ...], value: str) -> tuple[int, ...]:
    return tuple(sorted((*lengths, len(value)), reverse=True))


def _touches_a_word(text: str, start: int, end: int) -> bool:
    return any(side.isascii() and side.isalnum() for side in (text[start - 1 : start], text[end : end + 1]))
