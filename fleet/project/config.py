"""config.yaml: providers, prices, tenants, privacy and limits."""

import os
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal, get_args

from fleet.core.jobs import NAME_RULE, is_name
from fleet.core.limits import DEFAULT_LIMITS, Limits
from fleet.core.plans import Agent, PrivacyMode, Route
from fleet.core.policy import FleetPolicy, RateLimit, TenantPolicy, Window
from fleet.core.units import MAX_DOLLARS
from fleet.errors import Refused
from fleet.privacy.allowed import Allow, compiled, unknown_kind
from fleet.privacy.detections import KINDS
from fleet.privacy.detector import PrivacySettings
from fleet.project.addresses import web_address
from fleet.project.nodes import Node
from fleet.project.web import read_web
from fleet.providers.billing import TIERS
from fleet.providers.directory import BUILT_IN
from fleet.providers.prices import TokenRates
from fleet.providers.settings import BatchSettings, Cloud, ProviderKind, ProviderSettings
from fleet.toolkit.sources import SandboxMode
from fleet.toolkit.web import WebSettings

CLAUDE_CODE = "claude-code"
SMALLEST_WINDOW = 512  # tokens; one who writes 32 means thousands

_STUDIO_ONLY = ("paths", "api", "db", "warnings", "studio_version")
_NO_CLAUDE_CODE = (
    "Fleet calls model APIs and cannot drive claude-code. Write anthropic, or run with --provider anthropic."
)
_CLOUD_KEYS: dict[Cloud, tuple[str, ...]] = {
    "azure": ("api_version",),
    "bedrock": ("region", "profile"),
    "vertex": ("region", "project"),
    "foundry": (),
}
_FLEET = FleetPolicy()
_AGENT = Agent("")


@dataclass(frozen=True, slots=True)
class Config:
    file: Node
    route: Route  # the defaults; either half may be empty
    providers: dict[str, ProviderSettings]
    prices: dict[str, TokenRates]
    policy: FleetPolicy
    privacy: PrivacySettings
    sandbox: SandboxMode
    workspaces: Path
    limits: Limits
    max_tokens: int
    model_timeout_seconds: float
    approval_timeout_seconds: float
    max_records: int  # for each tenant
    web: WebSettings

    @property
    def provider_names(self) -> set[str]:
        return {*BUILT_IN, *self.providers}


def read_config(file: Node, root: Path) -> Config:
    file.allow(*_STUDIO_ONLY)
    entries = file["providers"].entries()
    for key, node in file.entries().items():
        if key in _STUDIO_ONLY:
            node.warn(f'"{key}" is a setting of Studio, and is ignored.')
    if unsupported := entries.pop(CLAUDE_CODE, None):
        unsupported.warn(_NO_CLAUDE_CODE)
    defaults, limits = file["defaults"], file["limits"]
    config = Config(
        file,
        Route(read_provider_name(defaults["provider"], {*BUILT_IN, *entries}), defaults["model"].text("")),
        {name: _provider(name, node) for name, node in entries.items()},
        {model: _rates(node) for model, node in file["prices"].entries().items()},
        _policy(file["tenants"], limits, _rate_limits(entries)),
        _privacy(file["privacy"], root),
        file["sandbox"].choice(SandboxMode, "auto", if_true="required", if_false="off"),
        root / _folder(file["workspaces"], ".fleet/workspaces"),
        read_limits(limits, DEFAULT_LIMITS),
        limits["max_tokens"].whole(_AGENT.max_tokens),
        limits["model_timeout"].seconds(_AGENT.model_timeout_seconds),
        limits["approval_timeout"].seconds(_AGENT.approval_timeout_seconds),
        limits["max_records"].whole(100_000, least=0),
        read_web(file["web"]),
    )
    # Every run uses these, and a budget that fell back to its default would be no budget at all.
    for key in ("tenants", "limits", "privacy", "prices", "sandbox", "workspaces"):
        file[key].unusable(severity="error")
    defaults.unusable()
    providers = {name: replace(config.providers[name], unusable=entries[name].unusable()) for name in entries}
    return replace(config, providers=providers)


def read_provider_name(node: Node, known: Collection[str]) -> str:
    if node.text() == CLAUDE_CODE:
        node.warn(_NO_CLAUDE_CODE)  # not an error yet, or the project could not load to take the option
    else:
        node.name_among("provider", known, "Add it under `providers` in config.yaml.")
    return node.text("")


def read_window(node: Node) -> int | None:
    return node.whole(None, least=SMALLEST_WINDOW)


def read_limits(node: Node, base: Limits) -> Limits:
    """`base`, with each limit that the file sets raised or lowered to that."""
    cost = node["max_cost"].nanos()
    return Limits(
        node["max_steps"].whole(base.max_steps),
        node["max_tool_calls"].whole(base.max_tool_calls, least=0),
        node["max_total_tokens"].whole(base.max_total_tokens),
        base.max_cost_nanos if cost is None else cost,
        node["max_duration"].seconds(base.max_duration_seconds),
        node["max_depth"].whole(base.max_depth, least=0),
        node["max_children"].whole(base.max_children, least=0),
    )


def _folder(node: Node, default: str) -> Path:
    try:
        return Path(node.text(default)).expanduser()
    except RuntimeError:
        node.error(f"{node.written} starts in the home of no known user. Write the whole path.")
        return Path(default)


def _provider(name: str, node: Node) -> ProviderSettings:
    url = node["base_url", "baseUrl"]
    kind = node["kind"].choice((*get_args(ProviderKind), *_CLOUD_KEYS), BUILT_IN.get(name, "openai-chat"))
    cloud = kind if kind in _CLOUD_KEYS else None
    is_deployment = "/deployments/" in url.text("")  # an Azure address that serves only Chat
    if not (name in BUILT_IN or node["kind"] or url):
        node.error(
            f'Fleet has no built-in provider "{name}". Give it a kind and a base_url, '
            f"or name it one of: {', '.join(BUILT_IN)}."
        )
    if "/" in name or not is_name(name):
        node.error(f'"{name}" cannot name a provider. Use letters, digits and hyphens.')
    return ProviderSettings(
        name,
        _cloud_wire(node, cloud, is_deployment) if cloud else kind,
        node["api_key", "apiKey"].text(),
        (url.text() if name == "ollama" else web_address(url) if url.text() else None) or None,
        node["headers"].text_map(),
        node["max_tokens_field"].choice(("max_tokens", "max_completion_tokens"), None),
        classifications=node["classifications"].texts_or(None),
        cloud=cloud,
        batch=_batch(node["batch"], cloud, is_deployment),
        flex=node["flex"].flag(None),
        base_models={
            model: base
            for model, own in node["models"].entries().items()
            if (base := own["base_model"].text())
        },
        context_windows={
            model: window
            for model, own in node["models"].entries().items()
            if (window := read_window(own["context_window"]))
        },
        **{key: node[key].text() or None for key in (_CLOUD_KEYS[cloud] if cloud else ())},
    )


def _batch(node: Node, cloud: Cloud | None, is_deployment: bool) -> BatchSettings | Literal[False] | None:
    usual = BatchSettings()
    if not node.is_map and not node.flag(
        False, expected="true, false or a map such as {gather: 30s, poll: 30s}"
    ):
        return False if node else None
    if cloud not in (None, "azure"):
        node.error(f"Anthropic's batch API does not exist on {cloud}. Remove `batch`.")
    if cloud and is_deployment:
        node.error("A deployment's own address has no batch API. Give the resource's address as base_url.")
    if not node.is_map:
        return usual
    return BatchSettings(
        node["gather"].seconds(usual.gather_seconds), node["poll"].seconds(usual.poll_seconds)
    )


def _cloud_wire(node: Node, cloud: Cloud, is_deployment: bool) -> ProviderKind:
    if cloud != "azure":
        return "anthropic"
    usual = "openai-chat" if is_deployment else "openai-responses"
    wire: ProviderKind = node["wire"].choice(("openai-responses", "openai-chat"), usual)
    return wire


def _rate_limits(providers: dict[str, Node]) -> dict[str, RateLimit]:
    nodes = {f"provider:{name}": node for name, node in providers.items()}
    for name, provider in providers.items():
        nodes |= {f"model:{name}/{model}": node for model, node in provider["models"].entries().items()}
    limits = {
        key: RateLimit(**{rule.name: node[rule.name].whole(None) for rule in fields(RateLimit)})
        for key, node in nodes.items()
    }
    return {key: limit for key, limit in limits.items() if limit != RateLimit()}


def _rates(node: Node, tiers: Collection[str] = TIERS) -> TokenRates:
    if not node:
        node.must_be("dollars per million tokens, such as {input: 2, output: 10}")
    return TokenRates(
        node.need("input").number(0, most=MAX_DOLLARS),
        node.need("output").number(0, most=MAX_DOLLARS),
        node["cache_read"].number(None, most=MAX_DOLLARS),
        node["cache_write"].number(None, most=MAX_DOLLARS),
        node["cache_write_1h"].number(None, most=MAX_DOLLARS),
        {tier: _rates(node[tier], ()) for tier in tiers if node[tier]},
    )


def _policy(tenants: Node, limits: Node, rate_limits: dict[str, RateLimit]) -> FleetPolicy:
    named = tenants["named"].entries()
    for name, node in named.items():
        if not is_name(name):
            node.error(f"A tenant's name has {NAME_RULE}. Rename it.")
    return FleetPolicy(
        tenants["closed"].flag(False),
        _tenant(tenants["defaults"]),
        {name: _tenant(node) for name, node in named.items()},
        rate_limits,
        limits["max_open_jobs"].whole(_FLEET.max_open_jobs),
        limits["max_failures_in_a_row"].whole(_FLEET.max_failures_in_a_row),
        limits["max_result_bytes"].whole(_FLEET.max_result_bytes),
        limits["keep_runs"].seconds(_FLEET.keep_runs_seconds),
        limits["keep_sessions"].seconds(_FLEET.keep_sessions_seconds),
    )


def _tenant(node: Node) -> TenantPolicy:
    return TenantPolicy(
        node["budget"].nanos(),
        node["tokens"].whole(None, least=0),
        node["window"].choice(Window, None),
        node["on_empty"].choice(("wait", "stop"), None),
        node["weight"].number(None, least=0.001),
        node["max_concurrency"].whole(None),
        node["max_queued"].whole(None, least=0),
        node["agents"].texts_or(None),
        node["anonymize"].flag(None),
    )


def _privacy(node: Node, root: Path) -> PrivacySettings:
    usual, model = PrivacySettings(), node["ner_model"].text()
    detectors = node["detectors"].texts_or(usual.detectors)
    return PrivacySettings(
        detectors,
        tuple(map(_region, node["regions"].items())) if node["regions"] else usual.regions,
        node["mode"].choice(PrivacyMode, usual.mode),
        node["injection"].choice(("flag", "block", "off"), usual.injection, if_true="flag", if_false="off"),
        str(root / model) if model and os.path.lexists(root / model) else model,
        allow=_allow(node["allow"], detectors),
    )


def _allow(node: Node, detectors: tuple[str, ...]) -> Allow:
    if not node.is_map:
        for item in node.items():
            if item.text() in KINDS:
                item.error(
                    f"{item.text()} would be taken as a value. Write `allow: {{kinds: [{item.text()}]}}`."
                )
        return Allow(node.texts())
    for kind in node["kinds"].items():
        if problem := unknown_kind(kind.text(""), detectors):
            kind.error(problem)
    patterns = []
    for pattern in node["patterns"].items():
        try:
            patterns.append(compiled(pattern.text("")).pattern)
        except Refused as refusal:
            pattern.error(str(refusal))
    return Allow(node["values"].texts(), tuple(patterns), node["kinds"].texts())


def _region(node: Node) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    region = node.text("").strip().upper()
    if region in SUPPORTED_REGIONS:
        return region
    node.must_be("a country's two-letter ISO code, such as US, GB or FR")
    return "US"
