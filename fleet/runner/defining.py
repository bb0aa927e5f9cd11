"""Freezes what an AgentRunner runs, with its options laid over the agent's own settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from typing import Any

from fleet.core.plans import Agent, Contract, Definition, Retry, Route, Target
from fleet.core.rules import BUILT_IN
from fleet.core.tools import PLAN, matches, own_tools
from fleet.errors import Refused
from fleet.jobs.field_names import LIMIT_FIELDS
from fleet.jobs.rows import RowDefaults, parse_row
from fleet.project.agents import CONTRACT_ATTEMPTS, PLAN_REVISIONS
from fleet.project.freezing import described_subagents
from fleet.project.overrides import require_routes
from fleet.project.project import Project
from fleet.project.prompt import system_prompt
from fleet.providers.prices import TokenRates
from fleet.runner.equipping import as_tool, by_name, provider_name, with_own_key
from fleet.runner.model_call import MODEL_CALL
from fleet.toolkit.extensions import name_of

_AGENT_FIELDS = (
    *("temperature", "top_p", "seed", "max_tokens", "effort", "thinking", "extra_body"),
    *("require_delivery", "audit_mode", "locale", "context_window", "compact", "on_truncated"),
)
_AGENT_LISTS = ("stop", "approval_for", "read_only_patterns", "verify_patterns")
_FOR_PIPELINES = (
    *("model_call", "provider", "model", "api_key", "base_url", "price", "workspace", "web", "hooks"),
    *("on_event", "on_step", "on_error", "on_approval", "should_stop", "stop_event"),
)


async def define(
    project: Project, target: Target | None, options: Mapping[str, Any]
) -> tuple[Project, Target, Definition]:
    """The project's target, or else one with every default, and the project with its model's key and price."""
    provider, model = provider_name(options) or None, options.get("model")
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
        agent = await _with_options(definition.agents[target.name], guidance, project, options)
        definition = replace(definition, agents=definition.agents | {target.name: agent})
        for subagent in options.get("subagents", ()):
            definition = await _with_subagent(definition, subagent.target, agent.routes[0], project)
    if "model_call" in options:  # the function stands in for every model, so nothing falls back past it
        agents = {key: replace(each, routes=each.routes[:1]) for key, each in definition.agents.items()}
        definition = replace(definition, agents=agents)
    main = definition.agents.values() if target.kind == "pipeline" else [definition.agents[target.name]]
    routes = [each.routes[0] for each in main]
    if "api_key" in options and not provider:
        require_routes(definition)
        if len(owners := {route.provider for route in routes}) != 1:
            raise Refused(
                "api_key is for one provider. Name it with `provider`, or give each fleet.Agent its key."
            )
        project = with_own_key(project, owners.pop(), options)
    project.require_usable(definition)
    if "price" in options:
        rates = dict.fromkeys(map(str, routes), TokenRates(**options["price"]))
        project = replace(project, prices=project.prices.with_rates(rates))
    return project, target, definition


async def _with_subagent(
    definition: Definition, target: Target, parents_route: Route, project: Project
) -> Definition:
    """It has the parent's model unless it names its own. A function stands in for every model."""
    await project.discover([target])
    own = project.freeze(target).agents[target.name].routes[0]
    if parents_route.provider == MODEL_CALL or not own.model:
        frozen = project.freeze(target, provider=parents_route.provider, model=parents_route.model)
    else:
        frozen = project.freeze(target, provider=None if own.provider else parents_route.provider)
    return replace(
        definition, agents=frozen.agents | definition.agents, skills=frozen.skills | definition.skills
    )


async def _with_options(
    agent: Agent, guidance: Sequence[str], project: Project, options: Mapping[str, Any]
) -> Agent:
    agent = _with_fields(agent, project, options)
    granted = [
        tool if isinstance(tool, str) else as_tool(tool).spec.name for tool in options.get("tools", ())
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
    names = [*tools, *(spec.name for spec in own_tools(agent))]
    for pattern in agent.approval_for if "approval_for" in options else ():
        if not any(matches(name, [pattern]) for name in names):  # ignoring it would drop a check
            raise Refused(f"approval_for names {pattern!r}, which matches none of: {', '.join(tools)}.")
    guidance = (options.get("system_prompt", guidance[0]), *guidance[1:])
    return replace(
        agent, system=system_prompt(agent, guidance, {}, described_subagents(project.catalog, agent))
    )


def _with_fields(agent: Agent, project: Project, options: Mapping[str, Any]) -> Agent:
    changes = {name: options[name] for name in _AGENT_FIELDS if name in options}
    changes |= {name: tuple(options[name]) for name in _AGENT_LISTS if name in options}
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
        python_validators=(*contract.python_validators, *by_name(options.get("validators", ()))),
        expected_files=(*contract.expected_files, *options.get("expected_files", ())),
    )
