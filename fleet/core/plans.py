"""Frozen definitions: everything about a project that decides what a run does.

A `Definition` holds every plan that a tree can reach and is stored once, under its content hash.
Nothing here is a secret or a live object; users' Python code is named, never held.
"""

from dataclasses import field
from typing import Literal, TypeAlias, get_args

from fleet.core.limits import NO_LIMITS, Limits, Scope
from fleet.core.pricing import USUAL, Pricing
from fleet.core.values import Json, value

TargetKind: TypeAlias = Literal["agent", "pipeline", "sequence", "script"]
ToolKind: TypeAlias = Literal["read", "write", "verify"]
OnUnknown: TypeAlias = Literal["ask", "tell_model", "fail"]
Share: TypeAlias = Literal["worker", "tenant", "run"]
PrivacyMode: TypeAlias = Literal["warn", "mask", "redact", "block"]  # weakest first
Include: TypeAlias = Literal[
    "input",
    "previous_stage_output",
    "all_stage_outputs",
    "previous_stage_tool_results",
    "all_stage_tool_results",
    "group_feedback",
    "stage_name",
    "pipeline_start_context",
    "repo_files",
    "repo_structure",
]


def strictest(*modes: PrivacyMode | None) -> PrivacyMode | None:
    return max(filter(None, modes), key=get_args(PrivacyMode).index, default=None)


@value
class Target:
    """Names a plan."""

    kind: TargetKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@value
class Route:
    provider: str
    model: str

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}"


@value
class Endpoint:
    """A provider that an agent brings with it, by its `base_url`. No key of the environment is sent there."""

    name: str  # as the agent's routes call it
    kind: Literal["anthropic", "openai-responses", "openai-chat"]
    base_url: str


@value
class ToolSpec:
    """What a model is told about a tool, and how the gate treats its calls."""

    name: str
    description: str
    parameters: dict[str, Json]  # JSON Schema
    kind: ToolKind | None = None  # undeclared counts as a write when deciding what may be repeated
    repeatable: bool = False
    on_unknown: OnUnknown | None = None
    approval: bool = False
    timeout_seconds: float | None = 60
    dedupe: tuple[str, ...] | None = None  # argument names; empty means all of them
    rpm: int | None = None
    max_concurrency: int | None = None
    sensitive: tuple[str, ...] = ()  # arguments that are kept out of logs, events and spans
    secrets: tuple[str, ...] = ()  # environment variables that the tool is given
    restore: bool = True
    prompt_snippet: str = ""
    asks: bool = False  # nothing runs: the call is a question, and a person's answer is its result
    share: Share = "worker"  # who shares one connection to its MCP server

    @property
    def safe_to_repeat(self) -> bool:
        return self.kind == "read" or self.repeatable


def spec_named(name: str, specs: tuple[ToolSpec, ...]) -> ToolSpec | None:
    return next((spec for spec in specs if spec.name == name), None)


@value
class Command:
    """A shell command that the operator wrote: a hook, a validator or a start-up step."""

    command: str
    name: str = ""  # a validator's name, a tool hook's matcher or a start-up step's `inject_as`
    on_failure: Literal["warn", "reject", "fail"] = "warn"
    timeout_seconds: float = 30


@value
class Hooks:
    on_start: tuple[Command, ...] = ()
    on_complete: tuple[Command, ...] = ()
    pre_tool: tuple[Command, ...] = ()
    post_tool: tuple[Command, ...] = ()


@value
class Shape:
    """A contract's `schema`, or one of its fields."""

    type: str | None = None
    enum: tuple[Json, ...] | None = None
    required_fields: tuple[str, ...] = ()
    fields: "dict[str, Shape]" = field(default_factory=dict)
    items: "Shape | None" = None


@value
class CallRequirements:
    minimum: int | None = None
    maximum: int | None = None
    required_tools: tuple[str, ...] = ()
    required_tool_groups: tuple[tuple[str, ...], ...] = ()
    counted_tools: tuple[str, ...] = ()


@value
class RejectionDetection:
    field: str | None = None
    approved_values: tuple[Json, ...] = ()
    rejected_values: tuple[Json, ...] = ()
    details_field: str | None = None
    summary_field: str | None = None
    reject_if_non_empty: str | None = None


@value
class Contract:
    name: str
    shape: Shape | None = None
    json_schema: dict[str, Json] | None = None
    tool_calls: CallRequirements | None = None
    validators: tuple[Command, ...] = ()
    python_validators: tuple[str, ...] = ()  # names of `@fleet.validator` functions
    expected_files: tuple[str, ...] = ()
    rejection: RejectionDetection | None = None


@value
class Retry:
    """What follows an output that breaks its contract: an agent's `max_attempts`, a stage's `ralph`."""

    max_attempts: int = 1
    strategy: Literal["exponential", "fixed", "none"] = "none"


SKILL_FILE = "SKILL.md"


@value
class Skill:
    """The files of a skill that is read on demand, by their paths in its folder."""

    texts: dict[str, str]
    binaries: dict[str, str] = field(default_factory=dict)  # whatever is not UTF-8, in base64
    executables: tuple[str, ...] = ()


@value
class Review:
    agent: str
    on_fail: Literal["warn", "block"] = "warn"


@value
class Plan:
    """What every kind of run has."""

    name: str
    queue: str = "default"
    limits: Limits = NO_LIMITS
    privacy: PrivacyMode | None = None  # None leaves masking to the job and the tenant
    scope: Scope | None = None
    tools: tuple[ToolSpec, ...] = ()
    approval_for: tuple[str, ...] = ()  # globs over tool names
    approval_timeout_seconds: float = 3600
    contract: Contract | None = None
    retry: Retry = Retry()
    review: Review | None = None
    hooks: Hooks = Hooks()
    pipelines: tuple[str, ...] = ()  # those that its tools may spawn

    def tool(self, name: str) -> ToolSpec | None:
        return spec_named(name, self.tools)


@value
class Agent(Plan):
    routes: tuple[Route, ...] = ()  # the model, then its fallbacks
    system: str = ""  # whole: prompt, skills, invariants, output format and tool snippets
    prompt: str | None = None  # a template over the input that makes the user's message
    temperature: float | None = None
    max_tokens: int = 4096
    effort: str | None = None
    prompt_cache: Literal["auto", "on", "off"] = "auto"
    pricing: Pricing = USUAL
    model_timeout_seconds: float = 600
    max_history_bytes: int = 200_000  # of a session's earlier turns
    rules: tuple[str, ...] = ("delivery", "exploration", "verify_before_done", "green_light", "no_progress")
    require_delivery: bool = False
    audit_mode: bool = False
    locale: Literal["en", "fr"] = "en"
    # These defaults are part of the stored format. Left as they are, they match whole words: see `kind_of`.
    read_only_patterns: tuple[str, ...] = ("read*", "get*", "list*", "search*", "find*")
    verify_patterns: tuple[str, ...] = ("*test*", "*verify*", "*check*", "*lint*")
    endpoint: Endpoint | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    thinking: dict[str, Json] | None = None  # in Anthropic's form; None leaves it to the model
    extra_body: dict[str, Json] | None = None
    skills: dict[str, str] = field(default_factory=dict)  # read on demand: each one's digest, by name
    context_window: int | None = None  # in tokens, of its first route
    compact: Literal["auto", "off"] = "auto"
    on_truncated: Literal["fail", "continue"] = "fail"
    max_plan_revisions: int | None = None  # None unless it has the tool `plan`
    subagents: tuple[str, ...] = ()


@value
class SequenceStep:
    tool: str
    name: str  # its key in the results
    arguments: Json = None  # a template; None calls the tool with {input}
    compute: str | None = None  # the name of a `@fleet.arguments` function that gives them instead


@value
class ToolSequence(Plan):
    steps: tuple[SequenceStep, ...] = ()


@value
class Script(Plan):
    script: str = ""  # a path from the folder that holds the project
    runtime: Literal["python", "node", "shell"] = "shell"
    timeout_seconds: float = 30
    python: str | None = None  # the interpreter; None is that of the project's .venv, or else Fleet's
    env: dict[str, str] = field(default_factory=dict)  # as written: the worker fills in each ${VAR}


@value
class Pack:
    name: str
    inline: tuple[tuple[str, str], ...] = ()  # title and content
    files: tuple[str, ...] = ()  # read from the workspace when the stage starts


@value
class Stage:
    """Runs one plan, into which the stage's contract, retries and hooks are already folded."""

    name: str
    target: Target
    condition: str | None = None
    include: tuple[Include, ...] = ("input",)
    packs: tuple[Pack, ...] = ()
    input: Json = None  # a template, in place of the pipeline's input


@value
class Map:
    name: str
    pipeline: str
    over: str
    condition: str | None = None
    input: Json = None
    item_name: str | None = None
    concurrency: int = 1
    fail_fast: bool = True
    resume: bool = False


@value
class PipelineCall:
    name: str
    calls: str  # a pipeline
    condition: str | None = None
    input: Json = None
    continue_on_failure: bool = False


@value
class Ask:
    name: str
    question: str  # a template
    condition: str | None = None
    choices: tuple[str, ...] = ()
    timeout_seconds: float | None = None
    default: str | None = None  # the answer, if none comes in time


@value
class Wait:
    name: str
    time: str  # a template for a duration or a moment
    condition: str | None = None


Member: TypeAlias = Stage | Map | PipelineCall | Ask | Wait


@value
class Group:
    """A parallel one holds only stages: any other member is frozen as a stage that runs a part of the pipeline."""

    name: str
    stages: tuple[Member, ...]
    parallel: bool = False
    max_iterations: int = 3
    fail_fast: bool = True


@value
class InputField:
    name: str
    type: Literal["text", "array"] = "text"
    required: bool = False
    default: Json = None


@value
class Repo:
    url: str
    branch: str | None = None


@value
class Pipeline(Plan):
    """Its `on_pipeline_start` commands are `hooks.on_start`."""

    stages: tuple[Member | Group, ...] = ()
    inputs: tuple[InputField, ...] = ()
    repo: Repo | None = None
    is_part: bool = False  # it is one entry of another, and is told that one's outputs

    @property
    def members(self) -> list[Member]:
        """Its entries, with each group's in its place."""
        return [m for entry in self.stages for m in (entry.stages if isinstance(entry, Group) else [entry])]


@value
class Definition:
    agents: dict[str, Agent] = field(default_factory=dict)
    pipelines: dict[str, Pipeline] = field(default_factory=dict)
    sequences: dict[str, ToolSequence] = field(default_factory=dict)
    scripts: dict[str, Script] = field(default_factory=dict)
    skills: dict[str, Skill] = field(default_factory=dict)  # by digest

    def plan(self, target: Target) -> Plan:
        match target.kind:
            case "agent":
                return self.agents[target.name]
            case "pipeline":
                return self.pipelines[target.name]
            case "sequence":
                return self.sequences[target.name]
            case "script":
                return self.scripts[target.name]

    def has(self, target: Target) -> bool:
        return target.name in getattr(self, f"{target.kind}s")

    @property
    def plans(self) -> list[Plan]:
        tables = (self.agents, self.pipelines, self.sequences, self.scripts)
        return [plan for table in tables for plan in table.values()]
