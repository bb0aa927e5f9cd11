"""The ordinary ways in which one value is written: its case, accents, punctuation and a phone's prefixes."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Set
from functools import cached_property

# Tables for `ascii_words`, which turn all other characters into spaces.
ONLY_LETTERS = bytes(code if chr(code).isalpha() else ord(" ") for code in range(256))
ONLY_DIGITS = bytes(code if chr(code).isdigit() else ord(" ") for code in range(256))

_NUMBER = re.compile(r"\(?\+?[0-9(][0-9 ().\-/]{5,40}[0-9]")
_NOT_DIGITS = re.compile(r"[^0-9]+")
_ACCENTS = re.compile("[\u0300-\u036f]+")
_UNSEEN = "\u0300-\u036f\u00ad\u200b-\u200d\u2060\ufeff"
_SURPLUS = re.compile(f"[ {_UNSEEN}](?:(?<=  ) *+|(?<! )[{_UNSEEN}]*+)")  # all but the first of some spaces
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_WRITTEN_OUT = str.maketrans({"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"})
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"}) | _WRITTEN_OUT
_PLAIN: dict[int, str | int] = {
    **{
        code: bare
        for code in (*range(0xC0, 0x500), *range(0x1E00, 0x2000), *range(0xFF01, 0xFF5F))
        if len(bare := _ACCENTS.sub("", unicodedata.normalize("NFKD", chr(code)))) == 1
    },
    **str.maketrans("øłđðı’‘ʼ´`‐‑‒–−—“”", "olddi'''''------\"\""),
    **dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), " "),
}


def fold(text: str) -> str:
    """Lower case, with every character staying at its position."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ς", "σ")


class Plain:
    """A text in lower case, with no accents, typographic marks or runs of spaces, and the way back."""

    def __init__(self, written: str) -> None:
        text = fold(written).replace("\n", " ").replace("\r", " ").replace("\t", " ")
        if not text.isascii():
            text = _NOT_ASCII.sub(lambda run: run[0].translate(_PLAIN), text)
        self.written, self._aligned = written, text
        self.text = text if text.isascii() and "  " not in text else _SURPLUS.sub("", text)

    def original(self, position: int) -> int:
        if len(self.text) == len(self._aligned):
            return position
        places, shifts = self._removed
        return position + shifts[bisect_right(places, position) - 1]

    @cached_property
    def _removed(self) -> tuple[list[int], list[int]]:
        places, shifts = [0], [0]
        for gap in _SURPLUS.finditer(self._aligned):
            places.append(gap.start() - shifts[-1])
            shifts.append(gap.end() - places[-1])
        return places, shifts


def plain(value: str) -> str:
    return Plain(value).text.strip()


def spellings(value: str) -> set[str]:
    """The plain forms of a value: "Müller-Lee" is also "mueller-lee" and "muller lee"."""
    forms = {plain(value)}
    if not value.isascii():
        composed = unicodedata.normalize("NFC", fold(value))
        others = composed.translate(_WRITTEN_OUT), composed.translate(_UMLAUTS)
        forms.update(map(plain, (composed, unicodedata.normalize("NFD", value), *others)))
    if not any(map(str.isdigit, value)) and "@" not in value and any(map(str.isalpha, value)):
        forms |= {form.replace("'", "") for form in forms}
        forms |= {plain(form.replace("-", " ")) for form in forms}
    return forms - {""}


def ascii_words(text: str, wanted: Set[str], only: bytes = ONLY_LETTERS) -> Iterator[tuple[int, str]]:
    """Where the text has a wanted word, several times sooner than a pattern could say. In no set order."""
    spaced = f" {text.encode('ascii', 'replace').translate(only).decode()} "
    for word in wanted & set(spaced.split()):
        start = -1
        while (start := spaced.find(f" {word} ", start + 1)) >= 0:
            yield start, word


def digits_of(value: str) -> str | None:
    """The digits of a value that is one long number, however it is grouped."""
    return _NOT_DIGITS.sub("", value) if _NUMBER.fullmatch(plain(value)) else None


def country_code(digits: str) -> str | None:
    """The calling code with which an international number begins."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE

    for length in (1, 2, 3):
        if int(digits[:length] or 0) in COUNTRY_CODE_TO_REGION_CODE:
            return digits[:length]
    return None


def phone_parts(value: str) -> tuple[str, str] | None:
    """A number's country code, which is empty in national form, and the digits that all its forms share."""
    if not (digits := digits_of(value)):
        return None
    if value.lstrip("( ").startswith(("+", "00")):
        digits = digits.lstrip("0")
        if country := country_code(digits):
            return country, digits[len(country) :].removeprefix("0")
    return ("1", digits[1:]) if len(digits) == 11 and digits[0] == "1" else ("", digits.removeprefix("0"))


def canonical_form(kind: str, value: str) -> str:
    """What the spellings of one value have in common."""
    if kind == "SECRET":
        return value
    if kind in ("PHONE", "PII") and (phone := phone_parts(value)):
        return phone[1]
    if kind == "EMAIL" or "@" in value:
        return fold(value)
    if kind in ("IP", "IP_ADDRESS", "BIRTH_DATE"):  # 1.11.1.1 is not 11.1.1.1
        return plain(value)
    letters = plain(value).translate(_WRITTEN_OUT).replace("'", "").replace("-", " ")
    is_code = kind != "ADDRESS" and any(map(str.isdigit, letters))
    return digits_of(value) or (letters.replace(" ", "") if is_code else letters)
