"""An AgentRunner's keyword arguments, laid over a project and an agent's definition."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SkipValidation, with_config
from typing_extensions import TypedDict

from fleet.core.plans import Agent, Contract, Definition, PrivacyMode, Retry, Route, Target
from fleet.core.rules import BUILT_IN
from fleet.core.tools import PLAN, matches, own_tools
from fleet.core.units import read_seconds
from fleet.core.validation import Flaw, checked, must_be
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.jobs.field_names import LIMIT_FIELDS
from fleet.jobs.rows import RowDefaults, parse_row
from fleet.privacy.allowed import Allow, unknown_kind
from fleet.privacy.detector import Detectors
from fleet.privacy.secrets import SecretFilter
from fleet.project.agents import CONTRACT_ATTEMPTS, PLAN_REVISIONS
from fleet.project.config import SMALLEST_WINDOW
from fleet.project.declarations import Agent as DeclaredAgent
from fleet.project.freezing import described_subagents
from fleet.project.loading import empty_project
from fleet.project.overrides import completed
from fleet.project.project import Project
from fleet.project.prompt import system_prompt
from fleet.providers.directory import BUILT_IN as BUILT_IN_PROVIDERS
from fleet.providers.directory import Providers
from fleet.providers.prices import TokenRates
from fleet.providers.request_fields import read_extra_body, read_thinking
from fleet.providers.settings import ProviderSettings
from fleet.runner.model_call import MODEL_CALL, FunctionProviders
from fleet.toolkit.extensions import Extensions, Function, HookPoint, hook, mark_of, name_of
from fleet.toolkit.function import FunctionTool
from fleet.toolkit.protocol import Tool
from fleet.toolkit.web import host_pattern, private_network
from fleet.toolkit.workspace import Workspaces

T = TypeVar("T")

_AS_THEY_ARE = (
    *("temperature", "top_p", "seed", "max_tokens", "effort", "thinking", "extra_body"),
    *("require_delivery", "audit_mode", "locale", "context_window", "compact", "on_truncated"),
)
_FOR_PIPELINES = (
    *("model_call", "provider", "model", "api_key", "base_url", "price", "workspace", "web", "hooks"),
    *("on_event", "on_step", "on_error", "on_approval", "should_stop", "stop_event"),
)
_LISTS = ("stop", "approval_for", "read_only_patterns", "verify_patterns")


def _as_list(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _agents(given: object) -> list[object]:
    agents = _as_list(given)
    if not all(isinstance(agent, DeclaredAgent) for agent in agents):
        raise ValueError("a list of fleet.Agent")
    return agents


def _event(given: object) -> object:
    if not hasattr(given, "is_set"):
        raise ValueError("a threading.Event or an asyncio.Event")
    return given


def _folder(given: Path | str) -> Path | str:
    if not Path(given).is_dir():
        raise Flaw(f"{given} is not a folder. Make it first.")
    return given


def _json_schema(schema: object) -> object:
    from jsonschema import SchemaError
    from jsonschema.validators import Draft202012Validator, validator_for

    if not isinstance(schema, dict):
        raise ValueError("a JSON Schema, as a dict. Pydantic's model_json_schema() gives one")
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise Flaw(f"is not valid JSON Schema: {error.message[:200]}. Correct it.") from None
    return schema


# A lone value counts as a list of one.
_Several: TypeAlias = Annotated[Sequence[T], BeforeValidator(_as_list)]
_Count: TypeAlias = Annotated[int, Field(strict=True, gt=0), must_be("a whole number above 0")]


class _Stopping(TypedDict, total=False):
    should_stop: Callable[[], object]
    stop_event: Annotated[Any, PlainValidator(_event)]


@with_config(extra="forbid")
class _Allow(TypedDict, total=False):
    values: _Several[str]
    patterns: _Several[str]
    kinds: _Several[str]


@with_config(extra="forbid")
class _Privacy(TypedDict):
    allow: Annotated[
        _Allow, BeforeValidator(lambda given: given if isinstance(given, Mapping) else {"values": given})
    ]


@with_config(extra="forbid")
class _Web(TypedDict, total=False):
    hosts: _Several[Annotated[str, AfterValidator(host_pattern)]]
    private_networks: _Several[Annotated[str, AfterValidator(private_network)]]
    search_url: str
    search_headers: Mapping[str, str]


@with_config(extra="forbid")
class Options(_Stopping, total=False):
    """docs/python.md describes each. Most are the fields of an agent's file."""

    provider: str
    model: str
    api_key: str
    base_url: str
    fallback: _Several[str]
    price: SkipValidation[Mapping[str, float]]
    system_prompt: str
    temperature: float
    max_tokens: _Count
    on_truncated: Annotated[Literal["fail", "continue"], must_be("one of: fail, continue")]
    context_window: Annotated[int, Field(strict=True, ge=SMALLEST_WINDOW)]
    compact: Annotated[Literal["auto", "off"], must_be("one of: auto, off")]
    effort: str
    top_p: Annotated[float, Field(ge=0, le=1)]
    stop: _Several[Annotated[str, Field(min_length=1)]]
    seed: Annotated[int, Field(strict=True, ge=0)]
    thinking: Annotated[bool | int | str | Mapping[str, Json], PlainValidator(read_thinking)]
    extra_body: Annotated[Mapping[str, Json], PlainValidator(lambda given: read_extra_body(given) or None)]

    tools: Annotated[Sequence[Tool | Function | str], PlainValidator(_as_list)]
    max_plan_revisions: Annotated[int, Field(strict=True, ge=0)]
    subagents: Annotated[Sequence[DeclaredAgent], PlainValidator(_agents)]
    web: _Web
    approval_for: _Several[str]
    approval_timeout: Annotated[
        float | str, PlainValidator(lambda given: 0 if given == 0 else read_seconds(given))
    ]
    workspace: Annotated[Path | str, must_be("a folder's path"), AfterValidator(_folder)]

    # These are checked together, as a job row's are.
    limits: Mapping[str, Json]
    max_steps: SkipValidation[int]
    max_tool_calls: SkipValidation[int]
    max_total_tokens: SkipValidation[int]
    max_cost: SkipValidation[float | str]
    max_duration: SkipValidation[float | str]

    rules: _Several[Annotated[Function | str, must_be("a function or a rule's name")]]
    extra_rules: _Several[SkipValidation[Function]]
    require_delivery: bool
    audit_mode: bool
    locale: Annotated[Literal["en", "fr"], must_be("one of: en, fr")]
    read_only_patterns: _Several[str]
    verify_patterns: _Several[str]

    output_schema: Annotated[dict[str, Json], PlainValidator(_json_schema)]
    validators: _Several[SkipValidation[Function]]
    expected_files: _Several[Annotated[str, BeforeValidator(str)]]
    max_attempts: _Count

    anonymize: Annotated[
        bool | PrivacyMode, must_be(f"one of: True, False, {', '.join(get_args(PrivacyMode))}")
    ]
    privacy: _Privacy
    hooks: SkipValidation[Sequence[Function] | Mapping[str, Function | Sequence[Function]]]
    on_event: Function
    on_step: Function
    on_error: Function
    on_approval: Function


@with_config(extra="forbid")
class RunnerOptions(Options, total=False):
    model_call: Function


@with_config(extra="forbid")
class TurnOptions(_Stopping, total=False):
    approve: SkipValidation[bool]  # the decision about `TurnResult.waiting`; nothing but True approves
    note: str  # which the model is shown
    arguments: dict[str, Json]  # approved in place of all the call's own
    answer: str  # to the question that it waits at
    message: str  # for a turn that has not ended
    outcome: Json  # what an unknown outcome really was, in place of running the call again
    # These are checked with the turn's job row.
    tenant: SkipValidation[str]
    pii: SkipValidation[Sequence[str]]
    classification: SkipValidation[str]


def read_options(kind: type, given: Mapping[str, object], taker: str) -> dict[str, Any]:
    """An option that is None counts as not given."""
    return checked(kind, {name: value for name, value in given.items() if value is not None}, taker)


def folderless_project() -> Project:
    here = Path.cwd()
    workspaces = Workspaces(here / ".fleet" / "workspaces")
    return replace(empty_project(), root=here, config_dir=here, workspaces=workspaces)


def equipped(project: Project, options: Mapping[str, Any]) -> Project:
    """The project, with the functions, provider and price that the options bring."""
    for tool in options.get("tools", ()):
        if not isinstance(tool, str):
            project.tools.add(_as_tool(tool))
    _extend(project.extensions, options)
    project = replace(project, web=replace(project.web, **options.get("web", {})))
    if "privacy" in options:
        project = _allowing(project, options["privacy"]["allow"])
    if "model_call" in options:
        project = replace(project, providers=FunctionProviders(options["model_call"]))
    elif "api_key" in options or "base_url" in options:
        name = _provider_name(options)
        kind = BUILT_IN_PROVIDERS.get(name, "openai-chat")
        providers = Providers(
            {name: ProviderSettings(name, kind, options.get("api_key"), options.get("base_url"))}
        )
        secrets = [
            *providers.secret_values(),
            *project.providers.secret_values(),
            *project.catalog.secrets.values,
        ]
        project = replace(project, providers=providers, secrets=SecretFilter(secrets))
    return project


def _allowing(project: Project, lists: Mapping[str, Sequence[str]]) -> Project:
    allow = Allow(**{name: tuple(items) for name, items in lists.items()})
    for kind in allow.kinds:
        if problem := unknown_kind(kind, project.privacy.detectors):
            raise Refused(problem)
    privacy = replace(project.privacy, allow=allow)
    return replace(project, privacy=privacy, detectors=Detectors(privacy, project.extensions.detectors))


def priced(project: Project, routes: Iterable[Route], options: Mapping[str, Any]) -> Project:
    if "price" not in options:
        return project
    try:
        rates = TokenRates(**options["price"])
    except TypeError:
        raise Refused('price takes dollars for a million tokens: {"input": 2, "output": 10}.') from None
    return replace(project, prices=project.prices.with_rates(dict.fromkeys(map(str, routes), rates)))


async def define(
    project: Project, target: Target | None, options: Mapping[str, Any]
) -> tuple[Target, Definition]:
    """The project's target, or else one with every default, as the options change it."""
    provider, model = _provider_name(options) or None, options.get("model")
    if "model_call" in options:
        model = model or MODEL_CALL
    if target is None:
        target, definition = project.freeze_bare(provider=provider, model=model)
        guidance: Sequence[str] = ("",)
    else:
        await project.discover([target])
        definition = project.freeze(target, provider=provider, model=model)
        guidance = project.catalog.drafts[target].guidance
    if target.kind == "pipeline":
        if unfit := [name for name in options if name not in _FOR_PIPELINES]:
            raise Refused(
                f"{unfit[0]} is an agent's option, and this runs a pipeline. Set it on the stage's agent."
            )
    elif definition.pipelines:
        raise Refused(
            f"Agent {target.name} can start pipelines, which need workers. Run it with fleet.Client."
        )
    else:
        agent = await _equipped_agent(definition.agents[target.name], guidance, project, options)
        definition = replace(definition, agents=definition.agents | {target.name: agent})
        for subagent in options.get("subagents", ()):
            definition = await _with_subagent(definition, subagent.target, agent.routes[0], project)
    if "model_call" in options:  # the function stands in for every model, so nothing falls back past it
        agents = {key: replace(each, routes=each.routes[:1]) for key, each in definition.agents.items()}
        definition = replace(definition, agents=agents)
    project.require_usable(definition)
    return target, definition


async def _with_subagent(
    definition: Definition, target: Target, parents: Route, project: Project
) -> Definition:
    """It has the parent's model unless it names its own. A function stands in for every model."""
    await project.discover([target])
    own = project.freeze(target).agents[target.name].routes[0]
    if parents.provider == MODEL_CALL or not own.model:
        frozen = project.freeze(target, provider=parents.provider, model=parents.model)
    else:
        frozen = project.freeze(target, provider=None if own.provider else parents.provider)
    return replace(
        definition, agents=frozen.agents | definition.agents, skills=frozen.skills | definition.skills
    )


async def _equipped_agent(
    agent: Agent, guidance: Sequence[str], project: Project, options: Mapping[str, Any]
) -> Agent:
    agent = _changed(agent, project, options)
    granted = [
        tool if isinstance(tool, str) else _as_tool(tool).spec.name for tool in options.get("tools", ())
    ]
    if any(map(project.catalog.toolbox.is_plan, granted)):
        granted = list(filterfalse(project.catalog.toolbox.is_plan, granted))
        rules = agent.rules if "rules" in options else tuple(dict.fromkeys([*agent.rules, PLAN.name]))
        agent = replace(
            agent, max_plan_revisions=options.get("max_plan_revisions", PLAN_REVISIONS), rules=rules
        )
    await project.tools.discover(granted)
    tools = {spec.name: spec for spec in (*agent.tools, *project.tools.select(granted))}
    agent = replace(agent, tools=tuple(tools[name] for name in sorted(tools)))
    for pattern in agent.approval_for if "approval_for" in options else ():
        if not any(
            matches(tool, [pattern]) for tool in (*tools, *(spec.name for spec in own_tools(agent)))
        ):  # ignoring it would drop a check
            raise Refused(f"approval_for names {pattern!r}, which matches none of: {', '.join(tools)}.")
    guidance = (options.get("system_prompt", guidance[0]), *guidance[1:])
    return replace(
        agent, system=system_prompt(agent, guidance, {}, described_subagents(project.catalog, agent))
    )


def _provider_name(options: Mapping[str, Any]) -> str:
    if "model_call" in options:
        return MODEL_CALL
    if "base_url" in options:
        return str(options.get("provider", "local"))
    implied = completed(Route("", options.get("model", ""))).provider if "api_key" in options else ""
    return str(options.get("provider", implied))


def _as_tool(given: Any) -> Tool:
    tool: Tool = FunctionTool(given) if callable(given) and not hasattr(given, "spec") else given
    return tool


def _extend(extensions: Extensions, options: Mapping[str, Any]) -> None:
    extensions.rules |= _by_name([*options.get("rules", ()), *options.get("extra_rules", ())])
    extensions.validators |= _by_name(options.get("validators", ()))
    hooks = options.get("hooks", ())
    if isinstance(hooks, Mapping):
        for point, functions in hooks.items():
            hook(point)  # refuses an unknown one
            extensions.hooks.setdefault(point, []).extend([functions] if callable(functions) else functions)
        return
    for function in hooks:
        if mark_of(function) not in get_args(HookPoint):
            raise Refused(f'{name_of(function)} is not a hook. Mark it, as with @fleet.hook("before_tool").')
        extensions.add(function)


def _by_name(given: Sequence[Function | str]) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    for function in given:
        if (
            not isinstance(function, str)
            and functions.setdefault(name_of(function), function) is not function
        ):
            raise Refused(f"Two functions are named {name_of(function)}. Give each a name of its own.")
    return functions


def _changed(agent: Agent, project: Project, options: Mapping[str, Any]) -> Agent:
    changes = {name: options[name] for name in _AS_THEY_ARE if name in options}
    changes |= {name: tuple(options[name]) for name in _LISTS if name in options}
    if "approval_for" in options:
        changes["approval_for"] = tuple(name.removeprefix("tool:") for name in options["approval_for"])
    if "subagents" in options:
        changes["subagents"] = tuple(
            sorted({*agent.subagents, *(each.name for each in options["subagents"])})
        )
    if "max_plan_revisions" in options and agent.max_plan_revisions is not None:
        changes["max_plan_revisions"] = options["max_plan_revisions"]
    if "approval_timeout" in options:
        changes["approval_timeout_seconds"] = options["approval_timeout"]
    if mode := options.get("anonymize"):
        changes["privacy"] = project.privacy.mode if mode is True else mode
    if "fallback" in options:
        changes["routes"] = (agent.routes[0], *map(partial(_fallback, agent, project), options["fallback"]))
    contract = _contract(agent, options)
    usual_attempts = agent.retry.max_attempts if agent.contract or not contract else CONTRACT_ATTEMPTS
    return replace(
        agent,
        limits=replace(agent.limits, **_limits(options)),
        rules=_rules(agent, project, options),
        contract=contract,
        retry=Retry(options.get("max_attempts", usual_attempts)),
        **changes,
    )


def _fallback(agent: Agent, project: Project, name: str) -> Route:
    provider, _, model = name.partition("/")
    is_whole = model and project.providers.knows(provider)
    return Route(provider, model) if is_whole else Route(agent.routes[0].provider, name)


def _limits(options: Mapping[str, Any]) -> dict[str, Any]:
    """Written as in a job row, but they may raise a limit as well as lower it."""
    given = {**options.get("limits", {}), **{name: options[name] for name in LIMIT_FIELDS if name in options}}
    limits = parse_row({"input": "-", "limits": given}, RowDefaults(), 1).limits
    return {name: n for name in limits.__dataclass_fields__ if (n := getattr(limits, name)) is not None}


def _rules(agent: Agent, project: Project, options: Mapping[str, Any]) -> tuple[str, ...]:
    listed = [*options.get("rules", agent.rules), *options.get("extra_rules", ())]
    wanted = tuple(dict.fromkeys(rule if isinstance(rule, str) else name_of(rule) for rule in listed))
    known = [*BUILT_IN, *project.extensions.rules]
    if unknown := [name for name in wanted if name not in known]:
        raise Refused(f"There is no rule {unknown[0]!r}. Give a function, or one of: {', '.join(known)}.")
    return wanted


def _contract(agent: Agent, options: Mapping[str, Any]) -> Contract | None:
    if not options.keys() & {"output_schema", "validators", "expected_files"}:
        return agent.contract
    contract = agent.contract or Contract(agent.name)
    return replace(
        contract,
        json_schema=options.get("output_schema", contract.json_schema),
        python_validators=(*contract.python_validators, *_by_name(options.get("validators", ()))),
        expected_files=(*contract.expected_files, *options.get("expected_files", ())),
    )
