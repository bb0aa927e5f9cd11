"""A tool's parameters in a form that every API takes, since one that is refused fails every call of its agent.

The form may allow more than the tool's own schema, and never less. The gate checks calls against the original.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from fleet.core.json_schema import Schema, modernised, referent, rewritten
from fleet.core.json_text import parse_json
from fleet.core.values import Json, to_json, without_keys

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_COMBINATIONS, "$ref", "not", "enum", "const", "if", "then", "else")
_UNSAFE = re.compile(r"[^a-zA-Z0-9_.-]")
_LONGEST_NAME = 64


@dataclass(frozen=True, slots=True)
class Parameters:
    schema: Schema  # shared, so it must not be changed
    renamed: dict[str, str]  # the tool's own name for each parameter that an API would refuse


def adapted(schema: Schema) -> Parameters:
    return _adapted(to_json(schema))


@lru_cache(maxsize=1024)
def _adapted(text: str) -> Parameters:
    try:
        return _adapt(modernised(parse_json(text)))
    except (TypeError, AttributeError, ValueError):  # not JSON Schema, as the gate says if it is called
        return Parameters({"type": "object", "properties": {}}, {})


def _adapt(original: Schema) -> Parameters:
    root = _flattened(original)
    names = {name: _safe(name) for name in root["properties"]}
    root["properties"] = {names[name]: field for name, field in root["properties"].items()}
    if "required" in root:
        root["required"] = [names[name] for name in dict.fromkeys(root["required"]) if name in names]

    def mended(node: Schema) -> Schema:
        if "$ref" in node and referent(node["$ref"], root) is None:  # it pointed into what was flattened
            target = rewritten(referent(node["$ref"], original), lambda inner: without_keys(inner, "$ref"))
            node = (target if isinstance(target, dict) else {}) | without_keys(node, "$ref")
        kind = node.get("type")
        is_list = "array" in (kind if isinstance(kind, list) else [kind])
        return node | {"items": {}} if is_list and "items" not in node else node

    return Parameters(rewritten(root, mended), {safe: name for name, safe in names.items() if safe != name})


def _flattened(schema: Schema) -> Schema:
    """One object with the fields of every alternative. How they go together is said in words."""
    root = without_keys(schema, *_NOT_AT_THE_ROOT) | {"type": "object"}
    if schema.keys().isdisjoint((*_COMBINATIONS, "$ref")):
        return root | {"properties": schema.get("properties", {})}
    forms: dict[str, list[Json]] = {}
    for part in _parts(schema, schema, _COMBINATIONS, set()):
        for name, field in part.get("properties", {}).items():
            if field not in forms.setdefault(name, []):
                forms[name].append(field)
    root["properties"] = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
    }
    root["required"] = _required(schema, schema)
    root.pop("unevaluatedProperties", None)
    choices = [
        ", ".join(_required(each, schema)) for each in schema.get("anyOf") or schema.get("oneOf") or ()
    ]
    if len(set(choices)) > 1 and all(choices):
        rule = f"Give one of these sets of parameters: {'; '.join(dict.fromkeys(choices))}."
        root["description"] = f"{root.get('description', '')} {rule}".lstrip()
    return root


def _parts(node: Json, root: Schema, keywords: tuple[str, ...], followed: set[str]) -> Iterator[Schema]:
    """The schema, and those that it is made of by reference or by the keywords."""
    if not isinstance(node, dict):
        return
    yield node
    if "$ref" in node and node["$ref"] not in followed:
        followed.add(node["$ref"])
        yield from _parts(referent(node["$ref"], root), root, keywords, followed)
    for keyword in keywords:
        for part in node.get(keyword, ()):
            yield from _parts(part, root, keywords, followed)


def _required(node: Json, root: Schema) -> list[str]:
    return [name for part in _parts(node, root, ("allOf",), set()) for name in part.get("required", ())]


def _safe(name: str) -> str:
    if 0 < len(name) <= _LONGEST_NAME and not _UNSAFE.search(name):
        return name
    return f"{_UNSAFE.sub('_', name)[: _LONGEST_NAME - 5]}_{hashlib.sha256(name.encode()).hexdigest()[:4]}"
