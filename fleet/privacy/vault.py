"""The map between personal values and their placeholders, for one tree or session.

A placeholder's digits are keyed hashes, so workers agree on them without talking. The first eight come from
what all spellings of the value have in common, so a model can tell that two are one value. The last four
come from the exact spelling, and end in two bits: whether it is a guess, and whether its *form* is not plain.
The form lets restoring give back exactly what was masked:

    plain    the value as it is
    escaped  spelt with JSON escapes inside a string; restored so inside quotes, and decoded elsewhere
    number   a JSON number, whose placeholder had to be quoted; restoring takes the quotes off again
"""

import copy
import hashlib
import re
import threading
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Literal, TypeAlias

from fleet.core.values import Json
from fleet.privacy import restoring
from fleet.privacy.detections import GUESS, KINDS, PrivacyBlocked, Span
from fleet.privacy.escapes import unescape
from fleet.privacy.known import KnownValues
from fleet.privacy.lookalikes import Lookalike, lookalikes
from fleet.privacy.mentions import Mention, digits_in, kind_of, mentions, occurrences
from fleet.privacy.name_parts import first_name, last_name
from fleet.privacy.spellings import Plain, canonical_form, phone_parts

Form: TypeAlias = Literal["plain", "escaped", "number"]

LITERAL = "LITERAL"  # the kind that shields input which happens to be one of this vault's placeholders
JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?")

_LOOKALIKE = "LOOKALIKE"  # the kind that records input which only looks like a placeholder
_PART_OUTSIDE = re.compile(r"\.(?:first|last)(?:_name)?\b")  # of the brackets, where it may as well be text
_NOT_PLAIN, _GUESSED = 1, 2
_TRIES_WITH_SHARED_DIGITS = 4


class Vault:
    def __init__(self, key: bytes) -> None:
        self._key = hashlib.blake2b(key, digest_size=32, person=b"fleet.vault").digest()
        self._values: dict[str, str] = {}
        self._placeholders: dict[tuple[Form, str, bool], str] = {}  # by form, value, and whether a guess
        self._by_digits: dict[str, str] = {}
        self._halves: dict[str, str] = {}  # the first six digits, and the last six, to all twelve
        self._kinds: set[str] = set()
        self._forms: dict[str, Form] = {}  # of the entries that are not plain
        self._lookalikes: set[str] = set()
        self._countries: dict[str, str] = {}  # a phone's national digits, to the first country code they had
        self._new: dict[str, str] = {}
        self._claimed: set[str] = set()  # whatever has been in `_new`
        self._stored: set[str] = set()
        self._known = KnownValues()
        self._unindexed: list[tuple[str, str]] = []  # a run that only restores never pays for the index
        self._lock = threading.Lock()  # large texts are masked in threads

    def __contains__(self, placeholder: str) -> bool:
        return placeholder in self._values

    @property
    def size(self) -> int:
        return len(self._values)

    @property
    def kinds(self) -> frozenset[str]:
        return KINDS | self._kinds

    @property
    def has_forms(self) -> bool:
        """Whether restoring must mind quotes."""
        return bool(self._forms)

    def sibling(self) -> "Vault":
        """The same entries, for another run. Each run stores those it uses, since the other may never commit."""
        other = copy.copy(self)
        other._new, other._claimed = {}, set()
        return other

    def load(self, entries: Mapping[str, str]) -> None:
        """Take in stored entries, placeholder to value."""
        with self._lock:
            for placeholder, value in entries.items():
                self._enter(placeholder, value)
            self._stored.update(entries)

    def take_new(self) -> dict[str, str]:
        """The entries made since the last call, which must be stored with the text that uses them."""
        with self._lock:
            new, self._new = self._new, {}
        return new

    def entries(self) -> dict[str, str]:
        return dict(self._values)

    def placeholder(self, kind: str, value: str, form: Form = "plain") -> str:
        """What stands for the value, entering it if it is new."""
        is_guess = kind.endswith(GUESS)
        known = self._placeholders.get((form, value, False)) or self._placeholders.get(
            (form, value, is_guess)
        )
        if known and (known in self._stored or known in self._claimed):
            return known
        with self._lock:
            return self._claim(known or self._minted(kind, value, form), value)

    def find(self, text: Plain) -> list[Span]:
        """Where the text has a value that is in the vault."""
        while self._unindexed:
            with self._lock:
                for value, kind in self._unindexed[-256:]:
                    self._known.add(value, kind)
                del self._unindexed[-256:]
        return self._known.find(text)

    def values_in(self, text: str) -> dict[str, str]:
        """The vault's values as a text spells them, each with its kind."""
        views = (text, unescape(text))
        return {view[start:end]: kind for view in views for start, end, kind in self.find(Plain(view))}

    @property
    def backlog(self) -> int:
        """How many values the next `find` must index first."""
        return len(self._unindexed)

    def mentions(self, text: str, start: int = 0) -> Iterator[Mention]:
        return mentions(text, self._by_digits, start) if self._by_digits else iter(())

    def echoes(self, text: str) -> list[Span]:
        """Whatever in a text restoring might take for one of this vault's placeholders."""
        places = [(at, at + 12) for at in occurrences(text, self._by_digits)] if self._by_digits else []
        if places:
            places += (mention[:2] for mention in self.mentions(text))
        return [Span(start, end, LITERAL) for start, end in places]

    def form(self, placeholder: str) -> Form:
        return self._forms.get(placeholder, "plain")

    def meaning(self, mention: Mention, *, in_string: bool) -> str:
        value = self._values[mention.placeholder]
        if not in_string and self.form(mention.placeholder) == "escaped":
            value = unescape(value)
        if mention.part:
            return first_name(value) if mention.part == "first" else last_name(value)
        return value

    def note_lookalikes(self, masked: str) -> None:
        """Record what a model is given that looks like a placeholder, so that it may repeat it."""
        for lookalike in self._lookalikes_in(masked):
            placeholder = f"<{_LOOKALIKE}_{self._hash(lookalike.core, 'lookalike')}>"
            if placeholder not in self._stored and placeholder not in self._claimed:
                with self._lock:
                    self._claim(placeholder, lookalike.core)

    def ruined(self, text: str) -> list[Lookalike]:
        """What a model's text has that was meant as a placeholder, and that nothing can restore."""
        return [found for found in self._lookalikes_in(text) if found.core not in self._lookalikes]

    def restore(self, text: str) -> str:
        return restoring.restore(self, text)

    def restore_json(self, data: Json) -> Json:
        return restoring.restore_json(self, data)

    def restore_output(self, text: str) -> str:
        return restoring.restore_output(self, text)

    def stream(self) -> restoring.Restorer:
        return restoring.Restorer(self)

    def _lookalikes_in(self, text: str) -> Iterator[Lookalike]:
        rest, done = [], 0
        for mention in self.mentions(text):
            if not mention.part or kind_of(mention.placeholder) in ("PERSON", "PII"):
                rest.append(text[done : mention.start])
                done = mention.end
                if stray := _PART_OUTSIDE.match(text, done):
                    yield Lookalike(text[mention.start : stray.end()], stray[0])
        yield from lookalikes("\0".join([*rest, text[done:]]), self.kinds, self._is_near)

    def _is_near(self, digits: str) -> bool:
        """Whether the digits hold a placeholder's, are their beginning, or differ only in a slip or two."""
        for half in (digits[:6], digits[-6:], digits[-12:-6]):
            if known := self._halves.get(half):
                shared = sum(known[at : at + 2] in digits for at in range(11))
                if shared >= 7 or (digits in known and not digits.isdigit()):
                    return True
        return False

    def _claim(self, placeholder: str, value: str) -> str:
        self._enter(placeholder, value)
        self._new[placeholder] = value
        self._claimed.add(placeholder)
        return placeholder

    def _minted(self, kind: str, value: str, form: Form) -> str:
        flags = _GUESSED * kind.endswith(GUESS) | _NOT_PLAIN * (form != "plain")
        kind = kind.removesuffix(GUESS)
        common = self._canonical_form(kind, unescape(value) if form == "escaped" else value)
        for attempt in count():
            own = self._hash(value, f"spelling {attempt}")
            shared = self._hash(common, "essence")[:8] if attempt < _TRIES_WITH_SHARED_DIGITS else own[:8]
            if shared.isdigit():  # or the digits alone could pass for a number
                shared = f"a{shared[1:]}"
            digits = f"{shared}{int(own[8:], 16) & ~3 | flags:04x}"
            if digits not in self._by_digits or self._values[self._by_digits[digits]] == value:
                break
        return f"<{kind}_{digits}>"

    def _canonical_form(self, kind: str, value: str) -> str:
        if kind in ("PHONE", "PII") and (phone := phone_parts(value)):
            country, number = phone
            if country and self._countries.setdefault(number, country) != country:
                return f"+{country}{number}"
        return canonical_form(kind, value)

    def _enter(self, placeholder: str, value: str) -> None:
        kind, digits = kind_of(placeholder), digits_in(placeholder)
        if self._values.get(self._by_digits.get(digits, placeholder), value) != value:
            raise PrivacyBlocked(
                f"Two different {kind} values have the same placeholder, so neither can be "
                "restored safely. Submit the job again, in a new session if it has one."
            )
        if placeholder in self._values:
            return
        self._values[placeholder] = value
        if kind == _LOOKALIKE:
            self._lookalikes.add(value)
            return
        form, is_guess = self._form_and_guess(digits, value)
        if form != "plain":
            self._forms[placeholder] = form
        self._kinds.add(kind)
        self._placeholders.setdefault((form, value, is_guess), placeholder)
        self._by_digits.setdefault(digits, placeholder)
        self._halves[digits[:6]] = self._halves[digits[6:]] = digits
        if kind != LITERAL:
            self._unindexed.append((unescape(value) if form == "escaped" else value, kind + GUESS * is_guess))
        if value.startswith(("+", "00")) and (phone := phone_parts(value)) and phone[0]:
            self._countries.setdefault(phone[1], phone[0])

    def _form_and_guess(self, digits: str, value: str) -> tuple[Form, bool]:
        """What a placeholder's last two bits say."""
        special: Form = "escaped" if "\\" in value else "number" if JSON_NUMBER.fullmatch(value) else "plain"
        forms: set[Form] = {special, "plain"}
        for form in forms:
            if digits == self._hash(value, form):  # the first release made all twelve digits so
                return form, False
        flags = int(digits[-1], 16)
        return special if flags & _NOT_PLAIN else "plain", bool(flags & _GUESSED)

    def _hash(self, value: str, purpose: str) -> str:
        data = value.encode("utf-8", "surrogatepass")
        return hashlib.blake2b(data, digest_size=6, key=self._key, person=purpose.encode()).hexdigest()
