"""Text is often cut before it is masked, and no detector knows half an email address or half a card number.

So whatever shortens text that a model may be shown does it here, where a value is kept whole or left out.
"""

import re

_LONGEST_WORD = 200  # a longer run is cut where it must be, or nothing might be left
_AHEAD = 8
_WORD = re.compile(r"[\w@.%+'\\/:=~-]*")
_GROUPS = re.compile(r"(?:[ ().-]{0,2}[\dA-Z]{1,8}\b){0,9}[ (]{0,2}")  # of a card, a phone or an IBAN


def excerpt(text: str, end: int, start: int = 0) -> str:
    """`text[start:end]`, less the word or grouped number that either edge would split."""
    start, end = max(start, 0), min(end, len(text))
    piece = text[start:end]
    if end < len(text):
        piece = piece[: len(piece) - _remnant(piece[: -_LONGEST_WORD - 2 : -1], text[end : end + _AHEAD])]
    if start:
        piece = piece[_remnant(piece[: _LONGEST_WORD + 1], text[max(start - _AHEAD, 0) : start][::-1]) :]
    return piece


def beginning(text: str, max_bytes: int) -> str:
    return excerpt(text, len(first_bytes(text, max_bytes)))


def first_bytes(text: str, max_bytes: int) -> str:
    """This may split a value, so it is only for text that is masked already."""
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")


def last_words(text: str, most: int) -> str:
    return excerpt(text, len(text), len(text) - most)


def _remnant(kept: str, lost: str) -> int:
    """How much of what is kept belongs to a value that the cut splits. Both read away from the cut."""
    groups = _length(_GROUPS, kept) if any(map(str.isdigit, lost + kept[:_AHEAD])) else 0
    length = groups + _length(_WORD, kept[groups:]) if groups or _length(_WORD, lost) else 0
    return 0 if length > _LONGEST_WORD else length


def _length(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0
