"""Putting real values back: in text, in parsed JSON, in an answer that may hold JSON, and in a stream."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from fleet.core.json_text import parse_json, parse_json_or
from fleet.core.values import Json, to_json
from fleet.privacy.escapes import Quoting
from fleet.privacy.mentions import Mention, unfinished_from

DEEPEST_NUMBER = 4  # in strings within strings

_QUOTE_BEFORE = re.compile(rf'\\{{0,{2**DEEPEST_NUMBER - 1}}}"\Z')
_MAY_MENTION = re.compile(r"[0-9a-fA-F]{12}")
_JSON_START = re.compile(r'\{\s*"|\[')
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?')
# Only finds where JSON is. Values must be escaped even inside JSON that `parse_json` would refuse.
_DECODER = json.JSONDecoder()
_CUT_EVERY = 4096


class Entries(Protocol):
    """What restoring asks of a vault."""

    @property
    def kinds(self) -> frozenset[str]: ...

    @property
    def has_forms(self) -> bool: ...

    def mentions(self, text: str, start: int = 0) -> Iterator[Mention]: ...

    def form(self, placeholder: str) -> str: ...

    def meaning(self, mention: Mention, *, in_string: bool) -> str: ...


def restore(vault: Entries, text: str) -> str:
    return _restored(vault, text, list(_with_quotes(vault, text)), Quoting())


def restore_json(vault: Entries, data: Json) -> Json:
    """Parsed JSON with every string restored, keys included."""
    if isinstance(data, dict):
        return {
            restore(vault, key) if isinstance(key, str) else key: restore_json(vault, item)
            for key, item in data.items()
        }
    if isinstance(data, list | tuple):
        return [restore_json(vault, item) for item in data]
    if not isinstance(data, str) or not (first := next(vault.mentions(data), None)):
        return data
    restored = restore(vault, data)
    if first[:2] == (0, len(data)) and vault.form(first.placeholder) == "number":
        return parse_json_or(restored, restored)
    if data.lstrip().startswith(("{", "[")) and _is_json(data) and not _is_json(restored):
        return restore_output(vault, data)
    return restored


def restore_output(vault: Entries, text: str) -> str:
    """A model's answer restored. Within any JSON that it holds, values are escaped as JSON requires."""
    if not _MAY_MENTION.search(text):
        return text
    pieces: list[str] = []
    done, in_string = 0, partial(_restore_string, vault)
    for start, end in _json_within(text):
        pieces += restore(vault, text[done:start]), _JSON_STRING.sub(in_string, text[start:end])
        done = end
    return "".join(pieces) + restore(vault, text[done:])


def corrected(vault: Entries, data: Json) -> Json:
    """Parsed JSON with every placeholder spelt as it was given."""
    if isinstance(data, dict):
        return {corrected(vault, key): corrected(vault, item) for key, item in data.items()}
    if isinstance(data, list):
        return [corrected(vault, item) for item in data]
    if not isinstance(data, str):
        return data
    pieces: list[str] = []
    done = 0
    for start, end, placeholder, part in vault.mentions(data):
        pieces += data[done:start], f"{placeholder[:-1]}.{part}>" if part else placeholder
        done = end
    return "".join(pieces) + data[done:]


class Restorer:
    """Restores a stream, holding back only what may be the beginning of a placeholder."""

    def __init__(self, vault: Entries) -> None:
        self._vault = vault
        self._held = " "  # after the last character that was let go, which says whether a word begins
        self._quoting = Quoting()

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        return self._let_go(text, unfinished_from(text, self._vault.kinds, with_quotes=self._vault.has_forms))

    def flush(self) -> str:
        return self._let_go(self._held, len(self._held))

    def _let_go(self, text: str, cut: int) -> str:
        """Restore up to the cut, or to the start of a mention that it would split, and hold the rest."""
        cut, found = max(cut, 1), list(_with_quotes(self._vault, text, 1))
        while found and found[-1].end > cut:
            cut = min(cut, found.pop().start)
        self._held = text[cut - 1 :]
        return _restored(self._vault, text[:cut], found, self._quoting, 1)


def _with_quotes(vault: Entries, text: str, done: int = 0) -> Iterator[Mention]:
    """The mentions, of which a number's takes in the quotes around it."""
    for mention in vault.mentions(text, done):
        if vault.form(mention.placeholder) == "number":
            quote = _QUOTE_BEFORE.search(text, max(done, mention.start - 2**DEEPEST_NUMBER), mention.start)
            if quote and text.startswith(quote[0], mention.end):
                mention = mention._replace(start=quote.start(), end=mention.end + len(quote[0]))
        yield mention
        done = mention.end


def _restored(vault: Entries, text: str, found: list[Mention], quoting: Quoting, done: int = 0) -> str:
    """The text from `done` on, with values for the mentions. `quoting` follows which are inside a string."""
    pieces: list[str] = []
    followed = done
    for mention in found:
        if vault.form(mention.placeholder) == "escaped":
            quoting.feed(text[followed : mention.start])
            followed = mention.start
        pieces += text[done : mention.start], vault.meaning(mention, in_string=quoting.depth > 0)
        done = mention.end
    if vault.has_forms:
        quoting.feed(text[followed:])
    return "".join(pieces) + text[done:]


def _restore_string(vault: Entries, match: re.Match[str]) -> str:
    literal, colon = match.groups()
    masked = parse_json(literal)
    restored = restore(vault, masked) if colon else restore_json(vault, masked)
    return match[0] if restored == masked else to_json(restored) + (colon or "")


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _json_within(text: str) -> Iterator[tuple[int, int]]:
    """The text's extent if it is JSON, and otherwise that of each object or array in it."""
    if _is_json(text):
        yield 0, len(text)
        return
    position = cut = 0
    rest = text
    while opening := _JSON_START.search(text, position):
        start = opening.start()
        if start - cut > _CUT_EVERY:  # an error counts the lines before it, and a cut copies those after it
            cut, rest = start, text[start:]
        try:
            position = cut + _DECODER.raw_decode(rest, start - cut)[1]
        except json.JSONDecodeError as error:
            position = max(cut + error.pos, start + 1)
        except (ValueError, RecursionError):
            return
        else:
            yield start, position
