"""Whether a job may be submitted at all: its tenant's rights, and what its privacy and its limits require."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from shlex import quote

from fleet.core.jobs import Job
from fleet.core.plans import Route
from fleet.errors import Forbidden, Refused
from fleet.providers.directory import lacks_tier
from fleet.providers.settings import ProviderSettings
from fleet.service.caller import Caller
from fleet.service.submitting.targets import Resolved, Targets
from fleet.store import tenants
from fleet.store.workers import live_workers


class Admission:
    """For one submission. Forbidden is the fault of one job; any other refusal is the whole submission's."""

    def __init__(self, caller: Caller, targets: Targets, *, has_cap: bool = False) -> None:
        self.tenants: dict[str, tenants.Tenant] = {}
        self.masks = False  # whether any job so far will be masked
        self._store, self._targets, self._has_cap = caller.store, targets, has_cap
        self._caller = caller
        self._admitted: set[tuple[str, str, bool, bool]] = set()

    async def check(self, job: Job, resolved: Resolved) -> None:
        case = (job.tenant, resolved.key, job.anonymize, job.limits.max_cost_nanos is not None)
        if case in self._admitted:
            return
        if job.tenant not in self.tenants:
            [self.tenants[job.tenant]] = await tenants.read_tenants(self._store, [job.tenant])
        tenant, plans = self.tenants[job.tenant], resolved.definition.plans
        _check_rights(tenant, resolved)
        await self._require_tiers(job, resolved)
        if job.anonymize or tenant.policy.anonymize or any(plan.privacy for plan in plans):
            self._store.require_sealing("This work is to be anonymised")
            self.masks = True
        caps = (job.limits, *(plan.limits for plan in plans))
        if (
            self._has_cap
            or tenant.policy.budget_nanos is not None
            or any(c.max_cost_nanos is not None for c in caps)
        ):
            self._require_prices(resolved.routes)
        self._admitted.add(case)

    async def _require_tiers(self, job: Job, resolved: Resolved) -> None:
        """The workers' providers count, and failing those, the project's. With neither, a worker fails the run."""
        agents = resolved.definition.agents.values()
        wanted = [(agent, job.pricing.over(agent.pricing).tier or "standard") for agent in agents]
        if job.pricing.deadline_seconds and all(tier == "standard" for _, tier in wanted):
            deadline, tier = map(self._caller.option, ("deadline", "tier"))
            raise Refused(f"{deadline} says when to leave a cheaper tier, so it needs {tier} batch or flex.")
        if not (wanted := [(agent, tier) for agent, tier in wanted if tier != "standard"]):
            return
        workers = [] if self._caller.starts_worker else await live_workers(self._store)
        offers: list[Mapping[str, Sequence[str]]] = [
            worker["tiers"] for worker in workers if "tiers" in worker
        ]
        if not workers and (project := self._targets.project):
            offers = [project.providers.tiers()]
        for agent, tier in wanted:
            for provider in (route.provider for route in agent.routes):
                known = [offer[provider] for offer in offers if provider in offer]
                if (own := agent.endpoint) and provider == own.name:
                    known = [ProviderSettings(own.name, own.kind, base_url=own.base_url).tiers]
                if known and not any(tier in tiers for tiers in known):
                    raise Refused(lacks_tier(provider, tier))

    def _require_prices(self, routes: set[Route]) -> None:
        """Only a project's folder has its own prices. Without one, the worker refuses the run instead."""
        project = self._targets.project
        if project and (project.targets() or self._caller.starts_worker):
            for route in routes:
                if project.prices.worst_case_nanos(route, 1, 1) is None:
                    raise Refused(project.prices.how_to_price(route))


def _check_rights(tenant: tenants.Tenant, resolved: Resolved) -> None:
    name, allowed = quote(tenant.name), tenant.policy.agents
    if not tenant.is_admitted:
        raise Forbidden(
            f"Tenant {tenant.name} is not set up, and tenants are closed. Add it: fleet tenant set {name}"
        )
    if allowed is not None and not any(fnmatchcase(resolved.target.name, pattern) for pattern in allowed):
        raise Forbidden(
            f"Tenant {tenant.name} may run only {', '.join(allowed) or 'nothing'}, not {resolved.target}. "
            f"Change that with: fleet tenant set {name} --agents GLOBS"
        )
