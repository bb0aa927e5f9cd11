"""Turns a contract's schema into the strictest form that a provider's structured output enforces.

Every object is closed and gives all its fields, and an optional field may be null, which Fleet takes as
absent. Constraints that the provider lacks are left out. The model still reads the whole schema in its
system prompt, and Fleet checks the output against the original.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from fleet.core.json_schema import Schema, modernised, referent
from fleet.core.json_text import parse_json
from fleet.core.values import Json, to_json, without_keys
from fleet.providers.protocol import ModelRequest

SCHEMA_REFUSED = re.compile(
    r"(response|output)_format|(text|output_config)\.format|output format|json.schema|response_schema"
    r"|structured output|grammar|schema is too complex",
    re.I,
)

_NULL = {"type": "null"}
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_NOTES = ("title", "description")
_CONDITIONS = {"then", "else", "dependentSchemas", "patternProperties", "$dynamicRef"}
_CONSTRAINTS = {
    "string": ("format", "pattern", "minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    **dict.fromkeys(
        ("number", "integer"), ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
    ),
}
_EVERY_CONSTRAINT = frozenset(name for names in _CONSTRAINTS.values() for name in names)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# What every grammar compiler takes: anchored, with short repeats, and nothing that could match a quote.
_PLAIN_PATTERN = re.compile(r"\^(?:[\w\[\]+*?|() @:/,-]|\\\.|\{\d\d?(?:,\d?\d?)?\})*+(?<!\|)\$", re.ASCII)
_DIGIT = re.compile(r"\\d(?![^\[]*\])")
_LONGEST_REPEAT = 1000  # a grammar spells out each
_MOST_NODES = 5000
_MOST_CHOICES = 1000
_DEEPEST = 10


@dataclass(frozen=True, slots=True)
class Dialect:
    """What one kind of server can enforce, by its maker's documentation."""

    constraints: frozenset[str]
    recursion: bool = True
    most_unions: int = _MOST_NODES
    most_optional: int = 0
    most_min_items: int = _LONGEST_REPEAT


ANTHROPIC = Dialect(frozenset({"format", "pattern", "minItems"}), False, 16, 24, 1)
OPENAI = Dialect(_EVERY_CONSTRAINT - {"minLength", "maxLength"})
COMPATIBLE = Dialect(_EVERY_CONSTRAINT)


class Unenforceable(Exception):
    """The message is a clause that says what in the schema is in the way."""


def enforced(request: ModelRequest, dialect: Dialect, without: frozenset[str] = frozenset()) -> Schema | None:
    """The strict form, if there is one. It is shared, so it must not be changed."""
    if not request.output_schema or "format" in without:
        return None
    # A model that is held to the form of an email address cannot write its placeholder, and would make one up.
    left_out = frozenset(_CONSTRAINTS["string"] if request.masked else ())
    form = _form(
        to_json(request.output_schema), dialect, _EVERY_CONSTRAINT if "constraints" in without else left_out
    )
    return form if isinstance(form, dict) else None


def openai_format(request: ModelRequest, dialect: Dialect, without: frozenset[str]) -> Schema | None:
    """A schema with no strict form goes as it is: OpenAI takes it as advice, and local servers enforce it."""
    if strict := enforced(request, dialect, without):
        return {"name": "output", "strict": True, "schema": strict}
    schema = request.output_schema
    if not schema or request.masked or "format" in without or schema.get("additionalProperties") is True:
        return None
    is_taken = "properties" in schema or (dialect is COMPATIBLE and schema.get("type") == "array")
    return {"name": "output", "strict": False, "schema": schema} if is_taken else None


def why_unenforceable(schema: Schema, dialect: Dialect) -> str | None:
    form = _form(to_json(schema), dialect, frozenset())
    return form if isinstance(form, str) else None


@lru_cache(maxsize=256)
def _form(text: str, dialect: Dialect, left_out: frozenset[str]) -> Schema | str:
    """The strict form, or why there is none."""
    root = modernised(parse_json(text))
    try:
        for optional in dict.fromkeys((0, dialect.most_optional)):
            writer = _Writer(root, dialect, dialect.constraints - left_out, optional)
            form = writer.whole()
            if writer.unions <= dialect.most_unions:
                return form
    except Unenforceable as error:
        return str(error)
    except RecursionError:
        return "it refers to itself without end"
    return "it has too many optional fields and unions"


class _Writer:
    """References are written out in place, since servers differ most over them, unless they are recursive."""

    def __init__(self, root: Schema, dialect: Dialect, constraints: frozenset[str], optional: int) -> None:
        self.unions = 0
        self._root, self._dialect, self._constraints = root, dialect, constraints
        self._optional_left = optional  # fields that may stay optional, which spares a union each
        self._nodes = self._choices = 0
        self._open: list[str] = []  # the references that are being written out
        self._recursive: dict[str, str] = {}  # each one's name under $defs
        self._definitions: Schema = {}

    def whole(self) -> Schema:
        form = self._node({"$ref": "#"}, "", 0)
        if form.get("type") != "object":
            raise Unenforceable("the output is not one object")
        return form | ({"$defs": self._definitions} if self._definitions else {})

    def _node(self, node: Json, path: str, depth: int) -> Schema:
        where = path or "the output"
        self._nodes += 1
        if self._nodes > _MOST_NODES or depth > _DEEPEST:
            raise Unenforceable("it is too large or too deep")
        if not isinstance(node, dict):
            raise Unenforceable(f"{where} has no type")
        if "$ref" in node:
            return self._reference(node, path, depth)
        if "allOf" in node:
            return self._node(self._intersection(node), path, depth)
        if conditions := sorted(node.keys() & _CONDITIONS):
            raise Unenforceable(f"{where} uses {conditions[0]}")
        notes = {key: node[key] for key in _NOTES if key in node}
        match _alternatives(node):
            case [only]:
                return self._typed(only, path, depth) | notes
            case several:
                forms = [self._node(each, path, depth) for each in several]
                return self._union(forms) | notes

    def _union(self, forms: list[Schema]) -> Schema:
        self.unions += 1 - sum("anyOf" in form for form in forms)
        return {"anyOf": [choice for form in forms for choice in form.get("anyOf", [form])]}

    def _reference(self, node: Schema, path: str, depth: int) -> Schema:
        reference = node["$ref"]
        if reference in self._open:
            if not self._dialect.recursion:
                raise Unenforceable(f"{path} is recursive")
            return {"$ref": "#/$defs/" + self._recursive.setdefault(reference, f"d{len(self._recursive)}")}
        self._open.append(reference)
        form = self._node(self._followed(node), path, depth)
        self._open.pop()
        if reference in self._recursive:
            self._definitions[self._recursive[reference]] = form
        return form

    def _followed(self, node: Json) -> Json:
        if not isinstance(node, dict) or "$ref" not in node:
            return node
        target = referent(node["$ref"], self._root)
        return _both(target, without_keys(node, "$ref")) if isinstance(target, dict) else target

    def _intersection(self, node: Schema) -> Schema:
        whole = without_keys(node, "allOf")
        for part in node["allOf"]:
            part = self._followed(part) if len(node["allOf"]) > 1 or "properties" in node else part
            whole = _both(part, whole) if isinstance(part, dict) else whole
        return whole

    def _typed(self, node: Schema, path: str, depth: int) -> Schema:
        kind, where = node.get("type"), path or "the output"
        if node.keys() & {"$ref", "allOf", "anyOf", "oneOf"} and kind is None:
            return self._node(node, path, depth)
        if kind is None or ("enum" in node and kind in ("object", "array")):
            raise Unenforceable(f"{where} has no type")
        if "enum" in node:
            self._choices += len(node["enum"])
            if self._choices > _MOST_CHOICES:
                raise Unenforceable("its enums are too large")
            return _NULL if kind == "null" else {"type": kind, "enum": node["enum"]}
        if kind == "object":
            return self._object(node, path, depth)
        form = {"type": kind}
        for name in _CONSTRAINTS.get(kind, ()):
            is_enforced = name in node and name in self._constraints
            if is_enforced and (kept := self._kept(name, node[name])) is not None:
                form[name] = kept
        if kind == "array":
            items = [*node.get("prefixItems", ()), *([node["items"]] if node.get("items") else ())]
            each = {"anyOf": items} if len(items) > 1 else next(iter(items), None)
            form["items"] = self._node(each, f"{path}[]", depth + 1)
        return form

    def _kept(self, name: str, given: Json) -> Json:
        if name == "format":
            return given if given in _FORMATS else None
        if name == "pattern":
            pattern = _DIGIT.sub("[0-9]", given)
            return pattern if _PLAIN_PATTERN.fullmatch(pattern) and "(?" not in pattern else None
        if name == "minItems":
            return min(given, self._dialect.most_min_items)
        return None if name.endswith(("Length", "Items")) and given > _LONGEST_REPEAT else given

    def _object(self, node: Schema, path: str, depth: int) -> Schema:
        fields, needed = node.get("properties", {}), node.get("required", ())
        is_open = node.get("additionalProperties", not fields) is not False
        if is_open or not fields.keys() >= set(needed):
            raise Unenforceable(f"{path or 'the output'} is an object whose keys are not all listed")
        forms, required = {}, []
        for name, field in fields.items():
            form = self._node(field, f"{path}.{name}".removeprefix("."), depth + 1)
            choices = [choice for choice in form.get("anyOf", [form]) if choice.get("type") != "null"]
            is_nullable = len(choices) < len(form.get("anyOf", [form]))
            if name in needed or (field.get("default") is not None and not is_nullable):
                required.append(name)
            elif self._optional_left and len(choices) == 1 and field.get("default") is None:
                self._optional_left -= 1
                self.unions -= "anyOf" in form
                form = choices[0] | without_keys(form, "anyOf")
            else:
                required.append(name)
                form = form if is_nullable else self._union([form, _NULL])
            forms[name] = form
        return {"type": "object", "properties": forms, "required": required, "additionalProperties": False}


def _alternatives(node: Schema) -> list[Schema]:
    """The schema as a choice among schemas that each have one type."""
    shared = without_keys(node, "anyOf", "oneOf", *_NOTES)
    choices = [choice for choice in node.get("anyOf") or node.get("oneOf") or () if choice is not False]
    # Beside an object's fields, choices such as "give this field or that one" only narrow it.
    if choices and not ("properties" in node and all(_only_narrows(choice, node) for choice in choices)):
        return [_both(shared, choice) if isinstance(choice, dict) else {} for choice in choices]
    if "const" in shared or "enum" in shared:
        values = [shared["const"]] if "const" in shared else shared["enum"]
        kinds = dict.fromkeys(map(type, values))
        return [
            {"type": _TYPE_OF.get(kind), "enum": [v for v in values if type(v) is kind]} for kind in kinds
        ] or [{}]
    types = shared.get("type", "object" if "properties" in shared else None)
    return [shared | {"type": kind} for kind in (types if isinstance(types, list) else [types])]


def _only_narrows(choice: Json, node: Schema) -> bool:
    is_local = isinstance(choice, dict) and "$ref" not in choice
    return is_local and choice.get("properties", {}).keys() <= node["properties"].keys()


def _both(first: Schema, second: Schema) -> Schema:
    """One schema for two. Where they differ the second stands, so it may allow more than both do."""
    both = first | second
    if "properties" in first and "properties" in second:
        both["properties"] = first["properties"] | {
            name: _both(earlier, field)
            if isinstance(earlier := first["properties"].get(name), dict) and isinstance(field, dict)
            else field
            for name, field in second["properties"].items()
        }
    if "required" in first and "required" in second:
        both["required"] = [*first["required"], *second["required"]]
    return both
