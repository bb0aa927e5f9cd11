"""A place in a project file, read as the type that belongs there.

A wrong value is reported at its line and reads as its default, so reading goes on and finds the next
problem. The keys that a reader asked for are the file's vocabulary: any other is unknown.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args, overload

from fleet.core.suggestions import nearest, no_such
from fleet.core.units import read_dollars, read_seconds
from fleet.core.values import Json
from fleet.project import variables
from fleet.project.problems import ProblemLog, Severity
from fleet.project.syntax import YamlTree, read_tree

D = TypeVar("D")

_LARGEST = 2**53  # Lua and JavaScript count exactly up to here
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


@dataclass(slots=True)
class _File:
    path: Path
    report: ProblemLog
    environment: Mapping[str, str] | None  # None leaves `${VAR}` as it is written
    strict: bool


@dataclass(slots=True, eq=False)
class Node:
    """False when the key is absent, null or unreadable."""

    _file: _File
    _tree: YamlTree | None
    line: int
    label: str = ""
    _children: dict[str, "Node"] = field(default_factory=dict)
    _asked: set[str] = field(default_factory=set)
    _required: list[tuple[str, ...]] = field(default_factory=list)
    _unset: list[str] = field(default_factory=list)

    @classmethod
    def absent(cls, path: Path, report: ProblemLog) -> "Node":
        """The top of an optional file that is not there: every key reads as its default."""
        return cls(_File(path, report, None, strict=False), None, 1)

    def __bool__(self) -> bool:
        return self._tree is not None and not (self._tree.plain and self._tree.content in _NULLS)

    @property
    def _content(self) -> str | list[YamlTree] | dict[str, YamlTree] | None:
        return self._tree.content if self._tree and self else None

    @property
    def is_map(self) -> bool:
        return isinstance(self._content, dict)

    @property
    def written(self) -> str:
        """A scalar as it stands in the file, with no variable expanded."""
        return self._content if isinstance(self._content, str) else ""

    @property
    def place(self) -> str:
        return f"{self._file.report.name_of(self._file.path)}, line {self.line}"

    def tell(self, severity: Severity, message: str) -> None:
        self._file.report.add(severity, self._file.path, self.line, message)

    def error(self, message: str) -> None:
        self.tell("error", message)

    def warn(self, message: str) -> None:
        self.tell("warning", message)

    def must_be(self, expected: str) -> None:
        scalar = f'"{self.written[:60]}"' if self else "empty"
        found = "a map" if self.is_map else "a list" if isinstance(self._content, list) else scalar
        self.error(f"{self.label or 'This file'} is {found}. It must be {expected}.")

    # Maps and lists

    def __getitem__(self, keys: str | tuple[str, ...]) -> "Node":
        """The value under a key, or under whichever of its spellings the file uses."""
        spellings = (keys,) if isinstance(keys, str) else keys
        self._asked.update(spellings)
        used = [key for key in spellings if key in self._entries()] or [spellings[0]]
        for repeated in used[1:]:
            self._child(repeated).error(f'"{repeated}" and "{used[0]}" are the same key. Keep one.')
        return self._child(used[0])

    def need(self, key: str, *alternatives: str) -> "Node":
        self._required.append((key, *alternatives))
        return self[key]

    def allow(self, *keys: str) -> None:
        """Accept keys that mean nothing to Fleet."""
        self._asked.update(keys)

    def at(self, path: Iterable[str | int]) -> "Node":
        """The deepest node along a path that the file has, to report a problem at."""
        node = self
        for key in path:
            node = next((part for part in node.parts() if part is node._children.get(str(key))), node)
        return node

    def parts(self) -> list["Node"]:
        """Whatever is directly inside, if anything is."""
        return list(self.entries().values() if self.is_map else self._items())

    def entries(self) -> dict[str, "Node"]:
        """A map whose keys the user chooses."""
        return {key: self._child(key) for key in self._entries()}

    def items(self) -> list["Node"]:
        """A list, without its empty items. A lone value counts as a list of one."""
        return [item for item in (self._items() if isinstance(self._content, list) else [self]) if item]

    def _items(self) -> Iterator["Node"]:
        for index, tree in enumerate(self._content if isinstance(self._content, list) else ()):
            yield self._children.setdefault(
                str(index), Node(self._file, tree, tree.line, f"{self.label}[{index}]")
            )

    def _entries(self) -> dict[str, YamlTree]:
        if isinstance(self._content, dict):
            return self._content
        if self:
            self.must_be("a map of keys and values, each written as key: value")
        return {}

    def _child(self, key: str) -> "Node":
        if key not in self._children:
            line = self._tree.key_lines.get(key, self.line) if self._tree else self.line
            label = f"{self.label}.{key}" if self.label else key
            self._children[key] = Node(self._file, self._entries().get(key), line, label)
        return self._children[key]

    # Scalars

    def _scalar(self, expected: str) -> str | None:
        """None if there is nothing to read, which includes a value that waits for a variable."""
        if not self:
            return None
        if not isinstance(self._content, str):
            self.must_be(expected)
            return None
        environment = self._file.environment
        if environment is None:
            return self.written
        self._unset = variables.unset_in(self.written, environment)
        return None if self._unset else variables.expand(self.written, environment)

    @overload
    def text(self) -> str | None: ...
    @overload
    def text(self, default: str) -> str: ...
    def text(self, default: str | None = None) -> str | None:
        text = self._scalar('text; put it in quotes if it holds ": " or starts with a bracket')
        return self.written if self._unset else default if text is None else text

    def texts(self) -> tuple[str, ...]:
        return tuple(text for item in self.items() if (text := item.text()))

    def texts_or(self, default: D) -> tuple[str, ...] | D:
        """An empty list is a choice, and only an absent one takes the default."""
        return self.texts() if self else default

    def text_map(self) -> dict[str, str]:
        return {key: node.text("") for key, node in self.entries().items()}

    def flag(self, default: D, *, expected: str = "true or false") -> bool | D:
        text = self._scalar(expected)
        if text is not None and text.strip().lower() not in _SWITCHES:
            self.must_be(expected)
        return _SWITCHES.get((text or "").strip().lower(), default)

    def choice(self, choices: Any, default: object, *, if_true: str = "", if_false: str = "") -> Any:
        """One of the words in a collection or a `Literal`. Other YAML tools rewrite `off` as `false`."""
        words = get_args(choices) or tuple(choices)
        listed = f"one of: {', '.join(words)}"
        text = self._scalar(listed)
        if text is None:
            return default
        word = text.strip().lower()
        if word not in words and word in _SWITCHES:
            word = if_true if _SWITCHES[word] else if_false
        if word in words:
            return word
        guess = nearest(text, words)
        self.must_be(f'{listed}, and is probably meant to be "{guess}"' if guess else listed)
        return default

    def name_among(self, kind: str, known: Collection[str], remedy: str = "") -> str | None:
        """A reference to something else in the project, if it exists."""
        name = self._scalar(f"the name of one {kind}")
        if name is not None and name not in known:
            self.error(no_such(kind, self.written, known, remedy))
        return name if name in known else None

    def _number(self, expected: str, least: float, most: int, *, whole: bool = False) -> float | None:
        text = self._scalar(expected)
        if text is None:
            return None
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        # 1.000 is a thousand in much of Europe, so a count written like that is not guessed at.
        if least <= number <= most and (not whole or (number.is_integer() and not text.endswith(".000"))):
            return number
        self.must_be(f"at most {most:,}" if number > most else expected)
        return None

    def number(self, default: D, *, least: float = 0, most: int = _LARGEST) -> float | D:
        number = self._number(f"a number from {least:g} up, written like 0.5", least, most)
        return default if number is None else number

    def whole(self, default: D, *, least: int = 1) -> int | D:
        number = self._number(f"a whole number from {least} up, in digits alone", least, _LARGEST, whole=True)
        return default if number is None else int(number)

    def nanos(self) -> int | None:
        return self._amount(read_dollars, "a number of dollars")

    def seconds(self, default: D) -> float | D:
        return self._amount(read_seconds, "a time") or default

    def _amount(self, read: Callable[[str], D], expected: str) -> D | None:
        text = self._scalar(expected)
        try:
            return None if text is None else read(text)
        except ValueError as wanted:
            self.must_be(str(wanted))
            return None

    def milliseconds(self, default_seconds: float) -> float:
        """A key that ends in `_ms`, as seconds."""
        count = self.whole(None)
        return default_seconds if count is None else count / 1000

    def json(self) -> Json:
        """Free-form data. Only what JSON would call null, a boolean or a number is not text."""
        if self._tree is None or not self:
            return None
        if isinstance(self._tree.content, dict):
            return {key: node.json() for key, node in self.entries().items()}
        if isinstance(self._tree.content, list):
            return [node.json() for node in self._items()]
        if self._tree.plain and (number := _JSON_NUMBER.fullmatch(self.written)):
            return float(number[0]) if number[2] or number[3] else int(number[0])
        return _BOOLEANS[self.written] if self._tree.plain and self.written in _BOOLEANS else self.text()

    def values(self) -> tuple[Json, ...]:
        return tuple(node.json() for node in self.parts() or self.items())

    # Variables

    def descendants(self) -> Iterator["Node"]:
        yield self
        for child in self._children.values():
            yield from child.descendants()

    def unusable(self, *, severity: Severity = "note", apart_from: Collection["Node"] = ()) -> str | None:
        """Report the unset variables in what has been read from here, and say why that cannot be used."""
        reasons = []
        for node in self.descendants():
            for name in node._unset:
                reason = f"{node.label} needs the environment variable {name}, which is not set. Export it."
                node.tell(severity, reason)
                if node not in apart_from:
                    reasons.append(f"{node.place}: {reason}")
        return "\n".join(reasons) or None

    # Keys

    def close(self) -> None:
        """Once everything is read, report the keys that are missing and those that nobody asked for."""
        for node in self.descendants():
            if node.is_map and node._asked:
                node._check_keys()

    def _check_keys(self) -> None:
        meant = {self._unknown(key) for key in self._entries() if key not in self._asked}
        for keys in self._required:
            child = self._child(keys[0])
            if meant.isdisjoint(keys) and not (child.is_map or child.written.strip() or child.parts()):
                listed = " or ".join(f'"{key}"' for key in keys)
                child.error(f"{self.label or 'This file'} has no {listed}. Add it.")

    def _unknown(self, key: str) -> str | None:
        home = next((name for name, child in self._children.items() if key in child._asked), None)
        node = self._child(key)
        if key.isdecimal():  # {budget: 1,000} is a budget of 1, and the key "000"
            node.error(f'The comma before "{key}" splits a number in two. Write numbers like 1000 and 2.5.')
            return None
        guess = None if home else nearest(key, self._asked)
        if guess:
            node.error(f'Unknown key "{key}". Did you mean "{guess}"?')
            return guess
        remedy = (
            f'It belongs under "{home}".' if home else f"Remove it, or use: {', '.join(sorted(self._asked))}."
        )
        if self._file.strict:
            node.error(f'Unknown key "{key}". {remedy}')
        else:
            node.warn(f'Unknown key "{key}" is ignored. {remedy}')
        return None


def open_file(
    path: Path, report: ProblemLog, *, environment: Mapping[str, str] | None = None, strict: bool = False
) -> Node:
    """A file's top node. `environment` fills in `${VAR}`; `strict` makes every unknown key an error."""
    return Node(_File(path, report, environment, strict), read_tree(path, report), 1)


def open_tree(tree: YamlTree, path: Path, report: ProblemLog) -> Node:
    """The top node of what was declared in Python, where text is only text and every key must be known."""
    return Node(_File(path, report, None, strict=True), tree, tree.line)
