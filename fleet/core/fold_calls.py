"""Part of the fold: what the events about tool calls do to a run."""

from collections.abc import Sequence

from fleet.core import events as e
from fleet.core.messages import Message, Text, ToolCall, ToolResult
from fleet.core.plans import spec_named
from fleet.core.state import CallState, Edit, Ending, SteppedState, TurnState
from fleet.core.tools import PLAN, offered_tools
from fleet.core.usage import Usage

_ONE_TOOL_CALL = Usage(tool_calls=1)


def begin_round(run: SteppedState, requests: Sequence[ToolCall]) -> None:
    tools = offered_tools(run)
    calls = [
        CallState(number, request, spec_named(request.name, tools), run.length)
        for number, request in enumerate(requests, len(run.calls))
    ]
    run.calls.extend(calls)
    run.current_attempt.rounds.append(calls)


def touched_call(run: SteppedState, number: int) -> CallState:
    """The call, with the event that is being applied noted as the latest about it."""
    call = run.calls[number]
    call.latest = run.length
    return call


def stopped_call(run: SteppedState, number: int, at_ms: int) -> CallState:
    """Calls that ran side by side count their time once, since each adds only what is new."""
    call = touched_call(run, number)
    if call.started_ms is not None:
        run.used.work_ms += at_ms - run.latest_ms
    call.started_ms = None
    return call


def tool_answered(run: SteppedState, call: CallState, event: e.ToolAnswered) -> None:
    attempt = run.current_attempt
    call.answer, call.question = event, None
    if plan := event.checklist:
        if attempt.checklist and plan.done > attempt.checklist.done:
            attempt.nudges.pop(PLAN.name, None)  # the rule allows its nudges anew for each step
        attempt.checklist = plan
    run.used.tool_calls += 1
    run.tool_errors += event.is_error
    if event.ran:
        run.usage += _ONE_TOOL_CALL
    if call.delegated and not call.delegated.wait:
        attempt.background.append(call)
    elif call.fan_out in run.family.fan_outs and (isinstance(run, TurnState) or not event.is_error):
        run.family.fan_outs[call.fan_out].consumed = True
    if event.whole is not None and not attempt.has_references:
        attempt.has_references = True  # so the model gains a tool
        attempt.drop_thinking()
    if not attempt.open_round:
        attempt.transcript.extend(_result_message(call) for call in attempt.rounds[-1])


def _result_message(call: CallState) -> Message:
    assert call.answer
    result = ToolResult(call.request.id, call.request.name, call.answer.content, call.answer.is_error)
    return Message("tool", (result,))


def decided(run: SteppedState, event: e.Decided) -> None:
    question = run.question
    if not question or question.position != event.question:
        return  # it came after the question had timed out, or the run had been cancelled
    assert question.asked.call is not None
    call = touched_call(run, question.asked.call)
    call.question = None
    if event.approved and event.note:
        call.notes += (event.note,)
    if event.arguments is not None:  # the hooks have not seen these, so the call is not cleared
        call.edit = Edit(question.asked.arguments, event.arguments)
    elif event.approved and event.result is None:
        call.cleared, call.may_repeat, call.unknown = True, call.unknown is not None, None
    elif event.approved or question.asked.reason != "unknown_outcome":
        call.decision = event
    else:
        error = f"The outcome of {call.request.name} is unknown, and {event.by} chose not to run it again."
        run.ending = Ending.failed("error", error)


def reported(run: TurnState, event: e.Reported) -> None:
    attempt, call = run.current_attempt, touched_call(run, event.call)
    attempt.background.remove(call)
    run.family.fan_outs[call.fan_out].consumed = True
    attempt.transcript.append(Message("user", (Text(event.content, "external", call.request.name),)))
    attempt.answer = None
