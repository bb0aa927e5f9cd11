"""Arrow's values as JSON, which is all that a job can hold, and back again without loss."""

import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from fleet.core.json_schema import referent
from fleet.core.values import Json

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class _Form(NamedTuple):
    """Arrow casts a type to `plain` and back. The functions go between that type's Python values and JSON."""

    plain: pa.DataType
    to_json: Callable[[Any], Json]
    from_json: Callable[[Json], Any]


def json_values(column: pa.Array) -> list[Json]:
    form = _form(column.type)
    return list(map(form.to_json, column.cast(form.plain).to_pylist()))


def typed_array(values: Sequence[Json], kind: pa.DataType) -> pa.Array:
    """Raises ValueError if the type would change or drop any part of a value."""
    form = _form(kind)
    try:
        return pa.array(list(map(form.from_json, values)), form.plain).cast(kind)
    except (pa.ArrowException, TypeError, ArithmeticError) as misfit:
        raise ValueError(str(misfit)) from None


def type_of_schema(schema: Json, root: Json = None, depth: int = 0) -> pa.DataType | None:
    """The type of the values that a JSON Schema allows, or None if no one type holds them all."""
    if not isinstance(schema, dict) or depth > 20:  # a schema may refer to itself
        return None
    root = root or schema
    if "$ref" in schema:
        return type_of_schema(referent(schema["$ref"], root), root, depth + 4)
    kind = schema.get("type")
    choices = [schema | {"type": each} for each in kind] if isinstance(kind, list) else None
    if choices := choices or schema.get("anyOf") or schema.get("oneOf"):
        found = {type_of_schema(each, root, depth + 1) for each in choices} - {pa.null()}
        return found.pop() if len(found) == 1 else None
    if kind == "array":
        item = type_of_schema(schema.get("items"), root, depth + 1)
        return None if item is None else pa.list_(item)
    if kind == "object":
        fields = types_of_properties(schema, root, depth)
        return pa.struct(fields) if fields and len(fields) == len(schema["properties"]) else None
    if kind == "string":
        formats = {"date": pa.date32(), "date-time": pa.timestamp("us", "UTC")}
        return formats.get(schema.get("format", ""), pa.string())
    scalars = {"integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_(), "null": pa.null()}
    return scalars.get(str(kind))


def types_of_properties(schema: Json, root: Json = None, depth: int = 0) -> dict[str, pa.DataType]:
    """Those of an object's properties that have one type."""
    properties = (schema or {}).get("properties") or {}
    found = {name: type_of_schema(each, root or schema, depth + 1) for name, each in properties.items()}
    return {name: kind for name, kind in found.items() if kind is not None}


def _form(kind: pa.DataType) -> _Form:
    plain, to_json, from_json = _nested(kind) if types.is_nested(kind) else _scalar(kind)
    return _Form(
        plain,
        lambda found: None if found is None else to_json(found),
        lambda found: None if found is None else from_json(found),
    )


def _nested(kind: pa.DataType) -> _Form:
    if types.is_struct(kind):
        forms = {field.name: _form(field.type) for field in kind}

        def members(found: Json) -> dict[str, Any]:
            if not _only(dict)(found).keys() <= forms.keys():
                raise ValueError("an object has a field that its type lacks")
            return {name: form.from_json(found.get(name)) for name, form in forms.items()}

        return _Form(
            pa.struct([field.with_type(forms[field.name].plain) for field in kind]),
            lambda found: {name: form.to_json(found[name]) for name, form in forms.items()},
            members,
        )
    if types.is_map(kind):  # a list of pairs, since its keys need be neither text nor unique
        key, item = _form(kind.key_type), _form(kind.item_type)
        return _Form(
            pa.map_(key.plain, item.plain),
            lambda pairs: [[key.to_json(name), item.to_json(each)] for name, each in pairs],
            lambda pairs: [(key.from_json(name), item.from_json(each)) for name, each in _only(list)(pairs)],
        )
    item = _form(kind.value_type)
    return _Form(
        pa.large_list(item.plain),
        lambda found: list(map(item.to_json, found)),
        lambda found: list(map(item.from_json, _only(list)(found))),
    )


def _scalar(kind: pa.DataType) -> _Form:
    if kind == pa.uuid():
        return _Form(kind, str, lambda text: UUID(_only(str)(text)).bytes)
    if isinstance(kind, pa.BaseExtensionType):
        return _form(kind.storage_type)
    if types.is_dictionary(kind):
        return _form(kind.value_type)
    if types.is_timestamp(kind) or types.is_date(kind):
        return _Form(  # through Arrow, since Python's own times have no nanoseconds
            pa.int32() if types.is_date32(kind) else pa.int64(),
            lambda count: pa.scalar(count, kind).cast(pa.string()).as_py(),
            lambda text: pa.scalar(_only(str)(text), pa.string()).cast(kind).value,
        )
    if types.is_decimal(kind):
        return _Form(kind, lambda number: f"{number:f}", lambda text: Decimal(_only(str)(text)))
    if types.is_time(kind):
        return _time_of_day(pa.int32() if types.is_time32(kind) else pa.int64(), _DIGITS[kind.unit])
    if types.is_duration(kind):
        return _Form(
            pa.int64(), lambda count: f"{count} {kind.unit}", lambda text: int(_only(str)(text).split(" ")[0])
        )
    if types.is_floating(kind):
        return _Form(pa.float64(), lambda number: number if math.isfinite(number) else str(number), _float)
    if types.is_integer(kind):
        return _Form(kind, int, _integer)
    if types.is_boolean(kind):
        return _Form(kind, bool, _only(bool))
    if "binary" in str(kind):
        return _Form(kind, lambda data: b64encode(data).decode(), b64decode)
    return _Form(kind, str, _only(str))


def _time_of_day(plain: pa.DataType, digits: int) -> _Form:
    def to_text(count: int) -> str:
        seconds, fraction = divmod(count, 10**digits)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}.{fraction:0{digits}}" if fraction else clock

    def from_text(text: Json) -> int:
        hours, minutes, seconds = map(Decimal, _only(str)(text).split(":"))
        return int((hours * 3600 + minutes * 60 + seconds).scaleb(digits))

    return _Form(plain, to_text, from_text)


def _float(found: Json) -> Json:
    return float(found) if found in ("nan", "inf", "-inf") else _only(int, float)(found)


def _integer(found: Json) -> Json:
    return int(found) if type(found) is float and found.is_integer() else _only(int)(found)


def _only(*kinds: type) -> Callable[[Json], Json]:
    def checked(found: Json) -> Json:
        if type(found) not in kinds:
            raise ValueError(f"a value is not {kinds[0].__name__}")
        return found

    return checked
