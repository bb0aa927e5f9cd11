"""Paths, templates and conditions, checked against the names that will exist where they are used.

At run time a missing path is null or false without complaint, so a mistyped one must be caught here.
"""

import re
from collections.abc import Callable, Collection
from typing import TypeAlias

from fleet.core.suggestions import no_such
from fleet.core.templates import as_number, parse_condition, path_keys, placeholders
from fleet.core.values import Json
from fleet.project.nodes import Node

Names: TypeAlias = Callable[[list[str]], str | None]  # says what is wrong with a path's parts, if anything

_TWO_CONDITIONS = re.compile(r"&&|\|\||\A(?>.*?\s(?:and|or)\s).*[=<>]", re.DOTALL)


def under(*roots: str) -> Names:
    return lambda parts: None if parts[0] in roots else f"A path here starts with {' or '.join(roots)}."


def after_stages(earlier: Collection[str], *roots: str) -> Names:
    """`input`, the outputs of those stages, and any other roots."""

    def complaint(parts: list[str]) -> str | None:
        if parts[0] != "stages":
            return under("input", "stages", *roots)(parts)
        if parts[2:3] != ["output"]:
            return "A stage's output is read as stages.NAME.output.FIELD."
        return None if parts[1] in earlier else no_such("earlier stage", parts[1], earlier)

    return complaint


def after_steps(earlier: Collection[str]) -> Names:
    def complaint(parts: list[str]) -> str | None:
        if parts[0] == "results" and parts[1:] and parts[1] not in earlier:
            return no_such("earlier step", parts[1], earlier)
        return under("input", "results")(parts)

    return complaint


def read_path(node: Node, names: Names) -> str:
    path = node.text("").strip()
    if inner := placeholders(path):
        node.error(f"{node.label} is a path, not a template. Write it without braces: {inner[0]}")
    elif path:
        _check(node, path, names)
    return path


def read_template(node: Node, names: Names) -> Json:
    template = node.json()
    if node.written:
        for path in placeholders(template):
            _check(node, path, names)
    for part in node.parts():
        read_template(part, names)
    return template


def read_condition(node: Node, names: Names) -> str | None:
    condition = node.text()
    if condition is None:
        return None
    try:
        path, sign, literal = parse_condition(condition)
    except ValueError as error:
        node.error(str(error))
        return None
    _check(node, path, names)
    right = condition.partition(sign)[2].strip()
    quoted = _starts_with_one_quotation(right)
    if _TWO_CONDITIONS.search(right) and not (quoted and right[0] == right[-1]):
        node.error("A condition is one comparison, PATH OP LITERAL. It cannot be joined to another.")
    elif not quoted and right.startswith(("input.", "stages.", "payload.")):
        node.error(f"The right side of a condition is a literal, never a path. If {right} is text, quote it.")
    elif sign[0] in "<>" and as_number(literal) is None:
        node.error(f"{sign} compares numbers, and {right} is not one, so this condition is never true.")
    return condition


def _check(node: Node, path: str, names: Names) -> None:
    parts = path_keys(path)
    if complaint := "It has an empty part." if "" in parts else names(parts):
        node.error(f'The path "{path}" leads nowhere. {complaint}')


def _starts_with_one_quotation(text: str) -> bool:
    """Whether it opens with a quote, and has just one more of that kind that is not escaped."""
    quote = text[0]
    return quote in "'\"" and text.count(quote) - text.count(f"\\{quote}") == 2
