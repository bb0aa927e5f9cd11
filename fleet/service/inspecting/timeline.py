"""Lays a run's story out in time: each step from its intent to its outcome, and each child from start to end."""

from collections.abc import Iterator
from typing import Literal, get_args

from fleet.core.status import AskReason
from fleet.service.caller import Caller
from fleet.service.results import run_snapshot
from fleet.store import journals
from fleet.store.runs import RunRecord
from fleet.views.runs import RunTree
from fleet.views.story import Story, StoryLine
from fleet.views.timeline import Span, Timeline
from fleet.views.wording import outcome

_STEPS: dict[str, Literal["model", "tool", "wait"]] = {
    "model_called": "model",
    "tool_called": "tool",
    "asked": "wait",
}
_FAILURES = ("model_failed", "tool_interrupted", "tool_deferred", "halted")
_ROUTINE = (
    "submitted",
    "opened",
    "allowed",
    "call_planned",
    "tool_delegated",
    "spawned",
    "child_ended",
    "commands_started",
    "finished",
)


async def read_timeline(caller: Caller, story: Story) -> Timeline:
    record, lines = (await run_snapshot(caller, story.tree.run_id)).record, story.lines
    start_ms = record.created_ms or _ms(lines[0])
    end_ms = max(_ms(lines[-1]), record.changed_ms or 0) if record.finished else await caller.store.now_ms()
    queued_ms = _ms(lines[1]) if lines[1:] else end_ms
    spans = [Span("queued", "wait", "Queued", start_ms, queued_ms, not (record.finished or lines[1:]))]
    spans += _steps(lines, end_ms, record.finished)
    if story.result["status"] == "waiting" and not any(span.is_open for span in spans):
        why = (story.result["error"],) if story.result["error"] else ()
        label = (story.result["stop_reason"] or "waiting").replace("_", " ").capitalize()
        spans.append(Span("waiting", "wait", label, _ms(lines[-1]), end_ms, is_open=True, details=why))

    families = [list(_descendants(child, 1)) for child in story.tree.children]
    found = await journals.read_snapshots(
        caller.store, [run.run_id for family in families for run, _ in family]
    )
    records = {snapshot.record.id: snapshot.record for snapshot in found if snapshot}
    groups = [[span] for span in spans] + [
        [_child(run, depth, records[run.run_id], end_ms) for run, depth in family if run.run_id in records]
        for family in families
    ]
    in_order = sorted(filter(None, groups[1:]), key=lambda group: group[0].start_ms)
    action, _, by = (record.controlled or "").partition("|")
    return Timeline(
        start_ms,
        end_ms,
        [span for group in (groups[0], *in_order) for span in group],
        sum(sum(run.children_omitted.values()) for run, _ in _descendants(story.tree, 0)),
        any(
            run.status == "waiting" and run.stop_reason in get_args(AskReason)
            for run, _ in _descendants(story.tree, 0)
        ),
        (action, by) if by else None,
    )


def _ms(line: StoryLine) -> int:
    return round(line.event.at.timestamp() * 1000) if line.event.at else 0


def _steps(lines: list[StoryLine], end_ms: int, has_ended: bool) -> Iterator[Span]:
    outcomes = {_step_of(line, lines): line for line in lines if line.is_outcome}
    for position, line in enumerate(lines):
        event, kind = line.event, _STEPS.get(line.event.type)
        is_outcome_of_step = line.is_outcome and lines[_step_of(line, lines)].event.type in _STEPS
        if event.type in _ROUTINE or is_outcome_of_step or (event.type == "judged" and not _failed(line)):
            continue
        if kind is None:
            label, at_ms = event.type.replace("_", " ").capitalize(), _ms(line)
            yield Span(
                str(position), "mark", label, at_ms, at_ms, failed=_failed(line), details=(line.summary,)
            )
            continue
        ending = outcomes.get(position)
        # One with no outcome was cut short, if its run went on to end or to begin that step anew.
        later = (each for each in lines[position + 1 :] if _supersedes(each, line))
        last = ending or next(later, None)
        name = event.data.get("tool") or event.data.get("route")
        yield Span(
            str(position),
            kind,
            f"Decision on {name}" if kind == "wait" else str(name),
            _ms(line),
            _ms(last) if last else end_ms,
            is_open=not (last or has_ended),
            failed=bool(ending and _failed(ending)),
            cost=ending.usage.cost if ending and ending.usage else None,
            worker=event.worker,
            details=(line.summary, ending.summary) if ending else (line.summary,),
        )


def _step_of(ending: StoryLine, lines: list[StoryLine]) -> int:
    """Its position. The answer of a call that children did follows from its delegation, and that from the call."""
    position = ending.event.cause or 0
    cause = lines[position].event
    return (cause.cause or 0) if cause.type == "tool_delegated" else position


def _supersedes(later: StoryLine, step: StoryLine) -> bool:
    is_same_call = later.event.data.get("call") == step.event.data.get("call")
    return later.event.type == "finished" or (later.event.type == step.event.type and is_same_call)


def _failed(line: StoryLine) -> bool:
    data = line.event.data
    has_fault = any(data.get(name) for name in ("is_error", "errors", "rejection"))
    return line.event.type in _FAILURES or has_fault or data.get("approved") is False


def _descendants(run: RunTree, depth: int) -> Iterator[tuple[RunTree, int]]:
    yield run, depth
    for child in run.children:
        yield from _descendants(child, depth + 1)


def _child(run: RunTree, depth: int, record: RunRecord, now_ms: int) -> Span:
    name = (run.target or run.run_id).rpartition(" ")[2]
    return Span(
        run.run_id,
        "child",
        f"{run.stage}: {name}" if run.stage and run.stage != name else name,
        record.created_ms or now_ms,
        (record.changed_ms if record.finished else None) or now_ms,
        is_open=not record.finished,
        failed=run.status == "failed",
        cost=run.usage.cost,
        details=(outcome(run.status, run.stop_reason),),
        depth=depth,
    )
