"""Paths (`input.a`), templates (`{{input.a}}`) and conditions (`input.n > 3`) over JSON values."""

import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Final

from fleet.core.json_text import parse_json_or
from fleet.core.values import Json, as_text

MISSING: Final = object()

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s](?:[^{}]*[^{}\s])?)\s*\}\}")
_CONDITION = re.compile(r"([^\s=!<>]+)\s*(===|!==|==|!=|>=|<=|>|<)\s*([^\s=<>].*)", re.DOTALL)
_INDEX = re.compile(r"\d{1,18}")
_ORDERINGS: dict[str, Callable[[float, float], bool]] = {
    ">": operator.gt,
    "<": operator.lt,
    ">=": operator.ge,
    "<=": operator.le,
}


def path_keys(path: str) -> list[str]:
    """`a.b[0]` and `a.b.0` both give a, b and 0."""
    return re.sub(r"\[(\d+)\]", r".\1", path).split(".")


def lookup(data: Json, path: str) -> Json:
    """The value at a dotted path, or MISSING. A key that itself holds dots is found too."""
    if isinstance(data, Mapping) and path in data:
        return data[path]
    for key in path_keys(path):
        if isinstance(data, Mapping) and key in data:
            data = data[key]
        elif isinstance(data, list) and _INDEX.fullmatch(key) and int(key) < len(data):
            data = data[int(key)]
        else:
            return MISSING
    return data


def placeholders(template: Json) -> list[str]:
    """The paths that a template reads."""
    if isinstance(template, str):
        return _PLACEHOLDER.findall(template)
    if isinstance(template, dict):
        template = list(template.values())
    return [path for item in template for path in placeholders(item)] if isinstance(template, list) else []


def render_text(template: str, names: Mapping[str, Json]) -> str:
    """Fill in a text. What is filled in is never read as a template again."""

    def fill(match: re.Match[str]) -> str:
        found = lookup(names, match[1])
        return "" if found is MISSING or found is None else as_text(found)

    return _PLACEHOLDER.sub(fill, template)


def message_text(prompt: str | None, given: Json) -> str:
    """What an agent with this prompt is told of a job's input."""
    if prompt is None:
        return as_text(given)
    return render_text(prompt, {"input": given, **(given if isinstance(given, dict) else {})})


def render(template: Json, names: Mapping[str, Json]) -> Json:
    """Fill in every string of a JSON value. A lone placeholder keeps its value's type."""
    if isinstance(template, dict):
        return {key: render(item, names) for key, item in template.items()}
    if isinstance(template, list):
        return [render(item, names) for item in template]
    if not isinstance(template, str):
        return template
    if lone := _PLACEHOLDER.fullmatch(template):
        found = lookup(names, lone[1])
        return None if found is MISSING else found
    return render_text(template, names)


def parse_condition(condition: str) -> tuple[str, str, Json]:
    """Split `PATH OP LITERAL`, or raise ValueError. A literal that is not JSON is text."""
    match = _CONDITION.fullmatch(condition.strip())
    if not match:
        raise ValueError(f"{condition!r} is not a condition. Write PATH OP LITERAL, such as input.count > 3.")
    path, sign, literal = match.groups()
    if len(literal) > 1 and literal[0] == literal[-1] == "'":
        return path, sign, literal[1:-1]
    return path, sign, parse_json_or(literal, literal)


def holds(condition: str, names: Mapping[str, Json]) -> bool:
    """Whether a condition is true. One over a missing path never is, even with `!=`."""
    path, sign, literal = parse_condition(condition)
    found = lookup(names, path)
    if found is MISSING:
        return False
    if sign in _ORDERINGS:
        left, right = as_number(found), as_number(literal)
        return left is not None and right is not None and _ORDERINGS[sign](left, right)
    equal = _strictly_equal(found, literal) if sign in ("===", "!==") else _loosely_equal(found, literal)
    return not equal if sign.startswith("!") else equal


def as_number(data: Json) -> float | None:
    """A number, or text that spells one. Whole numbers stay exact, since two long ids may round to one float."""
    if isinstance(data, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(data)
    return data if isinstance(data, int | float) and not isinstance(data, bool) else None


def _strictly_equal(one: Json, other: Json) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)  # to Python, True is 1


def _loosely_equal(one: Json, other: Json) -> bool:
    """Text also equals the value that it spells, so "3" == 3."""
    if isinstance(one, str) == isinstance(other, str):
        return _strictly_equal(one, other)
    number = as_number(one)
    return as_text(one) == as_text(other) or (number is not None and number == as_number(other))
