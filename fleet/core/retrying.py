"""Part of the fold: how a run goes on after a failure.

An output that breaks its contract leads to another attempt. `Retried` keeps every good step, undoes only what ended
the run, and marks its failed children to be retried too.
"""

from dataclasses import replace

from fleet.core import backoff
from fleet.core.state import Attempt, Ending, SteppedState, TurnState, Used
from fleet.core.tools import PLAN


def attempt_failed(run: SteppedState, errors: tuple[str, ...], at_ms: int) -> None:
    run.errors = errors
    if run.used.attempts < run.plan.retry.max_attempts:
        run.attempt = None
        run.not_before_ms = at_ms + backoff.attempt_delay_ms(run.plan.retry, run.used.attempts)
    else:
        tries = f" in {run.used.attempts} attempts" if run.used.attempts > 1 else ""
        run.ending = Ending.failed("invalid_output", f"No valid output{tries}: {' '.join(errors)}")


def retry_turn(run: TurnState) -> None:
    was_truncated = run.result is not None and run.result.stop_reason == "truncated"
    run.failures, run.billed_failures, run.route_index, run.cleared = [], 0, 0, False
    run.forget_window()
    attempt = _retry_attempt(run)
    if attempt and was_truncated:
        attempt.answer = None
    if attempt and run.job.session:  # later turns may have joined the history
        attempt.drop_thinking()


def retry_sequence(run: SteppedState) -> None:
    """Or a script, which is a sequence of one call."""
    attempt = _retry_attempt(run)
    if not (attempt and attempt.rounds):
        return
    [last] = attempt.rounds[-1]
    if last.answer and last.answer.is_error:
        if last.delegated:
            last.answer = None  # its children are retried, and answer it again
        else:
            attempt.rounds.pop()


def _retry_attempt(run: SteppedState) -> Attempt | None:
    """The attempt that goes on, unless its output was at fault and the run starts afresh."""
    stop_reason = run.result.stop_reason if run.result else None
    run.ending = run.result = None
    unread = (fan_out for fan_out in run.family.fan_outs.values() if not fan_out.consumed)
    endings = (ended for fan_out in unread for ended in run.family.endings(fan_out))
    run.family.to_retry = [ended.child for ended in endings if not ended.result.ok]
    if run.attempt and run.attempt.non_answers:
        run.attempt.non_answers = 0  # there was no output to be at fault, and its tools need not run again
    elif run.attempt and stop_reason == "no_progress" and _answered_with_open_steps(run.attempt):
        del run.attempt.nudges[PLAN.name]  # the steps that it did are proven, and stand
    elif stop_reason in ("invalid_output", "output_rejected", "no_progress") and not run.family.to_retry:
        run.attempt = None
    run.used, run.not_before_ms = Used(attempts=1 if run.attempt else 0), 0
    for call in run.attempt.open_round if run.attempt else ():
        call.question = None
        if call.unknown and call.spec and call.spec.on_unknown == "fail":
            call.spec = replace(call.spec, on_unknown="ask")
    return run.attempt


def _answered_with_open_steps(attempt: Attempt) -> bool:
    has_open_steps = bool(attempt.checklist and attempt.checklist.open_steps)
    return has_open_steps and attempt.answer is not None and PLAN.name in attempt.nudges
