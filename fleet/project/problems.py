"""What is wrong with a project. Problems are collected, never raised, so one pass finds them all."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

Severity: TypeAlias = Literal["error", "warning", "note"]

_MOST_NAMES_LISTED = 12


@dataclass(frozen=True, slots=True)
class Problem:
    severity: Severity
    file: str  # from the folder that holds the project
    line: int | None
    message: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}, line {self.line}"
        return f"{place}: {self.severity}: {self.message}"


class Report:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._found: dict[Problem, None] = {}

    def add(self, severity: Severity, file: Path, line: int | None, message: str) -> None:
        self._found[Problem(severity, self.name_of(file), line, message)] = None

    def name_of(self, file: Path) -> str:
        return (file.relative_to(self._root) if file.is_relative_to(self._root) else file).as_posix()

    @property
    def problems(self) -> list[Problem]:
        return sorted(self._found, key=lambda problem: (problem.file, problem.line or 0))


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name of which the word looks like a misspelling."""
    by_letters = {_letters(name): name for name in sorted(known, reverse=True)}
    matches = difflib.get_close_matches(_letters(word), by_letters, n=1, cutoff=0.75)
    return by_letters[matches[0]] if matches else None


def no_such(kind: str, name: str, known: Iterable[str], remedy: str = "") -> str:
    """Say that nothing has this name, which names there are, and which one was probably meant."""
    names = sorted(known)
    sentences = [f'There is no {kind} "{name}".']
    if guess := nearest(name, names):
        sentences.append(f'Did you mean "{guess}"?')
    if names and names != [guess]:
        more = len(names) - _MOST_NAMES_LISTED
        listed = ", ".join(names[:_MOST_NAMES_LISTED])
        sentences.append(f"Known: {listed} and {more} more." if more > 0 else f"Known: {listed}.")
    if remedy and not guess:
        sentences.append(remedy)
    return " ".join(sentences)


def _letters(name: str) -> str:
    return re.sub(r"[-_\s]", "", name).lower()
