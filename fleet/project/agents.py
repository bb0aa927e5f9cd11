"""agents/NAME.agent.yaml and sequences/NAME.sequence.yaml: the two kinds of plan that call tools."""

from collections.abc import Callable
from typing import Any

from fleet.core.limits import Scope
from fleet.core.plans import Agent, Endpoint, PrivacyMode, Retry, Review, Route, SequenceStep, ToolSequence
from fleet.core.pricing import Pricing, Tier
from fleet.core.rules import BUILT_IN as BUILT_IN_RULES
from fleet.core.suggestions import no_such
from fleet.core.tools import PLAN
from fleet.core.validation import Flaw
from fleet.project.addresses import key_name, read_endpoint
from fleet.project.catalog import Catalog, Draft
from fleet.project.config import read_limits, read_provider_name, read_window
from fleet.project.expressions import after_steps, read_template
from fleet.project.nodes import Node
from fleet.project.overrides import completed
from fleet.project.skills import SkillSource, by_name, index
from fleet.project.web import read_hosts
from fleet.providers.bodies import Body
from fleet.providers.request_fields import read_extra_body, read_thinking

CONTRACT_ATTEMPTS = 3
PLAN_REVISIONS = 5

_DEFAULTS = Agent("")
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def read_agent(name: str, file: Node, catalog: Catalog) -> Draft:
    config = catalog.config
    common, endpoint = _common(file, catalog), read_endpoint(file)
    skills = _skills(file, catalog)
    is_inline = file["skills_mode"].choice(("inline", "on_demand"), "inline") == "inline"
    on_demand = {} if is_inline else by_name(skills)
    granted = [item for item in file["tools"].items() if not catalog.toolbox.is_plan(item.text(""))]
    has_plan = len(granted) < len(file["tools"].items())
    agent = Agent(
        name,
        **common,
        retry=Retry(file["max_attempts"].whole(CONTRACT_ATTEMPTS if common["contract"] else 1)),
        routes=_routes(file, catalog, endpoint),
        endpoint=endpoint,
        temperature=file["temperature"].number(None),
        max_tokens=file["max_tokens"].whole(config.max_tokens),
        effort=file["effort"].choice(_EFFORTS, None),
        top_p=_top_p(file["top_p"]),
        stop=file["stop"].texts(),
        seed=file["seed"].whole(None, least=0),
        thinking=_provider_fields(file["thinking"], read_thinking),
        extra_body=_provider_fields(file["extra_body"], read_extra_body),
        prompt_cache=file["prompt_cache"].choice(("auto", "on", "off"), "auto", if_true="on", if_false="off"),
        pricing=Pricing(
            file["tier"].choice(Tier, None), file["deadline"].seconds(None), file["cache"].flag(None)
        ),
        model_timeout_seconds=file["model_timeout"].seconds(config.model_timeout_seconds),
        max_history_bytes=file["max_history_bytes"].whole(_DEFAULTS.max_history_bytes, least=0),
        context_window=read_window(file["context_window"]),
        compact=file["compact"].choice(("auto", "off"), "auto", if_true="auto", if_false="off"),
        on_truncated=file["on_truncated"].choice(("fail", "continue"), "fail"),
        max_plan_revisions=_plan_revisions(file["max_plan_revisions"], has_plan),
        subagents=_subagents(file["subagents"], catalog),
        rules=_rules(file["rules"], catalog, (*_DEFAULTS.rules, PLAN.name) if has_plan else _DEFAULTS.rules),
        require_delivery=file["require_delivery"].flag(False),
        audit_mode=file["audit_mode"].flag(False),
        locale=file["locale"].choice(("en", "fr"), "en"),
        read_only_patterns=file["read_only_patterns"].texts_or(_DEFAULTS.read_only_patterns),
        verify_patterns=file["verify_patterns"].texts_or(_DEFAULTS.verify_patterns),
        skills={name: skill.digest for name, skill in on_demand.items()},
    )
    sections = [skill.section for skill in skills] if is_inline else [index(on_demand)]
    guidance = (file["system_prompt"].text(""), *sections, catalog.invariants)
    tools = tuple(filter(None, map(catalog.toolbox.granted, granted)))
    spawns = _spawns(file, catalog)
    # An unset variable in a route stays there, where an override can replace it.
    routes = [
        node[half]
        for node in (file, *file["fallback"].items())
        if node.is_map
        for half in ("provider", "model")
    ]
    return Draft(
        agent, file, tools, spawns, guidance, unusable=file.unusable(apart_from=routes), skills=skills
    )


def read_sequence(name: str, file: Node, catalog: Catalog) -> Draft:
    steps: dict[str, SequenceStep] = {}
    for node in file.need("steps").items():
        step = _step(node, steps, catalog)
        if step.name in steps:
            node.error(f'Two steps are called "{step.name}". Give this one a name of its own with `as`.')
        steps[step.name] = step
    sequence = ToolSequence(name, **_common(file, catalog), steps=tuple(steps.values()))
    return Draft(
        sequence, file, tuple(step.tool for step in sequence.steps if step.tool), _spawns(file, catalog)
    )


def _step(node: Node, earlier: dict[str, SequenceStep], catalog: Catalog) -> SequenceStep:
    if not node.is_map:
        tool = catalog.toolbox.one(node)
        return SequenceStep(tool, _unused(tool or node.written, earlier))
    named = node["tool", "name"] or node.need("tool")
    tool, arguments = catalog.toolbox.one(named), node["arguments", "args"]
    remedy = "Mark a function of that name in tools/*.py with @fleet.arguments."
    compute = node["compute"].name_among("arguments function", catalog.extensions.arguments, remedy)
    if compute and arguments:
        arguments.error("This step has both arguments and compute. Keep one.")
    elif arguments and not arguments.is_map and not arguments.written.startswith("{{"):
        arguments.must_be("a map from parameters to values, or one placeholder")
    name = node["as"].text() or _unused(tool or named.written, earlier)
    return SequenceStep(tool, name, read_template(arguments, after_steps(earlier)), compute)


def _unused(name: str, taken: dict[str, SequenceStep]) -> str:
    """A tool's second step is TOOL_2, so that no result is overwritten."""
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def _common(file: Node, catalog: Catalog) -> dict[str, Any]:
    """The fields of `Plan` that agents and sequences set alike."""
    scope = file["scope"]
    paths, branches, repos = (scope[key].texts_or(None) for key in ("paths", "branches", "repos"))
    hosts = read_hosts(scope["hosts"]) if scope["hosts"] else None
    return {
        "queue": key_name(file["queue"], "default"),
        "limits": read_limits(file["limits"], catalog.config.limits),
        "privacy": read_privacy(file["anonymize"], catalog),
        "scope": Scope(paths, branches, repos, hosts) if scope else None,
        "approval_for": catalog.toolbox.approvals(file["approval_for"]),
        "approval_timeout_seconds": file["approval_timeout"].seconds(catalog.config.approval_timeout_seconds),
        "contract": catalog.contract(file["contract"]),
        "review": _review(file["review"], catalog),
    }


def _top_p(node: Node) -> float | None:
    share = node.number(None)
    if share is not None and share > 1:
        node.must_be("a number from 0 to 1")
    return share


def _provider_fields(node: Node, read: Callable[[object], Body]) -> Body | None:
    try:
        return (read(node.json()) or None) if node else None
    except Flaw as flaw:
        node.error(f"{node.label} {flaw}")
        return None


def read_privacy(node: Node, catalog: Catalog) -> PrivacyMode | None:
    modes: tuple[PrivacyMode, ...] = ("warn", "mask", "redact", "block")
    if named := next((mode for mode in modes if mode == node.text("").strip().lower()), None):
        return named
    expected = f"true, false or one of: {', '.join(modes)}"
    return catalog.config.privacy.mode if node.flag(False, expected=expected) else None


def _routes(file: Node, catalog: Catalog, endpoint: Endpoint | None) -> tuple[Route, ...]:
    providers, default = catalog.config.provider_names, catalog.config.route
    provider = (
        endpoint.name if endpoint else read_provider_name(file["provider"], providers) or default.provider
    )
    routes = [completed(Route(provider, file["model"].text() or default.model), providers)]
    for node in file["fallback"].items():
        if node.is_map:
            route = Route(
                read_provider_name(node["provider"], providers), node["model"].text(routes[0].model)
            )
        else:
            prefix, _, rest = node.text("").partition("/")
            route = Route(prefix, rest) if rest and prefix in providers else Route("", node.text(""))
        routes.append(Route(route.provider or routes[0].provider, route.model))
    return tuple(dict.fromkeys(routes))


def _plan_revisions(node: Node, has_plan: bool) -> int | None:
    if node and not has_plan:
        node.error("This agent has no plan to revise. Add `plan` to its tools.")
    return node.whole(PLAN_REVISIONS, least=0) if has_plan else None


def _subagents(node: Node, catalog: Catalog) -> tuple[str, ...]:
    targets = (catalog.target("agent", item) for item in node.items())
    return tuple(sorted({target.name for target in targets if target}))


def _rules(node: Node, catalog: Catalog, usual: tuple[str, ...]) -> tuple[str, ...]:
    known = [*BUILT_IN_RULES, *catalog.extensions.rules]
    remedy = "Mark a function of that name in tools/*.py with @fleet.rule."
    if node and not node.is_map:
        return tuple(
            dict.fromkeys(filter(None, (item.name_among("rule", known, remedy) for item in node.items())))
        )
    wanted = dict.fromkeys(usual, True)
    for name, switch in node.entries().items():
        if name in known:
            wanted[name] = switch.flag(True)
        else:
            switch.error(no_such("rule", name, known, remedy))
    return tuple(name for name, on in wanted.items() if on)


def _review(node: Node, catalog: Catalog) -> Review | None:
    reviewer = catalog.target("agent", node.need("agent") if node.is_map else node)
    on_fail: Any = node["on_fail"].choice(("warn", "block"), "warn") if node.is_map else "warn"
    return Review(reviewer.name, on_fail) if reviewer else None


def _skills(file: Node, catalog: Catalog) -> tuple[SkillSource, ...]:
    plugins = (
        item.name_among("plugin", catalog.plugins, "Put it in plugins/NAME/.")
        for item in file["plugins"].items()
    )
    remedy = "Write it as skills/NAME.skill.md."
    skills = (item.name_among("skill", catalog.skills, remedy) for item in file["skills"].items())
    return (
        *(skill for name in dict.fromkeys(plugins) if name for skill in catalog.plugins[name]),
        *(catalog.skills[name] for name in dict.fromkeys(skills) if name),
    )


def _spawns(file: Node, catalog: Catalog) -> tuple[str, ...] | None:
    return catalog.pipelines_matching(file["pipelines"]) if file["pipelines"] else None
