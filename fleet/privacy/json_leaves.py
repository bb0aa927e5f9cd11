"""Parsed JSON taken apart into its strings and numbers, each with the label that says what it is, and rebuilt.

The label is usually the key just above. It is further away in these shapes:

    {"phone": {"home": ...}}, {"name": {"first": ...}}
    {"name": "phone", "value": ...}
    [["name", "phone"], [..., ...]], {"columns": ["name", "phone"], "rows": [[..., ...]]}
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from fleet.core.values import Json
from fleet.privacy.labels import are_about_people, expected_under
from fleet.privacy.name_parts import word_set

Leaf: TypeAlias = tuple[str, str, bool]  # its label, its text, and whether it is a number
Label: TypeAlias = str | tuple[str, ...]  # a row has one for each cell

_GENERIC = word_set(
    "value values number text full formatted home work office primary secondary line line1 line2"
)
_NAME_PARTS = word_set("first middle last given family")
_NAMING_KEYS = ("label", "name", "key", "field", "Label", "Name", "Key", "Field")
_HEADER_KEYS = ("columns", "headers", "header")
_LONGEST_LABEL = 80


def leaves_of(data: Json, label: Label = "") -> Iterator[Leaf]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield "", str(key), False
            yield from leaves_of(item, _label_of(str(key), data, label))
    elif isinstance(data, list | tuple):
        for item, its_label in _items(data, label):
            yield from leaves_of(item, its_label)
    elif leaf := _leaf(data, label):
        yield leaf


def distinct(leaves: Iterable[Leaf]) -> list[Leaf]:
    return list(dict.fromkeys(leaves))


def rebuilt(data: Json, masked: dict[Leaf, str], label: Label = "") -> Json:
    """A copy with each leaf replaced. A number that is replaced becomes a string."""
    if isinstance(data, dict):
        copy: dict[Json, Json] = {}
        for key, item in data.items():
            hidden = masked["", str(key), False]
            if hidden in copy:  # redaction can make two keys alike
                hidden = f"{hidden} {len(copy) + 1}"
            inner = rebuilt(item, masked, _label_of(str(key), data, label))
            copy[key if hidden == str(key) else hidden] = inner
        return copy
    if isinstance(data, list | tuple):
        return [rebuilt(item, masked, its_label) for item, its_label in _items(data, label)]
    leaf = _leaf(data, label)
    return masked[leaf] if leaf and masked[leaf] != leaf[1] else data


def _leaf(data: Json, label: Label) -> Leaf | None:
    label = label if isinstance(label, str) else ""
    if isinstance(data, str):
        return label, data, False
    return (label, repr(data), True) if isinstance(data, int | float) and not isinstance(data, bool) else None


def _label_of(key: str, data: dict[Json, Json], above: Label) -> Label:
    """For the value under that key of an object, which itself has the label `above`."""
    name, above = key.lower(), above[-_LONGEST_LABEL:] if isinstance(above, str) else ""
    if name in ("value", "answer"):
        for given in map(data.get, _NAMING_KEYS):
            if _is_label(given) and expected_under(given):
                return str(given)
    if name in _GENERIC and expected_under(above):
        return above
    if name in _NAME_PARTS and expected_under(above) == "full name":
        return f"{name}_name"
    if name in ("rows", "data"):
        return next(filter(None, (_headings(data.get(each)) for each in _HEADER_KEYS)), key)
    return key


def _items(data: Json, label: Label) -> Iterable[tuple[Json, Label]]:
    is_table = bool(data) and isinstance(data[0], list | tuple)
    if isinstance(label, tuple) and not is_table:
        return ((cell, label[column] if column < len(label) else "") for column, cell in enumerate(data))
    if is_table and isinstance(label, str) and (headings := _headings(data[0])):
        return ((row, headings if number else "") for number, row in enumerate(data))
    return ((item, label) for item in data)


def _headings(row: Json) -> tuple[str, ...]:
    is_header = isinstance(row, list | tuple) and all(map(_is_label, row)) and are_about_people(list(row))
    return tuple(row) if is_header else ()


def _is_label(data: Json) -> bool:
    return isinstance(data, str) and len(data) <= _LONGEST_LABEL
