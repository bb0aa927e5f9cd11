"""Part of the fold: what a model's replies and failures, and compaction, do to a turn."""

from fleet.core import backoff, continuation
from fleet.core import events as e
from fleet.core.excerpts import beginning
from fleet.core.fold_calls import begin_round
from fleet.core.messages import Message, Text
from fleet.core.retrying import attempt_failed
from fleet.core.state import Ending, TurnState

_MOST_NON_ANSWERS = 3


def model_answered(run: TurnState, event: e.ModelAnswered, at_ms: int) -> None:
    attempt = run.current_attempt
    assert run.model_call
    if run.model_call.tier == "standard":  # at any other, the time is nearly all waiting
        run.used.work_ms += at_ms - run.latest_ms
    if key := run.model_call.cache_key:
        run.answered_keys.add(key)
        if event.stop in ("answered", "tool_calls") and not event.cached:
            attempt.to_cache[key] = event
    run.answered_by, run.model_call = run.model_call.route, None
    run.failures, run.billed_failures = [], 0
    run.usage += event.usage
    run.used.tokens += event.usage.total_tokens
    attempt.said = ""
    if attempt.view.summarising:
        _summarised(run, event)
        return
    run.cleared, run.response = False, event.response
    run.used.steps += 1
    if event.too_long:
        run.overflow = "The reply ran into the end of the window."
    else:
        _replied(run, event, at_ms)


def _replied(run: TurnState, event: e.ModelAnswered, at_ms: int) -> None:
    attempt, message = run.current_attempt, event.message
    attempt.said = message.text
    if not attempt.unfinished:
        if not event.cached:
            attempt.view.counted = len(attempt.transcript), event.usage.input_tokens
    elif event.stop in ("answered", "tool_calls", "truncated"):
        message = _continued(run, message)
    said = f" ({event.detail})" if event.detail else ""
    if event.stop == "truncated" and run.plan.on_truncated == "continue" and _can_go_on(run):
        attempt.unfinished = message.text
    elif event.stop == "truncated":
        attempt.answer = message.text
        run.ending = Ending.failed(
            "truncated", f"The reply was cut short{said}. Raise max_tokens or send less."
        )
    elif event.stop == "refused":
        run.ending = Ending.failed("model_refused", f"The model refused to answer{said}.")
    elif event.stop == "no_answer":
        attempt.non_answers += 1
        attempt.reminder_is_due = not run.job.request  # which is sent only as it was written
        if attempt.non_answers >= _MOST_NON_ANSWERS:
            error = f"The model gave no answer in {attempt.non_answers} replies in a row{said}."
            run.ending = Ending.failed("invalid_output", error)
    elif event.stop == "invalid":
        attempt_failed(run, (f"The model gave no usable reply{said}.",), at_ms)
    else:
        attempt.transcript.append(message)
        attempt.vetted, attempt.non_answers, attempt.unfinished = False, 0, ""
        if event.stop == "answered" or run.job.request:
            attempt.answer = message.text
        elif event.stop == "tool_calls":
            begin_round(run, message.tool_calls)


def _can_go_on(run: TurnState) -> bool:
    """A reply that added no text would add none the next time."""
    return bool(run.current_attempt.said.strip()) and not run.job.request


def _continued(run: TurnState, rest: Message) -> Message:
    """The reply as if it had been written in one call."""
    attempt = run.current_attempt
    whole = continuation.joined(attempt.unfinished, rest.text)
    if whole is None:
        whole = attempt.unfinished + rest.text
        if rest.text and not rest.tool_calls:
            run.warnings.append(continuation.UNSURE_SEAM)
    attempt.said = whole[len(attempt.unfinished) :]
    return Message("assistant", (Text(whole, "external", "model"), *rest.portable().tool_calls))


def model_failed(run: TurnState, event: e.ModelFailed, at_ms: int) -> None:
    assert run.model_call
    route, tier, run.model_call = run.model_call.route, run.model_call.tier, None
    if event.without:
        run.without[route] = frozenset(event.without)
    run.failures.append(event)
    run.billed_failures += event.is_billed and event.kind != "lost"
    if event.usage:
        run.usage += event.usage
        run.used.tokens += event.usage.total_tokens
    if event.kind == "cut" and tier == "standard":
        run.used.work_ms += at_ms - run.latest_ms
    if event.too_long:
        run.overflow = event.error
        run.failures.pop()  # it says nothing about the route's health
    elif event.kind == "bad_request":
        run.ending = Ending.failed("error", event.error)
    elif backoff.wants_fallback(run.failures) and run.route_index + 1 < len(run.plan.routes):
        run.route_index += 1
        run.failures = []
    elif backoff.is_hopeless(run.failures):
        error = f"{route} failed {len(run.failures)} times in a row; the last time: {event.error}"
        run.ending = run.ending or Ending.failed("error", error)
    elif event.kind not in ("lost", "bad_key", "no_credit"):
        run.not_before_ms = at_ms + backoff.delay_ms(run.id, len(run.failures), event.retry_after_ms)


def compacted(run: TurnState, event: e.Compacted) -> None:
    attempt, run.overflow = run.current_attempt, None
    attempt.view = attempt.view.after(event)
    if event.refused_size:
        known = run.refused_sizes.get(run.route_index, event.refused_size)
        run.refused_sizes[run.route_index] = min(known, event.refused_size)
    references = {reference for reference, _ in event.shortened}
    gains_a_tool = not attempt.has_references and bool(event.shortened or event.summarise)
    attempt.has_references |= gains_a_tool
    latest_calls = {call.number for calls in attempt.rounds[-1:] for call in calls}
    if gains_a_tool or event.summarise or event.history_bytes is not None or references - latest_calls:
        attempt.drop_thinking()


def _summarised(run: TurnState, event: e.ModelAnswered) -> None:
    """A summary that fails is not paid for again, since the results can still be read by reference."""
    view = run.current_attempt.view
    if event.stop in ("answered", "truncated") and event.message.text.strip():
        view.summary = beginning(event.message.text, view.budget // 2)
    else:
        view.summary = view.summary or "(None could be written.)"
        run.warnings.append("The model wrote no summary of its earlier steps, and went on without them.")
    view.summarised, view.summarising, view.budget_at_summary = view.summarising, 0, view.budget
