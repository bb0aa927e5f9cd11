"""Names and places that no cue announces, told by their capitals and by word lists.

Each word in a run of capitalised words gets a letter for its class, and names are patterns over those letters.
They are those of `word_class`, with p for a particle such as "van" and L for part of a place such as "New York".
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from fleet.privacy.detections import GUESS, Span
from fleet.privacy.lexicon import FEATURES, PARTICLES, lexicon, word_class
from fleet.privacy.name_parts import word_set
from fleet.privacy.spellings import ascii_words

_UPPER, _LOWER = "A-ZÀ-ÖØ-ÞĆČĐİŁŐŘŚŞŠŻŽ", "a-zß-öø-ÿā-ſșț"
_PART = rf"(?:Ma?c|[OD]'|D[aei]|L[ae])?[{_UPPER}][{_LOWER}]{{1,24}}+"
_PARTICLE = "|".join(sorted(PARTICLES))
_WORD = rf"(?:St\. )?(?:[ae]l-)?{_PART}(?:-{_PART}){{0,2}}(?!\w|'t)|[A-Z](?:\.|(?![\w'-]))"
_RUN_START = re.compile(rf"[{_UPPER}](?<![\w$@\\].)(?<![a-z0-9]\..)")  # far quicker to seek than a whole run
_RUN = re.compile(rf"(?:{_WORD})(?:(?: |(?<=\.))(?:(?:{_PARTICLE}) ){{0,2}}(?:{_WORD})){{0,7}}")
_TOKEN = re.compile(r"St\. [^ ]+|[^ .]+\.?")
_CANDIDATE = re.compile(r"(?:I*|p{0,2})[NGSU](?:I*p{0,2}[NGSU])*I*")
_PLACE = re.compile("L+")
_FULL_NAME = re.compile("G.|[SU]G|I[SU]")
_CODE_AFTER = re.compile(r"[(=]|\.[a-z]{2}|[/ -]v?[0-9]+\.[0-9]|/[0-9]|::|-[a-z]*[0-9]")
_WORD_BACKWARDS = re.compile(r" ,?([^\W\d_]+)")
_WORD_AFTER = re.compile(r" ([a-z]+)")
_ADDRESSED = re.compile(r"'s\b|[,:-]? {0,2}(?:[\r\n]|\Z)|,| and [A-Z]")
_CODE_BESIDE = re.compile(r"[\w/@(=-]|\.\w")
_CODE_BEFORE = re.compile(r"(?<=[\w./@-])")

_FINITE_TAGS = word_set("VBD VBZ VBN MD")
_LOCATING = word_set("in at from near to of around")
_INTRODUCING = word_set("with called named about by for from to is am")
_HUMAN_VERBS = word_set(
    "said says wrote writes told tells asked asks agreed agrees replied thinks thought wants phoned rang emailed"
)
_VERBS_OF_ADDRESS = word_set("ask asked tell told thank pay paid met meet phoned emailed invite remind cc")
_VERBS_OF_CONTACT = word_set("call contact email give let message ring see send text")
_GERMAN_ARTICLES = word_set(
    "der die das dem den des ein eine einen einem einer mein meine meiner ihr ihre ihrer"
)


def proper_nouns(text: str, lower: str) -> Iterator[Span]:
    done = 0
    for capital in _RUN_START.finditer(text):
        if capital.start() < done or not (run := _RUN.match(text, capital.start())):
            continue
        done = run.end()
        classes, bounds = _classified(run[0])
        if bounds and not _CODE_AFTER.match(text, run.end()):
            at = run.start()
            yield from _in_run(text, lower, classes, [(at + start, at + end) for start, end in bounds])
    yield from _without_capitals(text, lower)


@lru_cache(maxsize=4096)
def _classified(run: str) -> tuple[str, tuple[tuple[int, int], ...]]:
    """Each word's class and extent, or nothing if the run has only ordinary words."""
    tokens = list(_TOKEN.finditer(run))
    words = [token[0].lower() for token in tokens]
    classes = [
        "p" if token[0] in PARTICLES else word_class(word) for token, word in zip(tokens, words, strict=True)
    ]
    for first in range(len(words)):
        for last in range(first + 2, min(first + 4, len(words)) + 1):
            if " ".join(words[first:last]) in lexicon().places:
                classes[first:last] = "L" * (last - first)
    if set(classes) <= set("wxIp") and lexicon().places.isdisjoint(words):
        return "", ()
    return "".join(classes).replace("pw", "pS"), tuple(token.span() for token in tokens)


def _in_run(text: str, lower: str, classes: str, bounds: list[tuple[int, int]]) -> Iterator[Span]:
    words = [lower[start:end] for start, end in bounds]
    opens = _word_before(lower, bounds[0][0]) is None  # so its first capital says nothing
    for place in _PLACE.finditer(classes):
        yield Span(bounds[place.start()][0], bounds[place.end() - 1][1], "LOCATION")
    if opens and classes == "wG" and words[0] not in _VERBS_OF_ADDRESS | _VERBS_OF_CONTACT:
        return  # a heading
    if classes == "w" and _is_place(lower, *bounds[0]):
        yield Span(*bounds[0], "LOCATION" + GUESS)
    # In "Mark Okafor" the first word is a name, and in "Call Okafor" it is not.
    if opens and classes[:2] in ("SG", "SN", "SU") and lexicon().ordinary.get(words[0]) == "VB":
        classes = "w" + classes[1:]
    for candidate in _CANDIDATE.finditer(classes):
        first, last = candidate.span()
        start, end = bounds[first][0], bounds[last - 1][1]
        shape = candidate[0].replace("p", "")
        if last < len(words) and words[last] in FEATURES and shape.strip("GSI"):
            yield Span(start, bounds[last][1], "LOCATION")
        elif len(shape) == 1 and _is_place(lower, start, end):
            yield Span(start, end, "LOCATION" + GUESS * (shape in "GS"))
        elif _is_name(text, lower, shape, start, end, among_words="w" in classes[opens:]):
            if len(shape.strip("I")) == 1:  # the other half of the name may be any word
                if (
                    classes[last:] == "w"
                    and lower[end - 1] != "."
                    and words[last - 1] not in lexicon().surnames
                ):
                    end = bounds[last][1]
                elif classes[:first].lstrip("x") == "w" and (first > opens or shape.endswith("I")):
                    start = bounds[first - 1][0]
            is_listed = "N" in shape or (len(shape) > 1 and "G" in shape)
            yield Span(start, end - (text[end - 1] == "."), "PERSON" if is_listed else "PERSON" + GUESS)


def _is_place(lower: str, start: int, end: int) -> bool:
    words, word = lexicon(), lower[start:end]
    if word not in words.places or "/" in (lower[start - 1 : start], lower[end : end + 1]):
        return False  # Europe/London is a time zone
    if word in words.ordinary:
        return word in words.mostly_proper and _word_before(lower, start) in ("in", "from", "near", "to")
    return word not in words.given_names or _word_before(lower, start) in _LOCATING


def _is_name(text: str, lower: str, shape: str, start: int, end: int, *, among_words: bool) -> bool:
    before = _word_before(lower, start)
    if before in _GERMAN_ARTICLES and len(shape) == 1:
        return False  # a noun, and many are surnames too
    if "N" in shape:
        return len(shape) > 1 or not (
            lower[start - 1 : start] == "/" and lower[start:end] in lexicon().places
        )
    if _FULL_NAME.search(shape) and (shape[0] != "I" or text[start + 1] == "."):
        return True
    after = following[1] if (following := _WORD_AFTER.match(text, end)) else ""
    tags = lexicon().ordinary
    if among_words or (tags.get(before or "") in ("DT", "PRP$") and before not in ("that", "both")):
        return False  # a title, a product or a firm
    if shape == "G":
        if before is not None:
            return text[start - 2].islower() or text[start - 2] == "," or word_class(before) == "x"
        return tags.get(after) in _FINITE_TAGS or bool(_ADDRESSED.match(text, end))
    if after in _HUMAN_VERBS or before in _VERBS_OF_ADDRESS:
        return "U" in shape or before is not None
    # Two unknown words are a name in English prose. In German, any noun has a capital.
    in_english = any(tags.get(word or "", "FW") != "FW" for word in (before, after))
    return len(shape) > 1 and "U" in shape and (in_english or _fills_line(text, start, end))


def _word_before(lower: str, start: int) -> str | None:
    word = _WORD_BACKWARDS.match(lower[max(0, start - 24) : start][::-1])
    return word[1][::-1] if word else None


def _fills_line(text: str, start: int, end: int) -> bool:
    return text[start - 1 : start] in "\n\0" and text[end : end + 1] in "\r\n\0"


def _without_capitals(text: str, lower: str) -> Iterator[Span]:
    """A given name beside another name, all in lower or all in upper case."""
    # Capitals are kept, so that the many names that begin with one are not visited again.
    for start, given in ascii_words(text, _uncased_given_names()):
        span = None if _CODE_BEFORE.match(text, start) else _pair(lower, start, start + len(given))
        if span and ((written := text[span.start : span.end]).islower() or written.isupper()):
            yield span


@cache
def _uncased_given_names() -> frozenset[str]:
    names = [name for name in lexicon().given_names - PARTICLES - {"max"} if word_class(name) in "NG"]
    return frozenset(form for name in names if len(name) > 2 for form in (name, name.upper()))


def _pair(lower: str, start: int, end: int) -> Span | None:
    before, after = _word_before(lower, start), _WORD_AFTER.match(lower, end)
    own = word_class(lower[start:end])
    if after and len(after[1]) > 2 and not _CODE_BESIDE.match(lower, after.end()):
        shape = own + word_class(after[1])
        if shape in ("NN", "GN"):
            return Span(start, after.end(), "PERSON")
        if shape == "NS" or (shape == "NU" and before in _INTRODUCING):
            return Span(start, after.end(), "PERSON" + GUESS)
    if before and own + word_class(before) == "NN" and lower.endswith(f"{before} ", 0, start):
        return Span(start - len(before) - 1, end, "PERSON")
    return None
