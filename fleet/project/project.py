"""A loaded project: its live parts, and the frozen definitions that it gives out."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fleet.core.plans import Agent, Definition, Target
from fleet.core.policy import FleetPolicy
from fleet.core.suggestions import no_such
from fleet.errors import NotFound, Refused
from fleet.privacy.detector import Detectors, PrivacySettings
from fleet.privacy.secrets import SecretFilter
from fleet.project import freezing
from fleet.project.catalog import Catalog
from fleet.project.changes import FileStamps
from fleet.project.documents import code_names
from fleet.project.importing import ProjectCode
from fleet.project.overrides import completed, require_routes, with_overrides
from fleet.project.problems import Problem
from fleet.project.webhooks import Integration, Trigger
from fleet.providers.directory import Providers
from fleet.providers.prices import Prices
from fleet.toolkit.extensions import Extensions
from fleet.toolkit.registry import Registry
from fleet.toolkit.web import WebSettings
from fleet.toolkit.workspace import Workspaces

BARE = Target("agent", "prompt")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Project:
    root: Path  # the folder that holds the project
    config_dir: Path  # the root, or its .studio
    providers: Providers
    prices: Prices
    tools: Registry
    extensions: Extensions
    privacy: PrivacySettings
    detectors: Detectors
    secrets: SecretFilter
    workspaces: Workspaces
    web: WebSettings
    policy: FleetPolicy
    integrations: dict[str, Integration]
    triggers: dict[str, Trigger]
    catalog: Catalog
    code: ProjectCode
    stamps: FileStamps
    warnings: list[Problem] = field(default_factory=list)

    def is_stale(self) -> bool:
        """Whether any of the project's files has been changed, added or removed since it was loaded."""
        return self.stamps.differ()

    def targets(self) -> list[Target]:
        """What a job can name."""
        return [Target(kind, name) for kind, names in self.catalog.names.items() for name in names]

    async def discover(self, targets: Iterable[Target] | None = None) -> None:
        """Ask MCP servers for the tools that these targets can reach, which `freeze` needs.

        If a server is down this raises Refused, but only after all the others have answered.
        """
        wanted = self.targets() if targets is None else [self._known(target) for target in targets]
        drafts = (self.catalog.drafts[target] for target in freezing.reachable(self.catalog, wanted))
        await self.catalog.toolbox.discover(pattern for draft in drafts for pattern in draft.tools)

    def freeze(
        self,
        target: Target,
        *,
        provider: str | None = None,
        model: str | None = None,
        prompt: str | None = None,
    ) -> Definition:
        return self._overridden(
            freezing.freeze(self.catalog, self._known(target)), target, provider, model, prompt
        )

    def freeze_bare(
        self, *, provider: str | None = None, model: str | None = None, prompt: str | None = None
    ) -> tuple[Target, Definition]:
        """An agent with no tools and no system prompt, for jobs that name only a model."""
        config = self.catalog.config
        agent = Agent(
            BARE.name,
            limits=config.limits,
            routes=(completed(config.route, config.provider_names),),
            max_tokens=config.max_tokens,
            model_timeout_seconds=config.model_timeout_seconds,
        )
        return BARE, self._overridden(Definition({BARE.name: agent}), BARE, provider, model, prompt)

    def require_usable(self, definition: Definition) -> None:
        """Refuse a definition that lacks a model, a key or a variable on this machine."""
        require_routes(definition)
        for key, agent in definition.agents.items():
            if (draft := self.catalog.drafts.get(Target("agent", key))) and draft.unusable:
                raise Refused(draft.unusable)
            self.providers.admit(agent.endpoint)
            for route in agent.routes:
                self.providers.require(route.provider)
        for spec in (spec for plan in definition.plans for spec in plan.tools):
            if reason := self.catalog.toolbox.unusable.get(spec.name) or self.missing_setting(spec.name):
                raise Refused(reason)

    def missing_setting(self, tool: str) -> str | None:
        """Why a built-in tool cannot work with this config.yaml, if it cannot."""
        return self.web.missing_setting(tool) if self.tools.is_named_only(tool) else None

    def code_names(self) -> list[str]:
        """What a definition may name and only a process can have, such as "tool lookup"."""
        extensions, declared = self.extensions, self.catalog.declared
        tools = (spec.name for spec in self.tools.specs())
        return code_names(tools, extensions.rules, extensions.validators, declared.api_keys)

    async def aclose(self) -> None:
        try:
            await self.tools.aclose()
        finally:
            await self.providers.aclose()
            self.code.close()

    def _overridden(
        self,
        definition: Definition,
        target: Target,
        provider: str | None,
        model: str | None,
        prompt: str | None,
    ) -> Definition:
        if provider:
            self.providers.settings(provider)  # refuses an unknown one
        known = self.catalog.config.provider_names
        return with_overrides(
            definition, provider=provider, model=model, prompt=prompt, target=target, providers=known
        )

    def _known(self, target: Target) -> Target:
        kind, name, names = target.kind, target.name, self.catalog.names
        if name in names.get(kind, ()):
            return target
        if other := next((other for other in names if name in names[other]), None):
            raise NotFound(f'There is no {kind} "{name}", but there is the {other} "{name}". Use --{other}.')
        remedy = f"Write it as {kind}s/{name}.{kind}.yaml in {self.config_dir}."
        if not self.targets():
            remedy = f"{self.root} holds no project: point --project at one, or make one with fleet init."
        raise NotFound(no_such(kind, name, names.get(kind, ()), remedy))
