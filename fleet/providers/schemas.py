"""Decides whether a contract's schema can be handed to a provider's structured output.

Providers enforce only a subset of JSON Schema and refuse the rest. A schema is sent as it is or not
at all, since a loosened or tightened copy would steer the model to another contract. Either way,
Fleet checks the output itself.
"""

from fleet.core.values import Json

_KEYWORDS = frozenset(
    {
        "type",
        "properties",
        "required",
        "additionalProperties",
        "items",
        "enum",
        "anyOf",
        "title",
        "description",
    }
)
_DEEPEST = 5
_MOST_NODES = 100
_MOST_UNIONS = 16
_MOST_CHOICES = 250


def fits(schema: Json) -> bool:
    """Whether both Anthropic and OpenAI can enforce the schema."""
    if not isinstance(schema, dict) or schema.get("type") != "object" or "anyOf" in schema:
        return False
    pending, nodes, unions, choices = [(schema, 0)], 0, 0, 0
    while pending:
        node, depth = pending.pop()
        if depth > _DEEPEST or not isinstance(node, dict) or (children := _children(node)) is None:
            return False
        pending += [(child, depth + 1) for child in children]
        nodes += 1
        unions += "anyOf" in node or isinstance(node.get("type"), list)
        choices += len(node.get("enum", ()))
    return nodes <= _MOST_NODES and unions <= _MOST_UNIONS and choices <= _MOST_CHOICES


def _children(node: dict[str, Json]) -> list[Json] | None:
    """The schemas directly inside this one, or None if it cannot be enforced."""
    if not node.keys() <= _KEYWORDS or any(isinstance(item, dict | list) for item in node.get("enum", ())):
        return None
    if "anyOf" in node:
        return list(node["anyOf"]) if node.keys() <= {"anyOf", "title", "description"} else None
    if "type" not in node:
        return None
    types = node["type"] if isinstance(node["type"], list) else [node["type"]]
    children = [node.get("items")] if "array" in types else []
    if "object" in types:
        properties = node.get("properties") or {}
        closed = node.get("additionalProperties") is False
        if not properties or not closed or set(node.get("required", ())) != set(properties):
            return None
        children += properties.values()
    return children
