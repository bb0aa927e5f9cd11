"""Finding again, in any later text, values that are already known to be personal.

Values are indexed by their first word, so a search costs one dictionary look-up per word of the text
whether ten values are known or fifty thousand. A match ignores case and never begins or ends inside a word.
"""

import re

from fleet.privacy.spans import Span

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# In scripts that set no space around a name, each character counts as a word.
_WORD = re.compile(rf"\d+|[^\W\d_{_UNSPACED}]+|[^\W_]")
_ASCII_WORD = re.compile("[0-9]+|[a-z]+")
_NAME = re.compile(r"[^\W\d_][^\d_@/:]{1,80}")
_SEPARATORS = re.compile(r"[\s().+-]")
_NUMBERED = frozenset({"CARD", "IBAN", "NATIONAL_ID", "PHONE", "SSN", "PII"})
_SHORT = 6  # below this length, a value that touches a letter or digit is part of something else
_QUICK_CHECK_CHARS = 65_536

# Names that are also ordinary words are hidden only where they have a capital.
_EVERYDAY = frozenset(
    """
    april art august baker bath bell best bill black blanc bob brown buffalo chase china claire cook dawn day
    drew faith field ford frank free gene good grace grand grant gray green guy hall hill hope hunter jack joy
    june king lane little long love major march mark martin mason max may miles min mobile nice page park pat
    petit pierre price ray read reading rich rob rose sky small smith stone sue summer turkey van ward west
    white will wood young
    """.split()
)
_PARTICLES = frozenset({"the", "and", "van", "von", "der", "den", "del", "des", "dos", "das", "bin", "les"})


def fold(text: str) -> str:
    """Lower case, with every character staying at its position."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ς", "σ")


class KnownValues:
    def __init__(self) -> None:
        # A value's core runs from its first word to its last: "+1 555 0100." has the core "1 555 0100".
        self._cores: dict[str, tuple[str, str, str]] = {}  # core -> kind, what came before, what came after
        self._lengths: dict[str, tuple[int, ...]] = {}  # first word -> lengths of its cores, longest first
        self._capitalised: set[str] = set()
        self._anywhere: dict[str, str] = {}

    def add(self, value: str, kind: str, *, inside_words: bool = False) -> None:
        folded = fold(value.strip())
        if not folded:
            return
        if not self._index(folded, kind) or inside_words:
            self._anywhere = {**self._anywhere, folded: kind}  # replaced, as a thread may be reading it
        if kind in ("PERSON", "LOCATION") and folded in _EVERYDAY and not value.islower():
            self._capitalised.add(folded)
        if (
            kind in _NUMBERED
            and len(compact := _SEPARATORS.sub("", folded)) > _SHORT
            and compact[-1].isdigit()
        ):
            self._index(compact, kind)
        if _NAME.fullmatch(value) and (kind == "PERSON" or (kind == "PII" and value.istitle())):
            self._add_parts_of_name(folded)

    def _add_parts_of_name(self, name: str) -> None:
        for part in name.replace(",", " ").split():
            if len(part) > 2 and part[-1] != "." and part not in _PARTICLES and part not in self._cores:
                self._index(part, "PERSON")
                self._capitalised.add(part)

    def _index(self, folded: str, kind: str) -> bool:
        if not (first := _WORD.search(folded)):
            return False
        end = len(folded)
        while not folded[end - 1].isalnum():
            end -= 1
        core = folded[first.start() : end]
        self._cores.setdefault(core, (kind, folded[: first.start()], folded[end:]))
        self._capitalised.discard(core)
        if len(core) not in (lengths := self._lengths.get(first[0], ())):
            self._lengths[first[0]] = tuple(sorted((*lengths, len(core)), reverse=True))
        return True

    def find(self, text: str) -> list[Span]:
        if not self._lengths and not self._anywhere:
            return []
        folded = fold(text)
        spans = []
        for value, kind in self._anywhere.items():
            start = folded.find(value)
            while start >= 0:
                spans.append(Span(start, start + len(value), kind))
                start = folded.find(value, start + len(value))
        words = _ASCII_WORD if folded.isascii() else _WORD
        if len(text) < _QUICK_CHECK_CHARS and self._lengths.keys().isdisjoint(words.findall(folded)):
            return spans
        for word in words.finditer(folded):
            if word[0] in self._lengths:
                start = word.start()
                for length in self._lengths[word[0]]:
                    core = folded[start : start + length]
                    if core in self._cores and (span := self._match(core, start, text, folded)):
                        spans.append(span)
                        break
        return spans

    def _match(self, core: str, start: int, text: str, folded: str) -> Span | None:
        end = start + len(core)
        if (last := _WORD.match(folded, end - 1, end + 1)) and last.end() > end:
            return None
        if len(core) < _SHORT and core.isdigit() and _touches_a_word(text, start, end):
            return None
        if core in self._capitalised and text[start].islower():
            return None
        kind, before, after = self._cores[core]
        if folded.endswith(before, 0, start):
            start -= len(before)
        return Span(start, end + len(after) if folded.startswith(after, end) else end, kind)


def _touches_a_word(text: str, start: int, end: int) -> bool:
    return any(side.isascii() and side.isalnum() for side in (text[start - 1 : start], text[end : end + 1]))
