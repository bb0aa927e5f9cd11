"""What was probably meant by a name that nothing has."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_NAMES_LISTED = 12
_LONGEST_WORD = 80


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name of which the word looks like a misspelling."""
    by_letters = {_letters(name): name for name in sorted(known, reverse=True)}
    matches = get_close_matches(_letters(word[:_LONGEST_WORD]), by_letters, n=1, cutoff=0.75)
    return by_letters[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str], quote: str = '"') -> str:
    """A sentence to append to a refusal, with the space before it, or nothing if no name is close."""
    guess = nearest(word, known)
    return f" Did you mean {quote}{guess}{quote}?" if guess else ""


def no_such(kind: str, name: str, known: Iterable[str], remedy: str = "") -> str:
    """Say that nothing has this name, which names there are, and which one was probably meant."""
    names = sorted(known)
    guess = nearest(name, names)
    sentences = [f'There is no {kind} "{name}".{did_you_mean(name, names)}']
    if names and names != [guess]:
        sentences.append(f"Known: {first_few(names, _MOST_NAMES_LISTED)}.")
    if remedy and not guess:
        sentences.append(remedy)
    return " ".join(sentences)


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def quoted(text: str) -> str:
    """A user's text, made safe to show on one line of a terminal."""
    shown = text if len(text) <= 60 else text[:57] + "..."
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown) + '"'


def _letters(name: str) -> str:
    return re.sub(r"[-_\s]", "", name).lower()
