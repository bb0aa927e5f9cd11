"""Filling in a shell command so that no value can become code.

A value never enters the script. It goes into an environment variable, and the script gets a reference
to that variable, quoted to suit its place. The shell does not parse what a variable expands to, so even
a mistake about the place could only split a value, never run it. A command can still choose to evaluate
its arguments, as `eval`, `sh -c` and bash's own `(( ))` and `[[ ]]` do.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

from fleet.core.json_text import MAX_NESTING
from fleet.core.templates import MISSING, lookup
from fleet.core.values import Json, as_text, to_json, well_formed
from fleet.errors import Refused
from fleet.toolkit.protocol import ToolError
from fleet.toolkit.shell_quoting import HOLE, ShellPlace, find_places

_PATH = r"[A-Za-z_][\w.\[\]-]*"
_TAG = re.compile(  # anything else in double braces, such as Docker's {{.Id}}, is the command's own text
    rf"""\{{\{{\s*(?:
        (?P<keyword>else|/\w+|\#\w+)(?:\s(?P<condition>[^{{}}]*+))?
        | (?P<path>{_PATH})\s*+(?:\|\s*+(?P<filter>.{{0,200}}?))?
    )\s*+\}}\}}""",
    re.VERBOSE,
)
_FILTER = re.compile(r"""json|join(?:\s*(['"])(?P<separator>.*)\1)?""")
_VARIABLE = re.compile(r"\$\{?#?([A-Za-z_]\w*)")
_INTEGER = re.compile(r"-?[0-9]+")
_CHARACTERS_PER_VARIABLE = 30_000  # Linux takes 128 KiB in one variable, and a character is up to 4 bytes


@dataclass(frozen=True, slots=True)
class Rendered:
    script: str
    env: dict[str, str] = field(repr=False)


@dataclass(frozen=True, slots=True)
class _Placeholder:
    path: str
    as_json: bool = False
    separator: str | None = None


@dataclass(frozen=True, slots=True)
class _Choice:
    path: str
    then: list["_Fragment"]
    otherwise: list["_Fragment"]


_Fragment: TypeAlias = str | _Placeholder | _Choice


def render_command(template: str, values: Mapping[str, Json]) -> Rendered:
    """Raises Refused for a bad template, and ToolError for a value that no command can take."""
    pieces = list(_chosen(_parse(template), values))
    script, places = find_places("".join(piece if isinstance(piece, str) else HOLE for piece in pieces))
    env = {name: os.environ[name] for name in _VARIABLE.findall(template) if name in os.environ}
    placeholders = [piece for piece in pieces if isinstance(piece, _Placeholder)]
    first, *texts = script.split(HOLE)
    filled = [first]
    for placeholder, place, text in zip(placeholders, places, texts, strict=True):
        filled += [_fill(placeholder, place, lookup(values, placeholder.path), env), text]
    return Rendered("".join(filled), env)


def template_paths(template: str) -> list[str]:
    """The paths that a template reads in any of its branches. Raises Refused if it is malformed."""
    paths = list(_paths(_parse(template)))
    for value in (1, 0):  # quotes must close both with every #if taken and with none
        render_command(template, dict.fromkeys(paths, value))
    return paths


@lru_cache(maxsize=1024)
def _parse(template: str) -> list[_Fragment]:
    if HOLE in template:
        raise Refused("The command holds a NUL character. Remove it.")
    root: list[_Fragment] = []
    nodes = root
    enclosing: list[tuple[_Choice, list[_Fragment]]] = []  # each open #if, and the list that holds it
    position = 0
    for tag in _TAG.finditer(template):
        nodes.append(template[position : tag.start()])
        position = tag.end()
        keyword, condition = tag["keyword"], (tag["condition"] or "").strip()
        if tag["path"]:
            nodes.append(_placeholder(tag))
        elif keyword == "#if" and re.fullmatch(_PATH, condition):
            if len(enclosing) == MAX_NESTING:
                raise Refused(f"{tag[0]} is nested more than {MAX_NESTING} levels deep. Flatten the command.")
            choice = _Choice(condition, [], [])
            nodes.append(choice)
            enclosing.append((choice, nodes))
            nodes = choice.then
        elif keyword == "else" and not condition and enclosing and nodes is enclosing[-1][0].then:
            nodes = enclosing[-1][0].otherwise
        elif keyword == "/if" and enclosing:
            _, nodes = enclosing.pop()
        else:
            raise Refused(tag[0] + " does not fit here. Write {{#if name}}..{{else}}..{{/if}}.")
    if enclosing:
        raise Refused("{{#if " + enclosing[-1][0].path + "}} is never closed. Add {{/if}}.")
    nodes.append(template[position:])
    return root


def _placeholder(tag: re.Match[str]) -> _Placeholder:
    if tag["filter"] is None:
        return _Placeholder(tag["path"])
    if not (known := _FILTER.fullmatch(tag["filter"])):
        raise Refused(f"{tag[0]} has an unknown filter. Use `json` or `join 'separator'`.")
    if known[0] == "json":
        return _Placeholder(tag["path"], as_json=True)
    return _Placeholder(tag["path"], separator=" " if known["separator"] is None else known["separator"])


def _paths(nodes: list[_Fragment]) -> Iterator[str]:
    for node in nodes:
        if not isinstance(node, str):
            yield node.path
        if isinstance(node, _Choice):
            yield from _paths(node.then + node.otherwise)


def _chosen(nodes: list[_Fragment], values: Mapping[str, Json]) -> Iterator[str | _Placeholder]:
    for node in nodes:
        if isinstance(node, _Choice):
            found = lookup(values, node.path)
            yield from _chosen(node.then if found is not MISSING and found else node.otherwise, values)
        else:
            yield node


def _fill(placeholder: _Placeholder, place: ShellPlace, value: Json, env: dict[str, str]) -> str:
    """What stands in the script at that place. The value itself is added to `env`."""

    def reference(text: str) -> str:
        if "\0" in text:
            raise ToolError(f"{placeholder.path} holds a NUL character, which a command cannot be given.")
        text = well_formed(text)
        variables = []
        for start in range(0, len(text) or 1, _CHARACTERS_PER_VARIABLE):
            variables.append(f"FLEET_VALUE_{len(env)}")
            env[variables[-1]] = text[start : start + _CHARACTERS_PER_VARIABLE]
        return "".join(f"${{{variable}}}" for variable in variables)

    value = None if value is MISSING else value
    if place is ShellPlace.COMMENT:
        return ""
    if place is ShellPlace.WORD and not placeholder.as_json:
        if value is None:
            return reference("")  # unquoted and empty, so it is no argument at all
        if isinstance(value, list) and placeholder.separator in (None, " "):
            return " ".join(f'"{reference(as_text(item))}"' for item in value) or reference("")
    text = _text(placeholder, value)
    match place:
        case ShellPlace.WORD | ShellPlace.PART_OF_WORD:
            return f'"{reference(text)}"'
        case ShellPlace.SINGLE_QUOTED:
            return f"'\"{reference(text)}\"'"
        case ShellPlace.ARITHMETIC if not _INTEGER.fullmatch(text):  # there, bash would evaluate it
            raise ToolError(f"{placeholder.path} must be a whole number.")
        case _:
            return reference(text)


def _text(placeholder: _Placeholder, value: Json) -> str:
    if placeholder.as_json:
        return to_json(value)
    if placeholder.separator is not None and isinstance(value, list):
        return placeholder.separator.join(map(as_text, value))
    return "" if value is None else as_text(value)
