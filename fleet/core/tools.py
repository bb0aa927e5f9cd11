"""Which tools a run has, and how a name or a glob picks among them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from fleet.core.plans import Agent, Plan, Script, ToolKind, ToolSpec
from fleet.core.state import SteppedState

READ_RESULT = ToolSpec(
    name="fleet-read_result",
    description="Read more of a tool result that was too large to be shown whole.",
    parameters={
        "type": "object",
        "properties": {
            "reference": {"type": "integer"},
            "offset": {"type": "integer", "minimum": 0, "description": "The first character to read."},
            "length": {"type": "integer", "minimum": 1},
        },
        "required": ["reference", "offset"],
    },
    kind="read",
)
READ_SKILL = ToolSpec(
    name="skill-read",
    description="Read one of your skills, or with a path, one of that skill's files.",
    parameters={
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "path": {"type": "string", "description": "From the skill's folder, such as references/api.md."},
        },
        "required": ["name"],
    },
    kind="read",
)
PLAN = ToolSpec(
    name="plan",
    description=(
        "Keep a plan, which stays in view however long the task. Make it first, and list only steps that you will "
        "do with tools. Mark each one done once its call has succeeded. You cannot finish while a step is open."
    ),
    parameters={
        "type": "object",
        "properties": {
            "steps": {
                "type": "array",
                "items": {"type": "string", "minLength": 1, "maxLength": 200},
                "maxItems": 50,
                "description": "The steps that remain. They replace the open ones, which is allowed a few times.",
            },
            "done": {
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {
                        "step": {"type": "integer", "minimum": 1},
                        "evidence": {
                            "type": "string",
                            "description": "The name of the tool whose call did it, or a child's run_id.",
                        },
                    },
                    "required": ["step", "evidence"],
                },
            },
        },
        "additionalProperties": False,
    },
    repeatable=True,
    restore=False,
)
SUBAGENT = ToolSpec(
    name="subagent",
    description="Have one of your subagents do a task. Several calls in one reply run at the same time.",
    parameters={
        "type": "object",
        "properties": {
            "agent": {"type": "string", "description": "Its name."},
            "task": {
                "type": "string",
                "minLength": 1,
                "description": "All that it needs: it sees nothing else.",
            },
        },
        "required": ["agent", "task"],
    },
    kind="write",
    repeatable=True,
)
OWN_NAMES = tuple(spec.name for spec in (READ_RESULT, READ_SKILL, PLAN, SUBAGENT))  # which no registry has

_USUAL = Agent("")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING = {"read", "get", "list", "search", "find"}
_VERIFYING = re.compile(r"(py|unit|doc)?tests?|verify|(type)?checks?|(py|es)?lint(er)?")


def own_tools(agent: Agent) -> tuple[ToolSpec, ...]:
    """Those that come with its settings, and act on the run itself."""
    wanted = (
        (READ_SKILL, agent.skills),
        (PLAN, agent.max_plan_revisions is not None),
        (SUBAGENT, agent.subagents),
    )
    return tuple(spec for spec, is_wanted in wanted if is_wanted)


def offered_tools(run: SteppedState) -> tuple[ToolSpec, ...]:
    plan = run.plan
    if isinstance(plan, Agent):
        tools = (*plan.tools, *own_tools(plan))
        return (*tools, READ_RESULT) if run.attempt and run.attempt.has_references else tools
    if isinstance(plan, Script):  # it runs as a tool call, so a crash in it is like one in any other write
        return (ToolSpec("script", plan.script, {"type": "object"}, timeout_seconds=plan.timeout_seconds),)
    return plan.tools


def matches(tool: str, patterns: Iterable[str]) -> bool:
    """Whether a glob matches the tool's name, with or without the prefixes of its plugin and server."""
    pieces = tool.lower().replace(".", "-").split("-")
    names = ["-".join(pieces[start:]) for start in range(len(pieces))]
    return any(fnmatchcase(name, pattern.lower().replace(".", "-")) for pattern in patterns for name in names)


def needs_approval(plan: Plan, spec: ToolSpec) -> bool:
    return spec.approval or (bool(plan.approval_for) and matches(spec.name, plan.approval_for))


def kind_of(agent: Agent, spec: ToolSpec) -> ToolKind:
    """How the rules class a tool. A name is enough for a nudge, but never for repeating a call."""
    if spec.kind:
        return spec.kind
    if spec is PLAN or _reads(spec.name, agent.read_only_patterns):
        return "read"
    return "verify" if _verifies(spec.name, agent.verify_patterns) else "write"


def _reads(tool: str, patterns: tuple[str, ...]) -> bool:
    if patterns != _USUAL.read_only_patterns:
        return matches(tool, patterns)
    words = (_WORD.match(piece) for piece in re.split(r"[-.]", tool))
    return any(first[0].lower() in _READING for first in words if first)


def _verifies(tool: str, patterns: tuple[str, ...]) -> bool:
    if patterns != _USUAL.verify_patterns:
        return matches(tool, patterns)
    return any(_VERIFYING.fullmatch(word.lower()) for word in _WORD.findall(tool))
