"""Globs over relative paths: `*` stays within one name, and `**` spans any number of folders.

Matching goes name by name, so that no pattern, a model's included, can take exponential time.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath


class Glob:
    def __init__(self, pattern: str) -> None:
        self._parts = PurePosixPath(pattern).parts

    def matches(self, path: Sequence[str]) -> bool:
        return len(self._parts) in self._progress(path)[-1]

    def covers(self, path: Sequence[str]) -> bool:
        """Whether it matches the path or a folder above it."""
        return any(len(self._parts) in reached for reached in self._progress(path))

    def leads_into(self, folder: Sequence[str]) -> bool:
        """Whether it could match something inside the folder."""
        return any(index < len(self._parts) for index in self._progress(folder)[-1])

    def _progress(self, path: Sequence[str]) -> list[set[int]]:
        """Before the path's first name and after each: how many of the pattern's parts may be used up."""
        steps = [self._skipping_stars({0})]
        for name in path:
            reached = {
                index + (part != "**")
                for index, part in enumerate(self._parts)
                if index in steps[-1] and (part == name or fnmatchcase(name, part))
            }
            steps.append(self._skipping_stars(reached))
        return steps

    def _skipping_stars(self, reached: set[int]) -> set[int]:
        for index, part in enumerate(self._parts):
            if part == "**" and index in reached:
                reached.add(index + 1)
        return reached
