"""All that is known of one run, for a person to read."""

from dataclasses import dataclass
from typing import assert_never

from fleet.core import events as e
from fleet.core.messages import Document, Image, Opaque, Part, Text, ToolCall, ToolResult
from fleet.core.usage import Usage
from fleet.core.values import as_text, to_json
from fleet.privacy.fence import unfenced
from fleet.views.events import RunEvent, TranscriptMessage
from fleet.views.journal import EventReader
from fleet.views.runs import ListedRow, RunTree
from fleet.views.wording import counted, outcome, utc_time


@dataclass(frozen=True, slots=True)
class StoryLine:
    event: RunEvent
    summary: str
    is_outcome: bool  # of the step or the question that is its cause
    usage: Usage | None  # of a model's reply


@dataclass(frozen=True, slots=True)
class Story:
    result: ListedRow
    parent: str | None
    trace_id: str
    forgotten: bool
    lines: list[StoryLine]
    transcript: list[tuple[TranscriptMessage, str]]  # each message, and the same as text
    tree: RunTree

    def to_row(self) -> dict[str, object]:
        return {
            **self.tree.to_row(),
            **self.result,
            "parent": self.parent,
            "trace_id": self.trace_id,
            "forgotten": self.forgotten,
            "steps": [line.event.to_row() for line in self.lines],
            "transcript": [message for message, _ in self.transcript],
        }


def story_line(reader: EventReader, stored: e.Event, shown: RunEvent) -> StoryLine:
    outcomes = (
        e.ModelAnswered | e.ModelFailed | e.ToolAnswered | e.ToolInterrupted | e.ToolDeferred | e.Decided
    )
    return StoryLine(
        shown,
        reader.secrets.text(_summary(reader, stored, shown)),
        isinstance(stored, outcomes),
        stored.usage if isinstance(stored, e.ModelAnswered | e.ModelFailed) else None,
    )


def _summary(reader: EventReader, event: e.Event, shown: RunEvent) -> str:
    call = reader.call_of(event)
    tool = call.name if call else ""
    match event:
        case e.Submitted():
            revises = f", revising {event.revision.revises}" if event.revision else ""
            return f"{shown.at:%Y-%m-%d %H:%M:%S} UTC{revises}"
        case e.Opened():
            return f"privacy: {event.privacy}" if event.privacy else ""
        case e.ModelCalled():
            return str(event.route) + ("" if event.tier == "standard" else f", at the {event.tier} tier")
        case e.ModelAnswered():
            said = " ".join(part_as_text(reader, part) for part in event.message.portable().parts)
            stop = "" if event.stop in ("answered", "tool_calls") else f" ({event.stop})"
            tokens = f"{event.usage.input_tokens:,} in, {event.usage.output_tokens:,} out"
            return f"{'from the cache' if event.cached else tokens}{stop}: {said}"
        case e.ModelFailed():
            request = f" (request {event.request_id})" if event.request_id else ""
            return f"{event.kind}{', charged its hold' if event.unconfirmed else ''}{request}: {event.error}"
        case e.Diverted():
            why = "its request is too long" if event.too_long else "its route is down or its key is refused"
            return f"to fallback {event.route}, since {why}"
        case e.Compacted():
            changes = (
                event.history_bytes is not None and f"earlier turns trimmed to {event.history_bytes:,} bytes",
                event.shortened and f"{counted(len(event.shortened), 'result')} put behind references",
                event.summarise and "the next call summarises the oldest rounds",
            )
            return "; ".join(change for change in changes if change) or "less of a long answer is shown"
        case e.Nudged():
            return f"by rule {event.rule}: {event.text}"
        case e.ContextAdded():
            return f"by hook {event.hook}: {event.text}"
        case e.Allowed():
            return f"by {event.by}{f': {tool}' if tool else ''}"
        case e.CallPlanned():
            return part_as_text(reader, event.call)
        case e.ToolCalled():
            return f"{tool} {as_text(shown.data['arguments'])}" if call else ""
        case e.ToolAnswered():
            how = (" failed" if event.is_error else "") + ("" if event.ran else " without running")
            return f"{tool}{how}: {unfenced(event.content) or as_text(reader.secrets.json(event.data))}"
        case e.ToolInterrupted() | e.ToolDeferred():
            return f"{tool}: {event.error}"
        case e.ToolDelegated():
            return f"to {event.kind} {event.pipeline}, with {counted(len(event.inputs), 'input')}"
        case e.Asked():
            return f"{event.reason}: {event.tool} {as_text(reader.secrets.json(event.arguments))}"
        case e.Decided():
            note = f": {event.note}" if event.note else ""
            given = f" with {to_json(shown.data['arguments'])}" if event.arguments is not None else ""
            return f"{'approved' if event.approved else 'rejected'} by {event.by}{given}{note}"
        case e.TimerSet():
            return f"{event.stage}, until {utc_time(event.until_ms):%Y-%m-%d %H:%M:%S} UTC"
        case e.Redefined():
            return f"definition {shown.data['definition']}"
        case e.Received():
            return f"from {event.by}: {event.text}"
        case e.Delivered():
            return event.content
        case e.Spawned():
            return f"{event.count:,} of {event.total:,} for {event.brood}"
        case e.Respawned():
            return f"children {', '.join(map(str, event.children))}"
        case e.ChildEnded():
            return f"{event.result.run_id} {outcome(event.result.status, event.result.stop_reason)}"
        case e.Reported():
            return f"{tool}: {unfenced(event.content)}"
        case e.Judged():
            return "; ".join(event.errors) or event.rejection or "accepted"
        case e.Reused():
            return f"the output of {event.run_id}"
        case e.Warned():
            return event.text
        case e.Paused():
            return event.note
        case e.Halted():
            return f"{event.reason} {event.error}"
        case e.Cancelled():
            return "at once" if event.now else "at the step's end"
        case e.Finished():
            return outcome(event.result.status, event.result.stop_reason)
        case e.CommandsStarted() | e.Retried():
            return ""
        case _:
            assert_never(event)


def part_as_text(reader: EventReader, part: Part) -> str:
    match part:
        case Text():
            return part.text
        case Image():
            return "[an image]"
        case Document():
            return f"[a PDF of {counted(part.pages, 'page')}]"
        case ToolCall():
            return f"calls {part.name} {as_text(reader.arguments_of(part))}"
        case ToolResult():
            return f"{part.tool}{' failed' if part.is_error else ''}: {unfenced(part.content)}"
        case Opaque():
            return to_json(reader.secrets.json(part.block))
