"""Results as a frame's columns. A column's type is the schema's, and so the same whichever rows succeeded."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.dtypes import DType
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from fleet.core.jobs import Result
from fleet.core.json_schema import referent
from fleet.core.values import Json, to_json

_DECIMAL_DIGITS = 38
_MOST_DEPTH = 12  # a schema may refer to itself
_SCALARS: dict[type, DType] = {
    str: nw.String(),
    int: nw.Int64(),
    float: nw.Float64(),
    bool: nw.Boolean(),
    dt.date: nw.Date(),
    dt.time: nw.Time(),
    dt.timedelta: nw.Duration("us"),
}
_TYPES: dict[str, type] = {"string": str, "integer": int, "number": float, "boolean": bool}
_FORMATS: dict[str, type] = {
    "date": dt.date,
    "date-time": dt.datetime,
    "time": dt.time,
    "duration": dt.timedelta,
    "decimal": Decimal,
}


@dataclass(frozen=True, slots=True)
class Column:
    """Where no one type holds all its `objects`, its `values` are their JSON text."""

    objects: Sequence[Any]
    dtype: DType
    is_json_text: bool = False

    @property
    def values(self) -> Sequence[Any]:
        if not self.is_json_text:
            return self.objects
        return [None if each is None else to_json(to_jsonable_python(each)) for each in self.objects]


def result_columns(results: Sequence[Result]) -> dict[str, Column]:
    return {
        "status": Column([result.status for result in results], nw.String()),
        "error": Column([result.error for result in results], nw.String()),
        "cost": Column([result.usage.cost for result in results], nw.Float64()),
        "run_id": Column([result.run_id for result in results], nw.String()),
    }


def output_columns(outputs: Sequence[Any], schema: type[BaseModel] | Json) -> dict[str, Column]:
    """One for each field, or else one named `output`. The outputs of a class are its instances, or None."""
    if isinstance(schema, type):
        outputs = [None if each is None else _plain(each.model_dump(by_alias=False)) for each in outputs]
        types = _Types(_schema_of(schema), _FORMATS)
    else:
        types = _Types(schema or {}, {})
    whole, present = types.resolved(types.root), [each for each in outputs if each is not None]
    fields = dict(whole.get("properties", {}))
    if all(isinstance(each, dict) for each in present):
        fields |= {name: {} for each in present for name in each if name not in fields}
        if fields:
            return {
                name: types.column([(each or {}).get(name) for each in outputs], inner)
                for name, inner in fields.items()
            }
    return {"output": types.column(outputs, whole or ({} if present else {"type": "string"}))}


class _WithDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "format": "decimal"}


def _schema_of(model: Any) -> Json:
    return model.model_json_schema(by_alias=False, mode="serialization", schema_generator=_WithDecimals)


def _plain(value: Any) -> Any:
    """In the types that a frame has. An enum's member is its value, and such as a UUID is text."""
    if value is None or type(value) in _SCALARS or isinstance(value, dt.datetime | Decimal):
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return to_jsonable_python(value, fallback=str)


class _Types:
    def __init__(self, root: Json, formats: dict[str, type]) -> None:
        self.root, self._formats = root, formats

    def column(self, objects: Sequence[Any], schema: Json) -> Column:
        dtype = self._dtype(objects, schema, 0)
        return Column(objects, nw.String(), is_json_text=True) if dtype is None else Column(objects, dtype)

    def resolved(self, schema: Json) -> Json:
        """Past references, and without its choice of null."""
        for _ in range(_MOST_DEPTH):
            if not isinstance(schema, dict):
                break
            kinds = schema.get("type")
            choices = [schema | {"type": kind} for kind in kinds] if isinstance(kinds, list) else None
            choices = [each for each in choices or schema.get("anyOf", ()) if each not in _nulls(schema)]
            if "$ref" in schema:
                schema = referent(schema["$ref"], self.root)
            elif len(choices) == 1:
                schema = choices[0]
            else:
                return schema
        return {}

    def _dtype(self, objects: Sequence[Any], schema: Json, depth: int) -> DType | None:
        """None if no one type holds them all unchanged."""
        schema, present = self.resolved(schema), [each for each in objects if each is not None]
        kind, found = str(schema.get("type")), set(map(type, present))
        if depth > _MOST_DEPTH:
            return None
        if kind == "array" or found == {list}:
            if found - {list}:
                return None
            inner = self._dtype([item for each in present for item in each], schema.get("items"), depth + 1)
            return inner and nw.List(inner)
        if fields := schema.get("properties"):
            if found - {dict} or any(each.keys() - fields.keys() for each in present):
                return None
            members = {}
            for name, inner in fields.items():
                if (member := self._dtype([each.get(name) for each in present], inner, depth + 1)) is None:
                    return None
                members[name] = member
            return nw.Struct(members)
        wanted = self._formats.get(str(schema.get("format"))) or _TYPES.get(kind)
        return _scalar(present, found | {wanted} if wanted else found)


def _nulls(schema: Json) -> tuple[Json, Json]:
    return {"type": "null"}, schema | {"type": "null"}


def _scalar(present: Sequence[Any], kinds: set[type]) -> DType | None:
    if kinds == {int, float}:
        return nw.Float64() if all(type(each) is float or abs(each) <= 2**53 for each in present) else None
    if kinds == {int} and any(not -(2**63) <= each < 2**63 for each in present):
        return None
    if kinds == {dt.time} and any(each.tzinfo for each in present):
        return None
    if kinds == {dt.datetime}:
        are_aware = {each.tzinfo is not None for each in present}
        return None if len(are_aware) > 1 else nw.Datetime("us", None if False in are_aware else "UTC")
    if kinds == {Decimal}:
        if not all(each.is_finite() for each in present):
            return None
        scale = max((-each.as_tuple().exponent for each in present), default=0)
        scale, whole_digits = max(0, scale), max((each.adjusted() + 1 for each in present), default=0)
        return nw.Decimal(_DECIMAL_DIGITS, scale) if max(0, whole_digits) + scale <= _DECIMAL_DIGITS else None
    return _SCALARS.get(kinds.pop()) if len(kinds) == 1 else None
