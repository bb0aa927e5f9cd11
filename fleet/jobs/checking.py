"""Whatever a user hands over becomes plain JSON here, or is refused with the reason.

Past this point a value has a bounded size and depth, finite numbers, and text that UTF-8 can carry.
"""

import math
import sys
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Integral
from pathlib import PurePath
from typing import Any
from uuid import UUID

from fleet.core.json_text import MAX_NESTING
from fleet.core.limits import MAX_ROW_BYTES
from fleet.core.suggestions import first_few, quoted
from fleet.core.values import Json, described, to_json, well_formed
from fleet.errors import Refused

TOO_LARGE = (
    f"The row is larger than {MAX_ROW_BYTES // 2**20} MiB, the limit for one job. "
    "Split it, or let a tool read the bulk from a file."
)
TOO_DEEP = f"The row is nested more than {MAX_NESTING} levels deep, which is the limit. Flatten it."
TOO_MANY_DIGITS = "A number has more than 1,000 digits. Put it in quotes to keep it as text."

_LARGEST_INTEGER = 10**1000 - 1
_MOST_NAMES_LISTED = 30


class InvalidRow(Refused):
    """A job row that cannot be run. The message names the cause and the remedy, but not the place."""


def plain_json(data: object) -> Json:
    """A copy made only of JSON's types, with lone surrogates replaced. Raises InvalidRow."""
    copier = _Copier()
    copy = copier.copy(data, 0)
    # A character takes at most six bytes in JSON, so only a large row needs to be measured exactly.
    if copier.size * 6 > MAX_ROW_BYTES and len(to_json(copy).encode()) > MAX_ROW_BYTES:
        raise InvalidRow(TOO_LARGE)
    return copy


def from_python(data: object) -> Json:
    """With what a program's data holds, such as dates, arrays and NaN, put as JSON has it.

    Whatever has no such form is left, for `plain_json` to refuse.
    """
    if type(data) is str:
        return data
    try:
        return _PythonCopier().copy(data, 0)
    except InvalidRow:
        return data


class _Copier:
    """Counts as it goes, so that a value which refers to its own parts many times is stopped early."""

    __slots__ = ("size",)

    def __init__(self) -> None:
        self.size = 0

    def copy(self, data: object, depth: int) -> Json:
        if self.size > MAX_ROW_BYTES:
            raise InvalidRow(TOO_LARGE)
        if isinstance(data, dict):
            return self._object(data, depth + 1)
        if isinstance(data, str):
            self.size += len(data) + 2
            return well_formed(str.__str__(data))
        if isinstance(data, list | tuple):
            self._enter(depth + 1, len(data))
            return [self.copy(item, depth + 1) for item in data]
        if isinstance(data, Mapping):
            return self._object(data, depth + 1)
        self.size += 4
        return self._scalar(data)

    def _enter(self, depth: int, items: int) -> None:
        if depth > MAX_NESTING:
            raise InvalidRow(TOO_DEEP)
        self.size += 2 + items

    def _object(self, data: Mapping[object, object], depth: int) -> dict[str, Json]:
        self._enter(depth, len(data))
        copy = {}
        for key, item in data.items():
            name = key if type(key) is str and key.isascii() else self._key(key)
            self.size += len(name)
            if type(item) is str and item.isascii():  # most values: this saves a call
                self.size += len(item)
                copy[name] = item
            else:
                copy[name] = self.copy(item, depth)
        if len(copy) < len(data):
            raise InvalidRow("Two keys of one object are the same once written as text. Rename one.")
        return copy

    def _key(self, key: object) -> str:
        if isinstance(key, str):
            return well_formed(str.__str__(key))
        if isinstance(key, Integral):
            return to_json(self._scalar(key))
        raise InvalidRow(f"An object has a key of type {type(key).__name__}. Make its keys text.")

    def _scalar(self, data: object) -> Json:
        if data is None or data is True or data is False:
            return data
        if isinstance(data, int | Integral):
            if abs(number := int(data)) > _LARGEST_INTEGER:
                raise InvalidRow(TOO_MANY_DIGITS)
            self.size += number.bit_length() // 4
            return number
        if isinstance(data, float):
            if not math.isfinite(data):
                raise InvalidRow(
                    "A number is NaN or infinite, which JSON cannot carry. Write null, or put it in quotes."
                )
            return float(data)
        raise InvalidRow(f"A value has the type {type(data).__name__}, which is not JSON. Make it text.")


class _PythonCopier(_Copier):
    def copy(self, data: object, depth: int) -> Json:
        return super().copy(data if type(data) in (str, int, dict, list) else _json_form(data), depth)

    def _scalar(self, data: object) -> Json:
        try:
            return super()._scalar(data)
        except InvalidRow:
            return data


def _json_form(data: Any) -> object:
    pandas = sys.modules.get("pandas")
    if data is None or (pandas and (data is pandas.NA or data is pandas.NaT)):
        return None
    if getattr(getattr(data, "dtype", None), "kind", "") in ("M", "m") and hasattr(data, "itemsize"):
        data = data.astype(f"{data.dtype.kind}8[us]")  # NumPy gives finer times as plain numbers
    if hasattr(data, "tolist"):
        data = data.tolist()
    match data:
        case float() | Decimal() if math.isnan(data):
            return None
        case date() | time():
            return data.isoformat()
        case Decimal():
            return f"{data:f}"
        case timedelta() | UUID() | PurePath():
            return str(data)
        case Enum():
            return _json_form(data.value)
    return data


def listed(names: Iterable[str]) -> str:
    return first_few(list(map(quoted, names)), _MOST_NAMES_LISTED)


def wrong(field: str, found: Json, wanted: str) -> InvalidRow:
    """The error for a field of the wrong kind. Text is not repeated, since it may be personal."""
    return InvalidRow(f"{field} is {described(found)}. It must be {wanted}.")
