"""Finds the frozen definition for a job.

The operator's own project comes first, so that what was just edited is what runs. Whatever it lacks, and all
that a key asks for, is taken from what the workers have published. The folder is the last resort.
"""

import logging
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet.core.jobs import Job, Wire
from fleet.core.limits import DEFAULT_LIMITS
from fleet.core.plans import Agent, Definition, Route, Target
from fleet.core.suggestions import did_you_mean
from fleet.errors import NotFound, Refused
from fleet.project.changes import FileStamps
from fleet.project.declarations import Declaration
from fleet.project.overrides import completed, on_queue, require_routes, with_overrides
from fleet.service.caller import Caller
from fleet.service.submitting.options import Overrides, declared_in, refuse_overrides
from fleet.store import deployments, tenants
from fleet.store.definitions import content_hash
from fleet.store.workers import has_had_workers, live_workers

if TYPE_CHECKING:
    from fleet.project.project import Project

_BARE = Target("agent", "prompt")
_MAKERS_MODELS = {
    "anthropic": re.compile(r"claude-[\w.-]+$"),
    "openai": re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt-|codex-|o\d\b)"),
}
_log = logging.getLogger("fleet.client")


@dataclass(frozen=True, slots=True)
class Resolved:
    key: str  # what a batch remembers this definition under
    target: Target
    definition: Definition
    hash: str
    is_stored: bool = False

    @property
    def routes(self) -> set[Route]:
        return {route for agent in self.definition.agents.values() for route in agent.routes}


class Targets:
    """For one submission, during which a name always means the same definition."""

    def __init__(
        self, caller: Caller, overrides: Overrides, prompt: str | None = None, *, checks_keys: bool = True
    ) -> None:
        caller.require("submit", "submit work")
        if caller.is_remote:
            refuse_overrides(overrides)
        self.project: Project | None = None  # once a job has needed it
        self._caller, self._definitions, self._checks_keys = caller, caller.fleet.definitions, checks_keys
        self._changes = {
            "provider": overrides.get("provider"),
            "model": overrides.get("model"),
            "prompt": prompt,
        }
        self._declared = declared_in(overrides)
        self._with_declared: Project | None = None
        self._resolved: dict[object, Resolved | Refused] = {}

    @property
    def used(self) -> list[Resolved]:
        return [resolved for resolved in self._resolved.values() if isinstance(resolved, Resolved)]

    @property
    def chosen_route(self) -> str:
        """The provider and model that the submitter put in place of the agents' own, if any."""
        return "/".join(filter(None, (self._changes["provider"], self._changes["model"])))

    async def resolve(self, job: Job) -> Resolved:
        """NotFound is the fault of this job; any other refusal would meet every job with its target."""
        wanted = (job.request.wire, job.request.body.get("model")) if job.request else job.target
        if (resolved := self._resolved.get(wanted)) is None:
            try:
                resolved = await self._resolve(job)
            except NotFound as missing:
                resolved = missing
            self._resolved[wanted] = resolved
        if isinstance(resolved, Refused):
            raise resolved.with_traceback(None)
        return resolved

    async def store_definitions(self) -> None:
        for resolved in self.used:
            if not resolved.is_stored:
                await self._definitions.put(resolved.definition)

    async def _resolve(self, job: Job) -> Resolved:
        changes = self._changes
        if job.request:
            wire, model = job.request.wire, job.request.body.get("model")
            provider = changes["provider"] or await self._provider_for(wire, str(changes["model"] or model))
            resolved = await self._bare(
                f"{wire} request for {model}", provider, changes["model"] or model, None
            )
        elif self._declared and job.target == self._declared.target:
            resolved = await self._of_declared(self._declared)
        elif job.target:
            try:
                resolved = await self._named(job.target)
            except NotFound:
                if allowed := await self._allowed():
                    raise NotFound(f'There is no {job.target.kind} "{job.target.name}". {allowed}') from None
                raise
        elif changes["prompt"] is not None or changes["model"]:
            resolved = await self._bare("prompt", **changes)
        else:
            agent = self._caller.option("agent")
            raise Refused(f"Say what should run the jobs, such as with {agent}. {await self._choices()}")
        require_routes(resolved.definition)
        if queue := self._caller.own_queue:
            definition = on_queue(resolved.definition, queue)
            resolved = Resolved(resolved.key, resolved.target, definition, content_hash(definition))
        if self._checks_keys:
            await self._require_providers(resolved)
        return resolved

    async def _provider_for(self, wire: Wire, model: str) -> str:
        """A row that is written for a maker's API need not be meant for that maker."""
        maker = "anthropic" if wire == "anthropic" else "openai"
        if _MAKERS_MODELS[maker].match(model) or not (project := await self._folder()):
            return maker
        own = completed(project.catalog.config.route, project.catalog.config.provider_names).provider
        return own if project.providers.speaks(own, wire) else maker

    async def _folder(self) -> "Project | None":
        caller, loaded = self._caller, self._caller.fleet.loaded_project
        if self.project is None and caller.fleet.settings.project.is_dir():
            if loaded and caller.door == "program" and not caller.is_remote and loaded.is_stale():
                await caller.fleet.drop_project()
            self.project = await caller.project()
        return self.project

    async def _bare(self, key: str, provider: str | None, model: str | None, prompt: str | None) -> Resolved:
        if project := await self._folder():
            target, definition = project.freeze_bare(provider=provider, model=model, prompt=prompt)
        else:
            route = completed(Route(provider or "", model or ""))
            agent = Agent(_BARE.name, limits=DEFAULT_LIMITS, routes=(route,), prompt=prompt)
            target, definition = _BARE, Definition({_BARE.name: agent})
        return Resolved(key, target, definition, content_hash(definition))

    async def _of_declared(self, declared: Declaration) -> Resolved:
        from fleet.project import loading

        project = loading.with_declared(await self._folder() or loading.empty_project(), declared)
        self._with_declared = project
        if code := project.catalog.declared.code_names():
            self._caller.fleet.with_code = declared
            if self._checks_keys and not self._caller.starts_worker:
                await self._require_code(code)
        await project.discover([target := declared.target])
        definition = project.freeze(target, **self._changes)
        # An agent that options describe has the bare prompt's key, so that a batch sees a change between them.
        key = "prompt" if target == _BARE else str(target)
        return Resolved(key, target, definition, content_hash(definition))

    async def _require_code(self, needed: list[str]) -> None:
        """Code is never sent to a worker. One from an earlier release does not say what it has."""
        workers = await live_workers(self._caller.store)
        for name in needed if workers else ():
            if not any(name in (worker.get("code", [name]) or ()) for worker in workers):
                raise Refused(
                    f"No worker of this fleet has the {name}, and Fleet never sends code or keys to one. Declare "
                    "the agent in a file under tools/ in the workers' project, and restart them. Nothing was submitted."
                )

    async def _named(self, target: Target) -> Resolved:
        digest = None if self._caller.starts_worker else await self._definitions.published(target)
        if digest and not await self._is_in_own_project(target):
            definition = await self._definitions.get(digest)
            if not any(change is not None for change in self._changes.values()):
                return Resolved(str(target), target, definition, digest, is_stored=True)
            definition = with_overrides(definition, target=target, **self._changes)  # type: ignore[arg-type]
        elif (project := await self._folder()) and (self._caller.starts_worker or project.targets()):
            await project.discover([target])
            definition = project.freeze(target, **self._changes)
        else:
            hint = did_you_mean(str(target), map(str, await self._known()), quote="")
            raise NotFound(f'There is no {target.kind} "{target.name}".{hint} {await self._choices()}')
        return Resolved(str(target), target, definition, content_hash(definition))

    async def _is_in_own_project(self, target: Target) -> bool:
        """A program is spared importing the project's tools where the workers have read the very same files."""
        caller = self._caller
        if caller.is_remote or not caller.has_project:
            return False
        if caller.door == "program" and not any(self._changes.values()):
            changed_at = FileStamps(caller.fleet.settings.project).newest
            if not changed_at or await deployments.is_deployed(caller.store, changed_at):
                return False
        try:
            project = await self._folder()
        except Refused as fault:
            if caller.door == "command":
                raise
            _log.warning("The workers' %s is used, since the project does not load here. %s", target, fault)
            return False
        return project is not None and target in project.targets()

    async def _known(self) -> list[Target]:
        local = project.targets() if (project := await self._folder()) else []
        return local if local or self._caller.starts_worker else await self._definitions.catalog()

    async def _allowed(self) -> str | None:
        """A tenant is not to learn the names of what it may not run."""
        if self._caller.tenant is None:
            return None
        [tenant] = await tenants.read_tenants(self._caller.store, [self._caller.tenant])
        patterns = tenant.policy.agents
        return None if patterns is None else f"You may run {', '.join(patterns) or 'nothing'}."

    async def _choices(self) -> str:
        if allowed := await self._allowed():
            return allowed
        if known := await self._known():
            return f"There {'is' if len(known) == 1 else 'are'}: {', '.join(map(str, known[:20]))}."
        return "There is no project here and no worker has published one: run fleet init, or start a worker."

    async def _require_providers(self, resolved: Resolved) -> None:
        """Keys live where the workers do. This machine's count only until a worker has been seen."""
        store = self._caller.store
        workers = [] if resolved.is_stored else await live_workers(store)
        if self.project and (self._caller.starts_worker or not (workers or await has_had_workers(store))):
            (self._with_declared or self.project).require_usable(resolved.definition)
            return
        for provider in {route.provider for route in resolved.routes} if workers else ():
            problems = [(worker["unusable"] or {}).get(provider) for worker in workers]
            if all(problems):
                raise Refused(f"No worker can use provider {provider}. They say: {problems[0]}")
