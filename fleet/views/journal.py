"""Turns a journal's entries into `RunEvent`s, with secrets filtered.

An event's `data` is its stored fields as JSON. Each field counts as users' content, which an audit masks,
unless it is a number or `_NAMES` lists it. So a new event or field is shown, and is private, with no work here.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import fields, is_dataclass, replace
from typing import TypeAlias

from fleet.core import events as e
from fleet.core import fold
from fleet.core.jobs import Artifact, Job, Result
from fleet.core.json_text import parse_json_or
from fleet.core.lineage import ToolNote
from fleet.core.messages import Message, Opaque, Text, ToolCall, ToolResult
from fleet.core.plans import Definition, Route, Target
from fleet.core.state import RunState, TurnState
from fleet.core.usage import Usage
from fleet.core.values import Json, to_json
from fleet.privacy.secrets import SecretFilter
from fleet.views.events import RunEvent, TranscriptMessage
from fleet.views.wording import utc_time

ContentField: TypeAlias = tuple[dict[str, Json], str]  # an object within an event's data, and one of its keys

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NUMBERS = (int, bool, int | None, float | None, tuple[int, ...])
_NAMES: dict[type, tuple[str, ...]] = {
    Job: ("id", "tenant", "classification", "traceparent"),
    Text: ("trust", "source"),
    ToolResult: ("call_id", "tool"),
    ToolNote: ("tool",),
    e.Opened: ("privacy",),
    e.ModelCalled: ("tier", "cache_key"),
    e.ModelAnswered: ("stop", "response_id", "response_model", "request_id"),
    e.ModelFailed: ("kind", "blame", "request_id", "without"),
    e.Compacted: ("shortened",),
    e.PlannedStep: ("evidence",),
    e.Nudged: ("rule",),
    e.ContextAdded: ("hook",),
    e.Allowed: ("by",),
    e.ToolDelegated: ("pipeline", "kind"),
    e.Asked: ("reason", "tool", "stage"),
    e.TimerSet: ("stage",),
    e.Decided: ("by",),
    e.Received: ("id", "by"),
    e.Spawned: ("brood",),
    e.Reused: ("run_id",),
    e.Halted: ("reason",),
    Artifact: ("sha256",),
}


class EventReader:
    """Reads one journal from its start. What a model saw or wrote is given as it was: masked, if the run is."""

    def __init__(self, run_id: str, secrets: SecretFilter | None = None) -> None:
        self.run: RunState | None = None  # stays None for a run that never had a definition, or was forgotten
        self.position = 0
        self.content: list[ContentField] = []  # where users' content is, in the latest event's data
        self._run_id, self.secrets = run_id, secrets or SecretFilter(())

    @property
    def transcript(self) -> list[Message]:
        """Of the latest attempt, as the model saw it. Only a turn has one."""
        run = self.run
        return run.attempt.transcript if isinstance(run, TurnState) and run.attempt else []

    @property
    def said(self) -> str:
        """What the latest reply added to the model's words. A summary adds nothing."""
        return self.run.attempt.said if isinstance(self.run, TurnState) and self.run.attempt else ""

    @property
    def open_model_call(self) -> int | None:
        """The position of the model call that has no outcome yet."""
        return self.run.model_called_at if isinstance(self.run, TurnState) and self.run.model_call else None

    @property
    def masks(self) -> bool:
        return bool(self.run and self.run.privacy)

    async def tell(self, definitions: Callable[[str], Awaitable[Definition]], entry: e.Entry) -> RunEvent:
        event = entry.event
        if isinstance(event, e.Submitted) and event.definition:
            self.run = fold.start(self._run_id, await definitions(event.definition), entry)
        elif self.run:
            if isinstance(event, e.Redefined):
                self.run.later_definitions[event.definition] = await definitions(event.definition)
            fold.apply(self.run, entry)
        return self.describe(entry)

    def describe(self, entry: e.Entry) -> RunEvent:
        """For an entry that `run` already has applied."""
        event, self.content = entry.event, []
        data: dict[str, Json]
        if isinstance(event, e.Submitted):
            job = replace(
                event.job, input=None, messages=(), request=None, pii=(), session=None, attachments=()
            )
            data = {"job": self._plain(job), "definition": event.definition[:8]}
            data |= {"revises": event.revision.revises} if event.revision else {}
        elif isinstance(event, e.Redefined):
            data = {"definition": event.definition[:8]}
        elif isinstance(event, e.Opened) and isinstance(self.run, TurnState):
            data = self._plain(replace(event, messages=tuple(self.transcript)))
        elif isinstance(event, e.Decided) and event.arguments is not None and self.run:
            sensitive = {name for spec in self.run.plan.tools for name in spec.sensitive}
            data = self._plain(replace(event, arguments=self.secrets.json(event.arguments, sensitive)))
        else:
            data = self._plain(event)
        if call := self.call_of(event):
            data |= {"tool": call.name, "call_id": call.id}
            if isinstance(event, e.ToolCalled):
                assert self.run
                if edit := self.run.calls[event.call].edit:
                    call = replace(call, arguments=to_json(edit.approved))
                data["arguments"] = self.arguments_of(call)
                self.content.append((data, "arguments"))
        self.position += 1
        return RunEvent(
            _WORD_START.sub("_", type(event).__name__).lower(),
            self._run_id,
            self.position - 1,
            utc_time(entry.at_ms),
            entry.cause,
            data,
            self.run.job.classification if self.run else None,
            entry.worker,
        )

    def call_of(self, event: e.Event) -> ToolCall | None:
        """The tool call that the event names by its number."""
        number = getattr(event, "call", None)
        return self.run.calls[number].request if self.run and isinstance(number, int) else None

    def arguments_of(self, call: ToolCall) -> Json:
        spec = self.run.plan.tool(call.name) if self.run else None
        return self.secrets.json(
            parse_json_or(call.arguments, call.arguments), spec.sensitive if spec else ()
        )

    def shown(self, message: Message) -> TranscriptMessage:
        parts = (
            part for part in message.parts if message.role != "assistant" or not isinstance(part, Opaque)
        )
        return {"role": message.role, "parts": [self._plain(part) for part in parts]}

    def _plain(self, value: Json) -> Json:
        match value:
            case Usage():
                return value.to_row()
            case Route() | Target():
                return str(value)
            case Message():
                return self.shown(value)
            case ToolCall():
                row = {"id": value.id, "name": value.name, "arguments": self.arguments_of(value)}
                self.content.append((row, "arguments"))
                return row
            case Result():
                row = self.secrets.json(value.to_row())
                self.content += [
                    (row, key)
                    for key in ("output", "error", "metadata", "warnings", "response")
                    if key in row
                ]
                self.content += [(artifact, "path") for artifact in row.get("artifacts", ())]
                return row
            case tuple():
                return [self._plain(item) for item in value]
            case _:
                return self._record(value)

    def _record(self, value: Json) -> dict[str, Json]:
        row: dict[str, Json] = {}
        for field in fields(value):
            item = getattr(value, field.name)
            if item is None or item == () or field.name == "native":
                continue
            if is_dataclass(item[0] if isinstance(item, tuple) else item):
                row[field.name] = self._plain(item)
                continue
            row[field.name] = self.secrets.json(item)
            if field.type not in _NUMBERS and field.name not in _NAMES.get(type(value), ()):
                self.content.append((row, field.name))
        return row
