"""Runs every pattern over a text."""

import re
from collections.abc import Iterable

from fleet.privacy.spans import Span

_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")


class Patterns:
    def __init__(self, regions: Iterable[str]) -> None:
        self._regions = tuple(regions)

    def __call__(self, text: str) -> list[Span]:
        return [Span(*match.span(), "EMAIL") for match in _EMAIL.finditer(text)]
