"""An agent's system prompt. It is fixed for a whole run, so providers can cache it."""

from collections.abc import Iterator, Mapping, Sequence

from fleet.core.contracts import wants_json
from fleet.core.plans import Agent, CallRequirements, Contract, Shape
from fleet.core.values import to_json
from fleet.privacy.fence import FENCE_NOTICE


def system_prompt(
    agent: Agent, guidance: Sequence[str], pipelines: Mapping[str, str], subagents: Mapping[str, str]
) -> str:
    """`guidance` is the agent's prompt, skills and invariants; the last two describe what it may start."""
    sections = [
        *guidance,
        _listing("Output format", _demands(agent.contract)) if agent.contract else "",
        *dict.fromkeys(spec.prompt_snippet for spec in agent.tools),  # a file's tools share one snippet
        _listing("Pipelines that you can start", _described(pipelines)) if agent.tools else "",
        _listing("Your subagents", _described(subagents)),
        FENCE_NOTICE if agent.tools or subagents else "",
    ]
    return "\n\n".join(section.strip() for section in sections if section.strip())


def titled(title: str, text: str) -> str:
    return f"## {title}\n\n{text.strip()}" if text.strip() else ""


def _listing(title: str, lines: Iterator[str]) -> str:
    return titled(title, "\n".join(f"- {line}" for line in lines))


def _described(descriptions: Mapping[str, str]) -> Iterator[str]:
    for name, description in descriptions.items():
        yield f"{name}: {' '.join(description.split())}" if description.strip() else name


def _demands(contract: Contract) -> Iterator[str]:
    if wants_json(contract):
        yield "Your final message must be JSON, with nothing before or after it."
    if contract.shape:
        yield from _fields(contract.shape, "")
    if contract.json_schema is not None:
        yield f"It must be valid against this JSON Schema: {to_json(contract.json_schema)}"
    if (verdict := contract.rejection) and verdict.field:
        if verdict.approved_values:
            yield f"To approve, set `{verdict.field}` to one of {to_json(verdict.approved_values)}."
        if verdict.rejected_values:
            yield f"To reject, set `{verdict.field}` to one of {to_json(verdict.rejected_values)}."
    if verdict and verdict.reject_if_non_empty:
        yield f"Any item in `{verdict.reject_if_non_empty}` counts as a rejection."
    if contract.tool_calls:
        yield from _calls(contract.tool_calls)
    if contract.expected_files:
        yield f"These files must exist when you finish: {', '.join(contract.expected_files)}."


def _fields(shape: Shape, path: str) -> Iterator[str]:
    for name in dict.fromkeys([*shape.required_fields, *shape.fields]):
        need = "required" if name in shape.required_fields else "optional"
        yield from _field(shape.fields.get(name, Shape()), f"{path}.{name}" if path else name, need)
    if shape.items:
        yield from _field(shape.items, f"{path}[]", "each item")


def _field(shape: Shape, path: str, need: str) -> Iterator[str]:
    facts = (need, shape.type, shape.enum and f"one of {to_json(shape.enum)}")
    yield f"`{path}`: {', '.join(fact for fact in facts if fact)}."
    yield from _fields(shape, path)


def _calls(required: CallRequirements) -> Iterator[str]:
    if required.required_tools:
        yield f"Before you answer, successfully call each of: {', '.join(required.required_tools)}."
    for group in required.required_tool_groups:
        yield f"Before you answer, successfully call one of: {', '.join(group)}."
    if required.minimum:
        among = f" to {', '.join(required.counted_tools)}" if required.counted_tools else ""
        yield f"Make at least {required.minimum} successful tool call(s){among}."
    if required.maximum is not None:
        yield f"Make at most {required.maximum} tool call(s)."
