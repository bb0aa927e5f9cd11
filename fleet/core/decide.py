"""`decide` says what a run does next, given all that has happened to it and the time."""

from fleet.core import backoff, children, review
from fleet.core.actions import Action, Append, CallModel, Deliver, Finish, Judge, Open, Park, PlanCall
from fleet.core.calls import decide_calls, limit_on_time, report_background
from fleet.core.events import CallPlanned, Halted, Judged, ModelFailed, Nudged, ToolInterrupted
from fleet.core.messages import ToolCall
from fleet.core.pipeline import decide_pipeline
from fleet.core.state import (
    COMPLETED,
    Attempt,
    PipelineState,
    RunState,
    SequenceState,
    SteppedState,
    TurnState,
)

_REMINDERS = {
    "en": "Your last reply had no answer, and no tool call that could be run. Go on, or give your answer now.",
    "fr": "Ta dernière réponse était vide ou son appel d'outil était inutilisable. Continue, ou donne ta réponse.",
}


def decide(run: RunState, now_ms: int) -> Action:
    if cut_short := unfinished_step(run):
        return Append(cut_short)
    if isinstance(run, TurnState) and run.has_parked_call:
        return _wait_for_reply(run, now_ms)
    if run.ending:
        if run.family.has_open_children:
            return Park("waiting_children", cancel_children=True)
        return Finish(run.ending)
    if isinstance(run, PipelineState):
        return Open() if run.started_ms is None else decide_pipeline(run, now_ms)
    assert isinstance(run, SteppedState)
    if isinstance(run, TurnState) and (halt := _limit_on_failures(run)):
        return Append(halt)
    if now_ms < run.not_before_ms:
        return _back_off(run)
    if run.attempt is None:
        return Open()
    if retried := children.respawn(run, run.family.to_retry):
        return retried
    if open_round := run.attempt.open_round:
        return decide_calls(run, open_round, now_ms)
    if isinstance(run, TurnState) and run.undelivered and _can_take_message(run, run.attempt):
        return Deliver(run.undelivered[0].text)
    if run.attempt.verdict:
        stragglers = run.family.has_open_children  # an attempt that was thrown away may have left some
        return review.decide_review(run) or (children.WAIT_FOR_CHILDREN if stragglers else Finish(COMPLETED))
    if isinstance(run, TurnState):
        return _decide_turn(run, run.attempt)
    if isinstance(run, SequenceState):
        return _decide_sequence(run, run.attempt)
    return _decide_script(run, run.attempt)


def unfinished_step(run: RunState) -> ModelFailed | ToolInterrupted | None:
    """Nothing is decided while a step runs, so one that seems to be running was cut short."""
    if isinstance(run, TurnState) and run.model_call and not run.has_parked_call:
        return ModelFailed("lost", "The call was cut short before its reply was recorded.", unconfirmed=True)
    for call in run.attempt.open_round if isinstance(run, SteppedState) and run.attempt else ():
        if call.started_ms is not None:
            return ToolInterrupted(call.number, "It was cut short before its result was recorded.", True)
    return None


def _wait_for_reply(run: TurnState, now_ms: int) -> Park:
    """Even a run that is ending waits, so that it is charged what its call cost."""
    deadline = run.deadline
    if deadline and now_ms >= deadline.recall_ms:
        return Park("waiting_batch", give_up_ms=deadline.give_up_ms)
    return Park("waiting_batch", deadline.recall_ms if deadline else None)


def _back_off(run: SteppedState) -> Park:
    if isinstance(run, TurnState) and run.failures:
        return Park("waiting_provider", run.not_before_ms, run.failures[-1].error)
    return Park("waiting_retry", run.not_before_ms)


def _can_take_message(run: TurnState, attempt: Attempt) -> bool:
    """Not in the middle of an answer or a compaction, nor if the model could never reply."""
    return not (attempt.unfinished or attempt.view.summarising or _limit_on_model_calls(run))


def _decide_turn(run: TurnState, attempt: Attempt) -> Action:
    if report := report_background(run):
        return report
    if attempt.answer is not None:
        return children.WAIT_FOR_CHILDREN if attempt.background else Judge()
    if halt := _limit_on_model_calls(run):
        return Append(halt)
    if attempt.reminder_is_due:  # the same request would likely get the same reply
        return Append(Nudged("no_answer", _REMINDERS[run.plan.locale]))
    return CallModel(run.route)


def _limit_on_failures(run: TurnState) -> Halted | None:
    last = f"; the last time: {run.failures[-1].error}" if run.failures else "."
    if run.billed_failures >= backoff.MAX_BILLED_FAILURES:
        return Halted(
            "error", f"The model call failed {run.billed_failures} times, and each may be billed{last}"
        )
    tier, unanswered = run.pricing.tier, sum(failure.kind == "unanswered" for failure in run.failures)
    if tier in backoff.MAX_UNANSWERED and unanswered >= backoff.MAX_UNANSWERED[tier] and not run.deadline:
        return Halted("error", f"The {tier} tier left this request unanswered {unanswered} times{last}")
    if backoff.is_at_fault(run.failures):
        return Halted("error", f"{run.route} failed this request {len(run.failures)} times{last}")
    return None


def _limit_on_model_calls(run: TurnState) -> Halted | None:
    steps, tokens = run.limits.max_steps, run.limits.max_total_tokens
    if steps is not None and run.used.steps >= steps:
        return Halted("max_steps", f"The run has made the {steps} model calls that max_steps allows.")
    if tokens is not None and run.used.tokens >= tokens:
        error = f"The run has used {run.used.tokens:,} tokens, and max_total_tokens is {tokens:,}."
        return Halted("max_total_tokens", error)
    return limit_on_time(run)


def _decide_sequence(run: SequenceState, attempt: Attempt) -> Action:
    steps, done = run.plan.steps, len(attempt.rounds)
    if done and (answer := attempt.rounds[-1][0].answer) and answer.is_error:
        return Append(Halted("error", f"Step {steps[done - 1].name} failed: {answer.content}"))
    if done < len(steps):
        return PlanCall(steps[done])
    return children.WAIT_FOR_CHILDREN if run.family.has_open_children else Judge()


def _decide_script(run: SteppedState, attempt: Attempt) -> Action:
    """A script is one call. If it fails, the next attempt runs it again."""
    if not attempt.rounds:
        return Append(CallPlanned(ToolCall("script", "script", "{}")))
    if (answer := attempt.rounds[-1][0].answer) and answer.is_error:
        if run.used.attempts < run.plan.retry.max_attempts:
            return Append(Judged((answer.content,)))
        return Append(Halted("error", f"The script failed: {answer.content}"))
    return children.WAIT_FOR_CHILDREN if run.family.has_open_children else Judge()
