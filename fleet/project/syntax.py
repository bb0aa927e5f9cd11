"""Bytes to text, and text to a YAML tree that remembers its lines.

A scalar stays as it was typed. Only the key that holds it knows whether `1.10` is a number or a
version and whether `on` is a switch or a word, so YAML's guesses are never made.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from fleet.core.decoding import decode, is_unicode
from fleet.core.json_text import MAX_NESTING
from fleet.project.problems import ProblemLog

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_VALUES = 100_000  # in one file, with its aliases written out

_PLAIN_SPACES = "Indent with plain spaces; this line has a tab or a no-break space."
_TOO_DEEP = f"Values are nested more than {MAX_NESTING} levels deep. Flatten them."
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}


@dataclass(slots=True)
class YamlTree:
    line: int
    content: "str | list[YamlTree] | dict[str, YamlTree]"
    plain: bool = False  # an unquoted scalar
    key_lines: dict[str, int] = field(default_factory=dict)
    values: int = 1
    characters: int = 0
    height: int = 0

    def count_in(self, child: "YamlTree") -> None:
        self.values += child.values
        self.characters += child.characters
        self.height = max(self.height, child.height + 1)


class _Malformed(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def read_text(file: Path, report: ProblemLog) -> str | None:
    """The file's text, the same whichever editor saved it, or None once the report says why not."""
    try:
        if not file.is_file():
            report.add("error", file, None, "This is not a file, or is a link to nothing. Remove it.")
        elif file.stat().st_size > MAX_FILE_BYTES:
            report.add("error", file, None, "This file is over 4 MiB, the limit for a project file.")
        else:
            text, encoding = decode(file.read_bytes())
            if not is_unicode(encoding):
                report.add(
                    "warning", file, None, f"This is not UTF-8, and was read as {encoding}. Save it as UTF-8."
                )
            return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")
    except OSError as error:
        report.add("error", file, None, f"This file cannot be read: {error.strerror}.")
    except UnicodeDecodeError:
        report.add("error", file, None, "This file is not text in a known encoding. Save it as UTF-8.")
    return None


def read_tree(file: Path, report: ProblemLog) -> YamlTree | None:
    """The file's YAML or JSON, or None once the report says why not."""
    text = read_text(file, report)
    return None if text is None else parse_tree(text, file, report)


def parse_tree(text: str, file: Path, report: ProblemLog) -> YamlTree | None:
    """The same for a file's text. An empty one is an empty map."""
    try:
        return _Composer(yaml.parse(text, _LOADER), file, report).document()
    except _Malformed as error:
        report.add("error", file, error.line, str(error))
    except yaml.MarkedYAMLError as error:
        report.add("error", file, *_explain(error, text.split("\n")))
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        message = f"YAML does not allow the character U+{error.character:04X} on this line. Remove it."
        report.add("error", file, line, message)
    return None


def _explain(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    unclosed = "end of stream" in str(error.problem) or "simple key" in str(error.context)
    mark = error.context_mark if unclosed else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    indentation = lines[index].removesuffix(lines[index].lstrip())
    pasted = [n for n in range(max(index - 1, 0), index + 1) if ":\u00a0" in lines[n]]
    if indentation.strip(" "):
        remedy = _PLAIN_SPACES
    elif pasted:
        index, remedy = pasted[0], "A no-break space follows the colon. Replace it with a plain one."
    elif lines[index].startswith("```"):
        remedy = "Remove the Markdown fence around it."
    elif "nesting" in str(error.problem):
        remedy = _TOO_DEEP
    elif error.context_mark and "flow" in str(error.context):
        remedy = f"Close the bracket opened on line {error.context_mark.line + 1}, or quote the value."
    elif "quoted scalar" in str(error.context):
        remedy = "Close the quote, and use single quotes around text with backslashes."
    else:
        remedy = 'Check the indentation, and quote any value that holds ": " or starts with a symbol.'
    return index + 1, f"This is not valid YAML: {error.problem}. {remedy}"


class _Composer:
    """Builds the tree from the parser's events. An alias shares its target, and counts as a copy."""

    def __init__(self, events: Iterator[yaml.Event], file: Path, report: ProblemLog) -> None:
        self._events = events
        self._file = file
        self._report = report
        self._anchors: dict[str, YamlTree] = {}

    def document(self) -> YamlTree:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        trees = (self._value(next(self._events), 0) for _ in starts)
        documents = [tree for tree in trees if tree.content != ""]
        if len(documents) > 1:
            raise _Malformed(documents[1].line, "A second YAML document starts here. Give it its own file.")
        return documents[0] if documents else YamlTree(1, {})

    def _value(self, event: yaml.Event, depth: int) -> YamlTree:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        line = event.start_mark.line + 1
        tag = getattr(event, "tag", None)
        if tag and tag not in _STANDARD_TAGS:
            raise _Malformed(
                line, f'YAML reads "{tag}" as a tag, which Fleet does not take. Quote the value.'
            )
        if depth > MAX_NESTING:
            raise _Malformed(line, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(str(event.anchor), line, depth)
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value:
                raise _Malformed(line, "In double quotes, \\0 is a NUL character. Use single quotes.")
            plain = not event.style and tag != "tag:yaml.org,2002:str"
            tree = YamlTree(line, event.value, plain, characters=len(event.value))
        elif isinstance(event, yaml.SequenceStartEvent):
            items = list(self._children(depth))
            tree = _holding(YamlTree(line, items), items)
        else:
            tree = self._mapping(line, depth)
        if event.anchor:
            self._anchors[event.anchor] = tree
        return tree

    def _aliased(self, anchor: str, line: int, depth: int) -> YamlTree:
        tree = self._anchors.get(anchor)
        if tree is None:
            raise _Malformed(line, f"*{anchor} names no anchor that ends above it. If it is text, quote it.")
        if depth + tree.height > MAX_NESTING:
            raise _Malformed(line, _TOO_DEEP)
        return tree

    def _children(self, depth: int) -> Iterator[YamlTree]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._value(event, depth + 1)

    def _mapping(self, line: int, depth: int) -> YamlTree:
        entries: dict[str, YamlTree] = {}
        tree = YamlTree(line, entries)
        children = self._children(depth)
        merged: list[YamlTree] = []
        for key, child in zip(children, children, strict=True):
            if not isinstance(key.content, str):
                raise _Malformed(key.line, 'A value that starts with {{ needs quotes, as in "{{input.a}}".')
            if key.plain and key.content[:1].isspace():  # YAML would take the key for one of its parent's
                raise _Malformed(key.line, _PLAIN_SPACES)
            if key.plain and key.content == "<<":
                merged += child.content if isinstance(child.content, list) else [child]
            elif key.content in entries:
                message = f'"{key.content}" is already set on line {tree.key_lines[key.content]}. Keep one.'
                self._report.add("error", self._file, key.line, message)
            else:
                entries[key.content], tree.key_lines[key.content] = child, key.line
        _holding(tree, [*entries.values(), *merged])
        for source in merged:
            if not isinstance(source.content, dict):
                raise _Malformed(
                    source.line, "<< merges keys and values, so it needs a map or a list of maps."
                )
            for name, child in source.content.items():
                entries.setdefault(name, child)
                tree.key_lines.setdefault(name, source.key_lines[name])
        return tree


def _holding(tree: YamlTree, children: list[YamlTree]) -> YamlTree:
    for child in children:
        tree.count_in(child)
    if tree.values > MAX_VALUES or tree.characters > MAX_FILE_BYTES:
        raise _Malformed(
            tree.line,
            f"With its aliases written out, this is over {MAX_VALUES:,} values or 4 MiB. Shorten it.",
        )
    return tree
