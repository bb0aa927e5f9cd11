"""The checks of a contract that need only the output and the run's own record of its calls."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from fleet.core.excerpts import excerpt
from fleet.core.json_in_prose import Candidate, candidates, meant
from fleet.core.json_schema import validator_of, without_absent_fields
from fleet.core.json_text import InvalidJson, parse_json, parse_json_or
from fleet.core.plans import CallRequirements, Contract, RejectionDetection, Shape
from fleet.core.templates import MISSING, lookup
from fleet.core.tools import matches
from fleet.core.values import Json, as_text, to_json

MAX_ERRORS = 20

_FENCED = re.compile(r"```[a-zA-Z0-9]*[ \t]*\r?\n?(.*?)```", re.DOTALL)
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


def extract_json(text: str) -> Json:
    """A program's output as JSON, else its first fenced block, else its outermost braces, else MISSING."""
    fenced = _FENCED.search(text)
    texts = [text, fenced[1] if fenced else ""]
    if not any(map(_is_open_list, texts)):  # or one item of a refused list would pass for the answer
        texts.append(text[text.find("{") : text.rfind("}") + 1])
    values = (parse_json_or(each, MISSING) for each in texts)
    return next((data for data in values if data is not MISSING), MISSING)


def _is_open_list(text: str) -> bool:
    """Whether the text starts a list that is still open at its first brace."""
    before = text.partition("{")[0].lstrip()
    return before.startswith("[") and before.count("[") > before.count("]")


def output_among(contract: Contract, found: Sequence[Candidate]) -> Json:
    """The output that a model's answer gives, or MISSING."""
    if len(found) == 1:  # as it usually is, so there is nothing to judge yet
        return _without_absent_fields(contract, found[0].data)

    def fits(data: Json) -> bool:
        if not (contract.shape or contract.json_schema):
            return isinstance(data, dict)
        return not _form_errors(contract, _without_absent_fields(contract, data))

    chosen = meant(found, fits)
    return _without_absent_fields(contract, chosen.data) if chosen else MISSING


def _without_absent_fields(contract: Contract, data: Json) -> Json:
    has_nulls = data is not MISSING and "null" in to_json(data)
    return without_absent_fields(data, contract.json_schema) if has_nulls and contract.json_schema else data


def why_not_json(answer: str) -> str:
    """What a model is told about an answer in which `output_among` finds nothing."""
    try:
        for candidate in reversed(candidates(answer)):
            parse_json(candidate.text)
    except InvalidJson as error:
        return f"The answer must be JSON, and none was found in it: {error}."
    return "The answer must be JSON, and none was found in it."


def wants_json(contract: Contract) -> bool:
    return bool(contract.shape or contract.json_schema or contract.rejection)


def breaches(contract: Contract, output: Json, succeeded: Sequence[str]) -> list[str]:
    """What is wrong with an output, given the names of the tool calls that really succeeded."""
    calls = _call_errors(contract.tool_calls, succeeded) if contract.tool_calls else ()
    return [*_form_errors(contract, output), *calls]


def _form_errors(contract: Contract, output: Json) -> list[str]:
    errors: list[str] = []
    if contract.shape:
        errors += islice(_shape_errors(contract.shape, output, ""), MAX_ERRORS)
    if contract.json_schema is not None:
        errors += islice(_schema_errors(contract.json_schema, output), MAX_ERRORS)
    return errors


def _has_type(data: Json, name: str) -> bool:
    if isinstance(data, bool):
        return name == "boolean"
    whole = name == "integer" and isinstance(data, float) and data.is_integer()
    return whole or isinstance(data, _TYPES.get(name, (object,)))


def _shape_errors(shape: Shape, data: Json, path: str) -> Iterator[str]:
    where = path or "The output"
    expected = shape.type or ("object" if shape.required_fields or shape.fields else None)
    if expected and not _has_type(data, expected):
        yield f"{where} must be of type {expected}."
        return
    if shape.enum is not None and data not in shape.enum:
        yield f"{where} must be one of {to_json(shape.enum)}, not {excerpt(to_json(data), 100)}."
    if isinstance(data, dict):
        prefix = f"{path}." if path else ""
        yield from (f"{prefix}{name} is missing." for name in shape.required_fields if name not in data)
        for name, inner in shape.fields.items():
            if name in data:
                yield from _shape_errors(inner, data[name], prefix + name)
    if isinstance(data, list) and shape.items:
        for index, item in enumerate(data):
            yield from _shape_errors(shape.items, item, f"{path}[{index}]")


def _schema_errors(schema: dict[str, Json], output: Json) -> Iterator[str]:
    for error in validator_of(schema).iter_errors(output):
        yield f"{error.json_path.removeprefix('$').removeprefix('.') or 'The output'}: {excerpt(error.message, 300)}."


def _call_errors(required: CallRequirements, succeeded: Sequence[str]) -> Iterator[str]:
    def ran(tools: Sequence[str]) -> int:
        return sum(matches(name, tools) for name in succeeded)

    counted = ran(required.counted_tools) if required.counted_tools else len(succeeded)
    of = f" of {', '.join(required.counted_tools)}" if required.counted_tools else ""
    if required.minimum is not None and counted < required.minimum:
        yield f"At least {required.minimum} tool call(s){of} must succeed, and {counted} did."
    if required.maximum is not None and len(succeeded) > required.maximum:
        yield f"At most {required.maximum} tool call(s) may be made, and {len(succeeded)} were."
    for tool in required.required_tools:
        if not ran([tool]):
            yield f"{tool} must be called and succeed, and the record has no such call."
    for group in required.required_tool_groups:
        if not ran(group):
            yield f"One of {', '.join(group)} must be called and succeed, and the record has no such call."


def rejection(detection: RejectionDetection, output: Json) -> str | None:
    """Why a valid output counts as a rejection, in its own words, if it does."""

    def read(path: str | None) -> Json:
        found = lookup(output, path) if path else MISSING
        return None if found is MISSING else found

    verdict, blockers = read(detection.field), read(detection.reject_if_non_empty)
    if isinstance(blockers, list) and blockers:
        headline = f"{detection.reject_if_non_empty} has {len(blockers)} item(s)"
    elif detection.field and _is_rejected(detection, verdict):
        headline = f"{detection.field} is {to_json(verdict)}"
    else:
        return None
    said = (read(detection.summary_field), read(detection.details_field) or blockers)
    return " ".join([f"Rejected: {headline}.", *(as_text(part) for part in said if part)])


def _is_rejected(detection: RejectionDetection, verdict: Json) -> bool:
    if detection.approved_values:
        return verdict not in detection.approved_values
    return verdict in detection.rejected_values
