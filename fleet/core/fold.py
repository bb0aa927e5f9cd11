"""`apply` takes a run one event further, and resuming a run is applying its whole journal.

The run is changed in place, which keeps the fold of a long journal linear. Nothing but the
journal and the frozen definition goes into it.
"""

from collections.abc import Mapping, Sequence

from fleet.core import backoff, pipeline
from fleet.core import events as e
from fleet.core.fold_calls import begin_round, decided, reported, stopped_call, tool_answered, touched_call
from fleet.core.fold_replies import compacted, model_answered, model_failed
from fleet.core.messages import Message, Opaque
from fleet.core.plans import Definition, TargetKind
from fleet.core.redefining import redefine
from fleet.core.retrying import attempt_failed, retry_sequence, retry_turn
from fleet.core.state import (
    COMPLETED,
    Attempt,
    Ending,
    FanOut,
    PipelineState,
    Question,
    RunState,
    ScriptState,
    SequenceState,
    SteppedState,
    TurnState,
    View,
)
from fleet.core.values import as_text

_FROM_OUTSIDE = (e.Cancelled, e.Retried, e.Redefined, e.ChildEnded, e.Received)
_MODEL_OUTCOMES = (e.ModelAnswered, e.ModelFailed)
_STATES: dict[TargetKind, type[RunState]] = {
    "agent": TurnState,
    "sequence": SequenceState,
    "script": ScriptState,
    "pipeline": PipelineState,
}


def fold(
    run_id: str,
    definition: Definition,
    journal: Sequence[e.Entry],
    later: Mapping[str, Definition] | None = None,
) -> RunState:
    """`later` has the definitions that the journal's `Redefined` events name."""
    run = start(run_id, definition, journal[0])
    run.later_definitions.update(later or {})
    for entry in journal[1:]:
        apply(run, entry)
    return run


def start(run_id: str, definition: Definition, first: e.Entry) -> RunState:
    submitted = first.event
    assert isinstance(submitted, e.Submitted) and submitted.job.target
    job, target = submitted.job, submitted.job.target
    plan = definition.plan(target)
    limits = plan.limits.tightened_by(job.limits)
    deadline_from_ms = submitted.lineage.deadline_from_ms or first.at_ms
    run = _STATES[target.kind](
        run_id, submitted, definition, job, submitted.lineage, plan, limits, first.at_ms, deadline_from_ms
    )
    if submitted.revision and isinstance(run, TurnState):
        run.used.tokens = submitted.revision.spent.total_tokens
    return run


def own_messages(run: RunState) -> tuple[Message, ...]:
    """The job as a conversation. An `Opened` without messages stands for this, so it must never change."""
    if run.job.request:
        return (Message("user", (Opaque(run.job.request.body),)),)
    return run.job.messages or (Message.user(as_text(run.job.input)),)


def place(run: RunState, event: e.Event, now_ms: int, worker: str | None = None) -> e.Entry:
    """The entry that would record the event next. Time never runs backward within a journal."""
    return e.Entry(event, max(now_ms, run.latest_ms), _cause(run, event), worker)


def _cause(run: RunState, event: e.Event) -> int | None:
    if isinstance(event, _FROM_OUTSIDE):
        return None
    if isinstance(event, e.Decided):
        return event.question
    if isinstance(event, _MODEL_OUTCOMES) and isinstance(run, TurnState):
        return run.model_called_at
    call = getattr(event, "call", None)
    return run.calls[call].latest if isinstance(call, int) else run.length - 1


def apply(run: RunState, entry: e.Entry) -> None:
    """Each kind of run takes the events that are its own, and passes the rest to the more general kind."""
    if isinstance(run, TurnState):
        _apply_to_turn(run, entry.event, entry.at_ms)
    elif isinstance(run, SteppedState):
        _apply_to_stepped(run, entry.event, entry.at_ms)
    elif isinstance(run, PipelineState):
        _apply_to_pipeline(run, entry.event, entry.at_ms)
    run.length += 1
    run.latest_ms = entry.at_ms


def _apply_to_turn(run: TurnState, event: e.Event, at_ms: int) -> None:
    match event:
        case e.ModelCalled():
            run.model_call, run.model_called_at = event, run.length
            run.current_attempt.vetted = True
        case e.ModelAnswered():
            model_answered(run, event, at_ms)
        case e.ModelFailed():
            model_failed(run, event, at_ms)
        case e.Diverted():
            run.route_index, run.failures, run.not_before_ms = event.route, [], 0
            run.forget_window()
            if event.too_long:
                run.current_attempt.view.history_bytes = None
        case e.Compacted():
            compacted(run, event)
        case e.Nudged():
            _nudged(run, event)
        case e.Reported():
            reported(run, event)
        case e.Received():
            run.received.setdefault(event.id, event)
        case e.Delivered():
            _delivered(run.current_attempt, event)
        case e.ContextAdded():
            run.current_attempt.transcript.append(Message.user(event.text, "external", f"hook:{event.hook}"))
        case e.Allowed(by="rules"):
            run.current_attempt.vetted = True
        case e.Allowed(by="before_model") | e.Paused():
            run.cleared = True
        case e.Retried():
            retry_turn(run)
        case _:
            _apply_to_stepped(run, event, at_ms)


def _apply_to_stepped(run: SteppedState, event: e.Event, at_ms: int) -> None:
    match event:
        case e.ToolCalled():
            call = touched_call(run, event.call)
            call.cleared, call.started_ms, call.unknown = True, at_ms, None
        case e.ToolAnswered():
            tool_answered(run, stopped_call(run, event.call, at_ms), event)
        case e.Opened():
            messages = own_messages(run) if event.messages is None else event.messages
            run.attempt = Attempt(list(messages), View(len(messages)))
            run.used.attempts += 1
            _opened(run, event, at_ms)
        case e.Judged():
            _judged(run, event, at_ms)
        case e.Allowed(call=int(number)):
            touched_call(run, number).cleared = True
        case e.CallPlanned():
            begin_round(run, (event.call,))
        case e.ToolInterrupted():
            call = stopped_call(run, event.call, run.latest_ms if event.crashed else at_ms)
            call.unknown = event
            call.timeouts += not event.crashed
        case e.ToolDeferred():
            call = stopped_call(run, event.call, at_ms)
            call.deferrals += 1
            asked_for = event.retry_after_ms
            call.not_before_ms = at_ms + (asked_for or backoff.delay_ms(run.id, call.deferrals))
        case e.ToolDelegated():
            stopped_call(run, event.call, at_ms).delegated = event
        case e.Asked(call=int(number)):
            touched_call(run, number).question = Question.of(run.length, event, at_ms)
        case e.Decided():
            decided(run, event)
        case e.Paused():
            pass  # the host does the waiting
        case e.Retried():
            retry_sequence(run)
        case _:
            _apply_to_any(run, event)


def _apply_to_pipeline(run: PipelineState, event: e.Event, at_ms: int) -> None:
    match event:
        case e.Opened():
            run.startup.update(event.startup)
            _opened(run, event, at_ms)
        case e.Asked(stage=str(stage)):
            run.questions[stage] = Question.of(run.length, event, at_ms)
            run.children_before[stage] = run.family.size
        case e.Decided():
            run.decisions.setdefault(event.question, event)
        case e.TimerSet():
            run.timers[event.stage] = event.until_ms
            run.children_before[event.stage] = run.family.size
        case e.Retried():
            pipeline.reopen(run, at_ms)
        case e.Redefined():
            pipeline.set_children_aside(run, at_ms)
            redefine(run, event)
        case _:
            _apply_to_any(run, event)


def _apply_to_any(run: RunState, event: e.Event) -> None:
    match event:
        case e.Finished():
            run.result = event.result
        case e.Spawned():
            fan_out = run.family.fan_outs.setdefault(event.brood, FanOut())
            fan_out.children.extend(range(run.family.size + 1, run.family.size + event.count + 1))
            run.family.size += event.count
        case e.Respawned():
            for child in event.children:
                del run.family.ended[child]
            run.family.to_retry = [child for child in run.family.to_retry if child in run.family.ended]
        case e.Redefined():
            redefine(run, event)
        case e.ChildEnded():
            run.family.ended[event.child] = event
        case e.CommandsStarted():
            if run.commands_running:
                run.warnings.append("A worker stopped while hooks or validators ran, so they were run again.")
            run.commands_running = True
        case e.Reused():
            run.reused, run.ending = (event.output,), COMPLETED
        case e.Warned():
            run.warnings.append(event.text)
        case e.Halted():
            run.ending, run.commands_running = run.ending or Ending.failed(event.reason, event.error), False
        case e.Cancelled():
            if event.now or not run.ending:
                run.ending = Ending("cancelled", "aborted" if event.now else "stopped")
        case _:
            raise ValueError(f"{type(event).__name__} cannot happen to a run of {run.job.target}.")


def _opened(run: RunState, event: e.Opened, at_ms: int) -> None:
    run.privacy, run.commands_running = event.privacy, False
    run.started_ms, run.files_before = run.started_ms or at_ms, run.files_before or event.files


def _nudged(run: TurnState, event: e.Nudged) -> None:
    attempt = run.current_attempt
    attempt.transcript.append(Message.user(event.text, "system", f"rule:{event.rule}"))
    attempt.answer, attempt.vetted, attempt.reminder_is_due = None, True, False
    attempt.nudged_after[event.rule] = len(attempt.rounds)
    for counts in (attempt.nudges, run.nudges):
        counts[event.rule] = counts.get(event.rule, 0) + 1


def _delivered(attempt: Attempt, event: e.Delivered) -> None:
    """An answer that was given before the message no longer stands."""
    attempt.transcript.append(Message.user(event.content, source="message"))
    attempt.delivered += 1
    attempt.answer, attempt.verdict, attempt.reminder_is_due = None, None, False


def _judged(run: SteppedState, event: e.Judged, at_ms: int) -> None:
    run.commands_running = False
    if event.errors:
        attempt_failed(run, event.errors, at_ms)
        return
    attempt = run.current_attempt
    attempt.verdict, attempt.judged_at = event, run.length
    if event.rejection is not None:
        run.ending = Ending.failed("output_rejected", event.rejection)
