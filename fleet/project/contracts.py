"""contracts/NAME.contract.yaml. A key that is ignored here would be a check that never runs."""

from collections.abc import Iterator

from fleet.core.json_schema import referent
from fleet.core.plans import CallRequirements, Command, Contract, RejectionDetection, Shape
from fleet.core.values import Json
from fleet.project.addresses import workspace_path
from fleet.project.catalog import Catalog
from fleet.project.nodes import Node

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_HOLDS_DATA = ("const", "enum", "default", "examples")  # where "$ref" is a value, not a keyword


def read_contract(name: str, file: Node, catalog: Catalog) -> Contract:
    catalog.contract_files[file["name"].text(name)] = name
    if file["custom_rules"]:
        file["custom_rules"].warn("Nothing enforces custom_rules. To have one checked, write a validator.")
    commands, functions = [], []
    for entry in file["validators"].items():
        if entry["python"]:
            entry.allow("name")
            remedy = "Mark a function of that name in tools/*.py with @fleet.validator."
            functions.append(entry["python"].name_among("validator", catalog.extensions.validators, remedy))
        else:
            command, seconds = entry.need("command").text(""), entry["timeout_ms"].milliseconds(30)
            commands.append(Command(command, entry["name"].text(entry.label), timeout_seconds=seconds))
    return Contract(
        name,
        _shape(file["schema"]) if file["schema"] else None,
        _json_schema(file["json_schema"]),
        _requirements(file["tool_calls"], catalog),
        tuple(commands),
        tuple(filter(None, functions)),
        tuple(map(workspace_path, file["expected_outputs"]["files"].items())),
        _rejection(file["post_validation"]["rejection_detection"]),
    )


def _shape(node: Node) -> Shape:
    if node.written:  # `title: string` is short for `title: {type: string}`
        return Shape(node.choice(_TYPES, None))
    node.allow("description")
    return Shape(
        node["type"].choice(_TYPES, None),
        node["enum"].values() or None,
        node["required_fields"].texts(),
        {name: _shape(inner) for name, inner in node["fields"].entries().items()},
        _shape(node["items"]) if node["items"] else None,
    )


def _json_schema(node: Node) -> dict[str, Json] | None:
    if not node.is_map:
        if node:
            node.must_be("a JSON Schema, written as a map")
        return None
    from jsonschema.exceptions import best_match
    from jsonschema.validators import Draft202012Validator, validator_for

    schema: dict[str, Json] = node.json()
    try:
        dialect = validator_for(schema, Draft202012Validator)
    except (ValueError, TypeError, AttributeError):
        node.at(["$schema"]).must_be("the address of a JSON Schema draft")
        return None
    judge = dialect(dialect.META_SCHEMA, format_checker=dialect.FORMAT_CHECKER)
    faults = [best_match([error]) or error for error in judge.iter_errors(schema)]
    for fault in faults:
        wrong = node.at(fault.absolute_path)
        wrong.error(f"{wrong.label} is not valid JSON Schema: {fault.message[:200]}. Correct it.")
    if not faults:
        _check_references(node, schema)
    return schema


def _check_references(node: Node, schema: dict[str, Json]) -> None:
    for reference in _references(node):
        if referent(reference.written, schema) is None:
            reference.error(
                f'$ref "{reference.written}" points to nothing in this schema, and Fleet fetches no other. '
                "Define it under $defs."
            )


def _references(node: Node) -> Iterator[Node]:
    """Every `$ref` that is relative to the top of the schema."""
    for part in node.parts():
        if part.label.endswith(".$ref") and part.written:
            yield part
        elif part.label.rpartition(".")[2] not in _HOLDS_DATA and not (
            part.is_map and "$id" in part.entries()
        ):
            yield from _references(part)


def _requirements(node: Node, catalog: Catalog) -> CallRequirements | None:
    required = CallRequirements(
        node["minimum"].whole(None, least=0),
        node["maximum"].whole(None, least=0),
        catalog.toolbox.matchers(node["required_tools"]),
        tuple(filter(None, map(catalog.toolbox.matchers, node["required_tool_groups"].items()))),
        catalog.toolbox.matchers(node["counted_tools"]),
    )
    if required.maximum is not None and (required.minimum or 0) > required.maximum:
        node["minimum"].error("tool_calls.minimum is above the maximum, so nothing can pass. Lower it.")
    return required if node else None


def _rejection(node: Node) -> RejectionDetection | None:
    detection = RejectionDetection(
        node["field"].text(),
        node["approved_values"].values(),
        node["rejected_values"].values(),
        node["details_field"].text(),
        node["summary_field"].text(),
        node["reject_if_non_empty"].text(),
    )
    has_values = bool(detection.approved_values or detection.rejected_values)
    if node and not (detection.field if has_values else detection.reject_if_non_empty):
        node.error(
            "This can never reject anything. Give a field with approved_values or rejected_values, "
            "or give reject_if_non_empty."
        )
    return detection if node else None
