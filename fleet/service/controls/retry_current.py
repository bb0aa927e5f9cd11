"""`retry --current`: the definitions that runs would have if they were submitted now."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fleet.core.events import Redefined
from fleet.core.jobs import Job
from fleet.core.plans import Agent, Definition, Target
from fleet.errors import NotFound, Refused
from fleet.project.overrides import with_overrides
from fleet.service.caller import Caller
from fleet.service.submitting.admission import Admission
from fleet.service.submitting.targets import Resolved, Targets
from fleet.service.used_definitions import definition_of
from fleet.store.definitions import content_hash
from fleet.store.journals import Snapshot, read_snapshots
from fleet.store.runs import RunRecord


class CurrentDefinitions:
    """For one retry, during which a name always means the same definition."""

    def __init__(self, caller: Caller) -> None:
        self.warnings: list[str] = []
        self._caller, self._targets = caller, Targets(caller, {})
        self._admission = Admission(caller, self._targets)
        self._successors: dict[tuple[str, Target], Resolved] = {}  # by the definition that a run has had

    async def of(self, records: Sequence[RunRecord]) -> dict[Redefined | None, list[str]]:
        """The ids of those that ended badly, by the definition to go on under."""
        ids = [r.id for r in records if r.status in ("failed", "cancelled") and not r.forgotten]
        grouped: dict[Redefined | None, list[str]] = defaultdict(list)
        for snapshot in filter(None, await read_snapshots(self._caller.store, ids, with_jobs=True)):
            job, earlier = snapshot.job, snapshot.result.definition
            if job and job.target and earlier:  # a row that was invalid has none
                if (key := (earlier, job.target)) not in self._successors:
                    self._successors[key] = await self._successor(snapshot, job.target)
                await self._admission.check(job, self._successors[key])
                grouped[Redefined(self._successors[key].hash)].append(snapshot.record.id)
        return grouped

    async def _successor(self, snapshot: Snapshot, target: Target) -> Resolved:
        """A prompt comes with a submission, so the project knows nothing of it, and it is kept."""
        try:
            resolved = await self._targets.resolve(Job("", target=target))
        except NotFound:
            raise Refused(
                f"Run {snapshot.record.id} has no current definition, since the project has no {target}. "
                f"Retry it without {self._caller.option('current')}, or submit its job again."
            ) from None
        definition = resolved.definition
        if earlier := await definition_of(self._caller, snapshot):
            self._warn_of_other_models(earlier.definition, definition)
            if isinstance(earlier.plan, Agent):
                definition = with_overrides(definition, prompt=earlier.plan.prompt, target=target)
        await self._caller.fleet.definitions.put(definition)
        return replace(resolved, definition=definition, hash=content_hash(definition))

    def _warn_of_other_models(self, earlier: Definition, current: Definition) -> None:
        """The earlier one may have been chosen at submission, for its price."""
        for name, agent in current.agents.items():
            was, now = earlier.agents.get(name, agent).routes[0], agent.routes[0]
            warning = f"Agent {name} goes on with {now}, in place of {was}."
            if was != now and warning not in self.warnings:
                self.warnings.append(warning)
