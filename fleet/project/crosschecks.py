"""Problems that lie in no single file, and advice that `fleet check` has the time to give."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from fleet.core.plans import Agent, Target
from fleet.core.tools import matches, own_tools
from fleet.errors import Refused
from fleet.privacy.detector import DEFAULT_MISSES
from fleet.project.catalog import Catalog, Draft
from fleet.project.config import CLAUDE_CODE
from fleet.project.freezing import children, reachable
from fleet.project.project import Project
from fleet.providers.schemas import ANTHROPIC, OPENAI, why_unenforceable

_MOST_INLINE_SKILL_BYTES = 20_000


def find_cycles(catalog: Catalog) -> None:
    graph = {target: list(children(draft.plan)) for target, draft in catalog.drafts.items()}
    while True:
        try:
            return TopologicalSorter(graph).prepare()
        except CycleError as error:
            first, *rest = reversed(error.args[1])
            path = " -> ".join(target.name for target in (first, *rest))
            catalog.drafts[first].node.at(_link(catalog.drafts[first], rest[0])).error(
                f"{first.kind.capitalize()} {first.name} starts itself: {path}. Remove one of these links."
            )
            graph[first] = [child for child in graph[first] if child != rest[0]]


def _link(draft: Draft, child: Target) -> list[str | int]:
    """The keys that lead to where a plan names its child."""
    if child.kind == "agent":
        return ["review"]
    entries = enumerate(draft.node["stages"].items())
    return next((["stages", n] for n, e in entries if child.name == (e["pipeline"] or e["call"]).text()), [])


def find_unsatisfiable_contracts(catalog: Catalog) -> None:
    """A contract that requires a tool that its agent lacks can only spend money and fail."""
    for draft in catalog.drafts.values():
        calls = draft.plan.contract.tool_calls if draft.plan.contract else None
        if calls is None or catalog.toolbox.broken or any(map(catalog.toolbox.reaches_server, draft.tools)):
            continue
        held = [spec.name for spec in catalog.toolbox.specs(draft.tools)]
        held += [spec.name for spec in own_tools(draft.plan)] if isinstance(draft.plan, Agent) else []
        for choices in (*((tool,) for tool in calls.required_tools), *calls.required_tool_groups):
            if not any(matches(name, choices) for name in held):
                draft.node.at(["contract"]).warn(
                    f"{draft.plan.name} must call {' or '.join(choices)} to pass its contract, "
                    "and has no such tool. Add it to its `tools`."
                )


def advise(project: Project) -> None:
    """What does not stop a project from loading, but will stop or surprise a run."""
    catalog, policy = project.catalog, project.policy
    tenants = [policy.defaults, *policy.tenants.values()]
    capped = [
        target for target, draft in catalog.drafts.items() if draft.plan.limits.max_cost_nanos is not None
    ]
    budgeted = any(tenant.budget_nanos is not None for tenant in tenants)
    under_cap = {
        catalog.drafts[target].plan.name for target in reachable(catalog, capped) if target.kind == "agent"
    }
    for name in catalog.names["agent"]:
        draft = catalog.drafts[Target("agent", name)]
        for message in _unreachable_models(project, draft):
            draft.node.at(["provider"]).tell("note", message)
        for message in _unfit_inline_skills(draft):
            draft.node.at(["skills_mode"]).tell("note", message)
        for spec in catalog.toolbox.specs(draft.tools):
            if missing := project.missing_setting(spec.name):
                draft.node.at(["tools"]).warn(missing)
        for message in _unenforced_schemas(project, draft):
            draft.node.at(["contract"]).tell("note", message)
        for message in _unpriced_models(project, draft) if budgeted or name in under_cap else ():
            draft.node.at(["model"]).warn(message)

    masking = [draft.node.at(["anonymize"]) for draft in catalog.drafts.values() if draft.plan.privacy]
    if any(tenant.anonymize for tenant in tenants):
        masking.append(catalog.config.file["tenants"])
    if catalog.config.file["privacy"]:
        masking.append(catalog.config.file["privacy"])
    if masking and project.privacy.detectors == ("patterns",):
        masking[0].tell("note", DEFAULT_MISSES)


def _unreachable_models(project: Project, draft: Draft) -> Iterator[str]:
    assert isinstance(draft.plan, Agent)
    for route in draft.plan.routes:
        if not (route.provider and route.model):
            yield "This agent has no provider or no model, so it runs only with --provider or --model."
        elif route.provider != CLAUDE_CODE and project.providers.knows(route.provider):
            try:
                project.providers.require(route.provider)
            except Refused as error:
                if not project.providers.settings(route.provider).unusable:  # which is noted at its own line
                    yield str(error)


def _unfit_inline_skills(draft: Draft) -> Iterator[str]:
    if draft.node["skills_mode"]:
        return
    remedy = "Set `skills_mode: on_demand`, and the agent reads what it needs."
    if (size := sum(len(skill.section.encode()) for skill in draft.skills)) > _MOST_INLINE_SKILL_BYTES:
        yield f"This agent's skills add {size // 1000:,} kB to every request. {remedy}"
    elif with_files := [skill.name for skill in draft.skills if skill.has_resources]:
        yield f"This agent cannot read the files of these skills: {', '.join(with_files)}. {remedy}"


def _unenforced_schemas(project: Project, draft: Draft) -> Iterator[str]:
    agent = draft.plan
    assert isinstance(agent, Agent)
    schema = agent.contract.json_schema if agent.contract else None
    for provider in dict.fromkeys(route.provider for route in agent.routes):
        kind = project.providers.settings(provider).kind if project.providers.knows(provider) else "mock"
        if schema is None or kind == "mock":
            continue
        why = why_unenforceable(schema, OPENAI if kind.startswith("openai") else ANTHROPIC)
        if kind == "openai-chat" and draft.tools:
            why = "on Chat Completions that would keep the model from calling its tools"
        if why:
            yield (
                f"Provider {provider} cannot be made to keep to this contract's json_schema, because {why}. "
                "Fleet still checks each output, but more of them will need another attempt."
            )


def _unpriced_models(project: Project, draft: Draft) -> Iterator[str]:
    assert isinstance(draft.plan, Agent)
    for route in draft.plan.routes:
        settled = route.model and "${" not in route.model and project.providers.knows(route.provider)
        if settled and project.prices.worst_case_nanos(route, 1, 1) is None:
            yield project.prices.how_to_price(route)
