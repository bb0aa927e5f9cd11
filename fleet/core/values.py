"""Immutable values that can be stored, and the JSON inside them.

A field that has its default is left out of the stored form. So a default is part of the stored
format and must never change, while a new field with a default is always safe to add.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import orjson

Json: TypeAlias = Any
T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value(cls: type[T]) -> type[T]:
    """Declare a frozen dataclass whose stored form is refused if it has a field this release lacks."""
    cls.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]
    # Pydantic would otherwise copy each default value every time that it reads one.
    cls.__deepcopy__ = lambda self, _: self  # type: ignore[attr-defined]
    return dataclass(frozen=True, slots=True)(cls)


def well_formed(text: str) -> str:
    """The text with any lone surrogate, which UTF-8 cannot carry, replaced by U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def map_strings(data: Json, change: Callable[[str], str]) -> Json:
    """A copy of the JSON value with every string changed, keys included."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {
            change(key) if isinstance(key, str) else key: map_strings(item, change)
            for key, item in data.items()
        }
    if isinstance(data, list | tuple):
        return [map_strings(item, change) for item in data]
    return data


def without_keys(data: dict[str, Json], *keys: str) -> dict[str, Json]:
    return {key: item for key, item in data.items() if key not in keys}


def to_json(data: Json) -> str:
    """Compact JSON that keeps non-ASCII text readable."""
    try:
        return orjson.dumps(data).decode()
    except TypeError:  # orjson takes no integer past 64 bits, lone surrogate, key but text or 256th level
        finite = json.loads(json.dumps(data), parse_constant=lambda _: None)  # NaN is null, as in orjson
        return well_formed(json.dumps(finite, ensure_ascii=False, separators=(",", ":")))


def as_text(data: Json) -> str:
    """Text as it is, and anything else as JSON."""
    return data if isinstance(data, str) else to_json(data)


def described(found: object) -> str:
    """What a wrong value is, to follow "is". Text is not repeated, since it may be personal."""
    match found:
        case None:
            return "missing"
        case str():
            return "text" if found.strip() else "empty"
        case list() | tuple():
            return "a list" if found else "an empty list"
        case dict():
            return "an object" if found else "an empty object"
        case int() | float():
            return (to_json(found) if abs(found) < math.inf else str(found))[:30]
    return f"of type {type(found).__name__}"
