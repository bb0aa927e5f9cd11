"""JSON Schema as people and servers really write it, and the checking of values against it."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from fleet.core.values import Json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema: TypeAlias = dict[str, Json]

_HOLD_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "unevaluatedProperties", "unevaluatedItems"),
)
_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_TYPES = {
    **{name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")},
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def validator_of(schema: Schema) -> "Validator":
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    # An empty registry keeps a $ref from being fetched.
    return _with_exact_multiples(validator_for(schema, Draft202012Validator))(schema, registry=Registry())


@cache
def _with_exact_multiples(dialect: "type[Validator]") -> "type[Validator]":
    """In binary, 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError, validators

    def multiple_of(validator: "Validator", step: float, value: Json, _: Schema) -> Iterator[ValidationError]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value!r} is not a multiple of {step}")

    extended: type[Validator] = validators.extend(dialect, {"multipleOf": multiple_of})  # type: ignore[no-untyped-call]
    return extended


def rewritten(schema: Json, change: Callable[[Schema], Schema]) -> Json:
    """A copy with the change made to each schema in it, innermost first. Data, such as a default, is left."""
    if isinstance(schema, list):
        return [rewritten(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for keyword, inner in schema.items():
        if keyword in _HOLD_SCHEMAS:
            node[keyword] = rewritten(inner, change)
        elif keyword in _NAME_SCHEMAS and isinstance(inner, dict):
            node[keyword] = {name: rewritten(each, change) for name, each in inner.items()}
    return change(node)


def referent(reference: str, root: Schema) -> Json:
    """What a `$ref` points to within its own schema, or None."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except (Unresolvable, ValueError, TypeError, AttributeError):  # the last three: a path through data
        return None


def modernised(schema: Schema) -> Schema:
    """In draft 2020-12, from any mixture of older drafts and OpenAPI. What cannot be applied is left out."""
    modern: Schema = rewritten(schema, _modern)
    return modern


def _modern(given: Schema) -> Schema:
    node = {key: inner for key, inner in given.items() if inner is not None or key in ("const", "default")}
    for keyword in ("$schema", "id"):
        node.pop(keyword, None)
    if "type" in node:
        listed = node["type"] if isinstance(node["type"], list) else [node["type"]]
        types = [_TYPES.get(str(name).lower()) for name in listed]
        node["type"] = types if isinstance(node["type"], list) else types[0]
        if None in types:
            del node["type"]
    if not isinstance(node.get("required", []), list):
        del node["required"]
    if node.get("properties") == []:  # how PHP and Lua write an empty map
        node["properties"] = {}
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    for name, needs in dict(node.pop("dependencies", ())).items():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        node.setdefault(keyword, {})[name] = needs
    if "pattern" in node and not _compiles(node["pattern"]):
        del node["pattern"]
    if not all(map(_compiles, node.get("patternProperties", ()))):
        del node["patternProperties"]
        node.pop("additionalProperties", None)
    if node.pop("nullable", False) is True:
        return _or_null(node)
    return node


def _or_null(node: Schema) -> Schema:
    if isinstance(node.get("type"), str) and not node.keys() & {"enum", "const", "allOf", "anyOf", "oneOf"}:
        return node | {"type": list(dict.fromkeys([node["type"], "null"]))}
    return {"anyOf": [node, {"type": "null"}]}


def _compiles(pattern: Json) -> bool:
    """Schemas are written for JavaScript's expressions, some of which Python lacks."""
    try:
        re.compile(pattern)
    except (re.error, TypeError):
        return False
    return True


def without_absent_fields(data: Json, schema: Schema) -> Json:
    """Strict output must give every field, so it says null for an optional one that it has no value for."""
    validator = validator_of(schema)

    def allows(node: Json, value: Json) -> bool:
        return validator.evolve(schema=node).is_valid(value)

    def pruned(value: Json, node: Json) -> Json:
        if not isinstance(value, dict | list) or not isinstance(node, dict) or allows(node, value):
            return value
        for part in (*node.get("allOf", ()), referent(node["$ref"], schema) if "$ref" in node else None):
            value = pruned(value, part)
        if isinstance(value, list):
            leading = node.get("prefixItems", [])
            value = [
                pruned(v, leading[n] if n < len(leading) else node.get("items")) for n, v in enumerate(value)
            ]
        else:
            fields, required = node.get("properties", {}), node.get("required", ())
            value = {
                name: pruned(item, fields.get(name))
                for name, item in value.items()
                if item is not None or name in required or allows(fields.get(name, True), None)
            }
        choices = (
            (choice, pruned(value, choice)) for choice in (*node.get("anyOf", ()), *node.get("oneOf", ()))
        )
        return next((fitted for choice, fitted in choices if allows(choice, fitted)), value)

    return pruned(data, schema)
