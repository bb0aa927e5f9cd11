"""`privacy.allow`: what the detectors find and a project wants left alone."""

import re
from collections.abc import Sequence

from fleet.core.values import value
from fleet.errors import Refused
from fleet.privacy.detections import GUESS, KINDS, Span, uncovered
from fleet.privacy.spellings import Plain, phone_parts, plain


@value
class Allow:
    values: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()  # regular expressions, each for a whole value
    kinds: tuple[str, ...] = ()


def unknown_kind(kind: str, detectors: Sequence[str]) -> str | None:
    """What is wrong with allowing it. A project's own detector may give any kind."""
    if kind.upper() in KINDS - {"PII"} or set(detectors) - {"patterns", "ner"}:
        return None
    choices = ", ".join(sorted(KINDS - {"PII"}))
    return f"privacy.allow has the kind {kind!r}, which no detector gives. Use one of {choices}."


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise Refused(
            f"privacy.allow has the pattern {pattern!r}, which is not a regular expression: {error}. "
            "Correct it, or list it under `values`."
        ) from None


class Allowed:
    def __init__(self, allow: Allow) -> None:
        self._kinds = frozenset(kind.upper() for kind in allow.kinds)
        self._patterns = list(map(compiled, allow.patterns))
        self._phones = {phone for value in allow.values if (phone := phone_parts(value))}
        self._phones |= {("", number) for _, number in self._phones}
        values = sorted(filter(None, map(plain, allow.values)), key=len, reverse=True)
        self._values = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, values))})(?!\w)") if values else None

    def without(self, spans: list[Span], text: str) -> list[Span]:
        """What detectors found in the text, less what is allowed."""
        if self._kinds:
            spans = [span for span in spans if span.kind.removesuffix(GUESS) not in self._kinds]
        return self.without_values(spans, text)

    def without_values(self, spans: list[Span], text: str) -> list[Span]:
        """Less the spans that match a pattern, or lie wholly within an allowed value."""
        if spans and self._values:
            view = Plain(text)
            found = self._values.finditer(view.text)
            places = (Span(view.original(at.start()), view.original(at.end()), "") for at in found)
            spans = uncovered(spans, places)
        if self._patterns or self._phones:
            spans = [span for span in spans if not self._matches(text[span.start : span.end])]
        return spans

    def _matches(self, value: str) -> bool:
        return phone_parts(value) in self._phones or any(
            pattern.fullmatch(value) for pattern in self._patterns
        )
