"""One run in the hands of one process: the project's means, the host's services, and the edge between
real values and what a model may see.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic

from typing_extensions import TypeVar

from fleet.core.events import Warned
from fleet.core.lineage import root_id
from fleet.core.plans import PrivacyMode
from fleet.core.state import RunState, TurnState
from fleet.core.values import Json, as_text
from fleet.perform.hooks import HookEvent, WatchingHooks
from fleet.perform.step import Host, Missing
from fleet.privacy import injection
from fleet.privacy.detections import PrivacyBlocked
from fleet.privacy.masker import Masker
from fleet.privacy.vault import Vault
from fleet.project.project import Project
from fleet.toolkit.extensions import Function, HookPoint
from fleet.toolkit.threads import in_thread

_SCANNED_IN_PLACE = 32_768  # characters
State = TypeVar("State", bound=RunState, default=RunState, covariant=True)


def hides(mode: PrivacyMode | None) -> bool:
    return mode is not None and mode != "warn"


@dataclass(slots=True)
class Context(Generic[State]):
    run: State
    project: Project
    host: Host
    observers: WatchingHooks
    tenant_anonymizes: bool = False
    has_workspace: bool = False  # the tree has used its workspace, so it must still be there
    _maskers: dict[PrivacyMode, Masker] = field(default_factory=dict)
    _exposed: set[str] = field(default_factory=set)

    def workspace(self) -> Path:
        job = self.run.job
        folder = self.project.workspaces.open(
            job.tenant, root_id(self.run.id), given=job.workspace, expected=self.has_workspace
        )
        self.has_workspace = self.has_workspace or job.workspace is None
        return folder

    def operators_folder(self) -> Path:
        """Where the operator's own scripts, hooks and validators run."""
        return self.workspace() if self.run.lineage.in_repo or self.run.job.workspace else self.project.root

    def hook_event(self, point: HookPoint, **details: Json) -> HookEvent:
        run = self.run
        model_calls = run.used.steps if isinstance(run, TurnState) else 0
        return HookEvent(point, run.id, run.job.tenant, run.plan.name, model_calls, **details)

    def observe(self, point: HookPoint, **details: Json) -> None:
        if self.observers.wants(point):
            self.observers.tell(point, self.hook_event(point, **details))

    def function(self, kind: str, known: Mapping[str, Function], name: str) -> Function:
        if name not in known:
            raise Missing(f"the {kind} {name}")
        return known[name]

    async def mask(self, data: Json, mode: PrivacyMode | None = None) -> Json:
        """On its way to a model. Nothing is masked in a run that has no model."""
        mode = mode or self.run.privacy
        if mode is None or not isinstance(self.run, TurnState):
            return data
        vault = await self.host.vault()
        masker = self._maskers.get(mode) or self._new_masker(vault, mode)
        try:
            return await (masker.mask(data) if isinstance(data, str) else masker.mask_json(data))
        finally:
            if found := masker.take_found():
                self.host.found("masked", found)
                self._exposed.update(found if mode == "warn" else ())

    def _new_masker(self, vault: Vault, mode: PrivacyMode) -> Masker:
        job = self.run.job
        if job.session and mode in ("mask", "redact"):
            for value in filter(str.strip, job.pii):  # a later turn may be the first to mention it
                vault.placeholder("PII", value)
        detectors = self.project.detectors.plus(job.detectors)
        masker = self._maskers[mode] = Masker(vault, detectors, mode, job.pii, job.tenant)
        return masker

    def take_warnings(self) -> list[Warned]:
        """What the mode `warn` has let through since this was last asked."""
        kinds, self._exposed = sorted(self._exposed), set()
        texts = (f"The model was sent personal data ({kind}): the privacy mode is warn." for kind in kinds)
        return [Warned(text) for text in texts if text not in self.run.warnings]

    async def restore(self, data: Json) -> Json:
        """On its way from a model. In text, whatever JSON it holds stays valid."""
        if not hides(self.run.privacy) or not isinstance(self.run, TurnState):
            return data
        vault = await self.host.vault()
        return vault.restore_output(data) if isinstance(data, str) else vault.restore_json(data)

    async def screen_for_injection(self, data: Json, source: str) -> list[Warned]:
        """A warning, if external content reads like orders to the model. Raises if such content is blocked."""
        if self.project.privacy.injection == "off" or not isinstance(self.run, TurnState):
            return []
        text = as_text(data)
        signs = (
            injection.scan(text) if len(text) <= _SCANNED_IN_PLACE else await in_thread(injection.scan, text)
        )
        if not signs:
            return []
        self.host.found("injection", dict.fromkeys(signs, 1))
        finding = f"Content from {source} looks like a prompt injection ({', '.join(signs)})"
        if self.project.privacy.injection == "block":
            raise PrivacyBlocked(f"{finding}, and privacy.injection is block, so the model was not shown it.")
        return [Warned(f"{finding}.")]
