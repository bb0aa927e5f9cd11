"""CallTools: put each call through the gate, and once its intent is committed, run it with a deadline."""

import asyncio
import json
from collections.abc import Sequence
from functools import partial
from threading import get_ident

from fleet.core import children
from fleet.core.actions import Answer
from fleet.core.events import (
    Allowed,
    Asked,
    Checklist,
    Event,
    Halted,
    Paused,
    ToolAnswered,
    ToolCalled,
    ToolDeferred,
    ToolDelegated,
    ToolInterrupted,
)
from fleet.core.excerpts import excerpt
from fleet.core.limits import tightest
from fleet.core.plans import ToolSpec
from fleet.core.shared_state import MEMO_LIFETIME_MS, Memo
from fleet.core.state import CallState, SteppedState, TurnState
from fleet.core.tools import matches
from fleet.core.values import Json
from fleet.perform.answers import answered, answered_by_person
from fleet.perform.commands import run_operators_command, seconds_for
from fleet.perform.context import Context
from fleet.perform.gate import Admitted, RuinedPlaceholder, admit, arguments_of
from fleet.perform.hooks import HOOK_SECONDS, Pause, ask, describe
from fleet.perform.own_tools import planned
from fleet.perform.records import CallsRecords
from fleet.perform.skills import skills_folder
from fleet.perform.step import Lacking, Step
from fleet.toolkit.protocol import (
    Delegation,
    OutcomeUnknown,
    RetryLater,
    ToolContext,
    ToolError,
    WorkspaceMissing,
)
from fleet.toolkit.records import Records
from fleet.toolkit.trace_context import within_span

_GRACE_SECONDS = 0.5  # lets a tool that keeps its own deadline say what it knows about the outcome


async def call_tools(context: Context[SteppedState], calls: Sequence[CallState]) -> Step:
    facts: list[Event] = []
    admitted: list[Admitted] = []
    for call in calls:
        try:
            verdict = await admit(context, call)
        except RuinedPlaceholder as refusal:
            facts.append(ToolAnswered(call.number, str(refusal), is_error=True, ran=False))
            continue
        except ToolError as refusal:
            facts += await answered(context, call, str(refusal), is_error=True, ran=False)
            continue
        except Lacking:
            if facts:  # the verdicts so far are recorded before the run is handed on
                return Step(facts)
            raise
        if isinstance(verdict, Asked):
            facts.append(verdict)
            continue
        admitted.append(verdict)
        if verdict.asked_hooks:
            facts.append(Allowed("before_tool", call.number))
    if not admitted or any(isinstance(fact, Halted) for fact in facts):
        return Step(facts)

    async def run_all() -> Sequence[Event]:
        if len(admitted) == 1:
            return await _run(context, admitted[0])
        outcomes = await asyncio.gather(*(_run(context, one) for one in admitted))
        return [event for outcome in outcomes for event in outcome]

    first = admitted[0]  # a call that needs a permit runs alone
    step = Step(
        facts, [ToolCalled(one.call.number) for one in admitted], run_all, _most_seconds(context, admitted)
    )
    if name := _memo_name(context, first.spec, first.arguments):
        step.need = f"once:{name}"
        step.memo = name, Memo(_call_id(context, first.call), context.host.now_ms())
    elif first.spec.rpm or first.spec.max_concurrency:
        step.need = f"tool:{first.spec.name}"
    return step


async def answer(context: Context, action: Answer) -> Step:
    call = action.call
    if action.by_person and isinstance(context.run, TurnState):
        return Step(await answered_by_person(context, action))
    if call.spec and call.spec.dedupe is not None and call.decision and not action.is_error:
        name = _memo_name(context, call.spec, await arguments_of(context, call))
        _remember(context, name, call, (action.result,))
    return Step(await answered(context, call, action.result, is_error=action.is_error, ran=action.ran))


def _seconds(context: Context[SteppedState], spec: ToolSpec) -> float | None:
    """Only a call that is safe to repeat is cut short by max_duration; any other would end in doubt."""
    return tightest(spec.timeout_seconds, context.run.seconds_left if spec.safe_to_repeat else None)


def _most_seconds(context: Context[SteppedState], admitted: Sequence[Admitted]) -> float | None:
    limits = [_seconds(context, one.spec) for one in admitted]
    hooks = seconds_for(context.run.plan.hooks.post_tool)
    hooks += HOOK_SECONDS * len(context.project.extensions.hooks.get("after_tool", ()))
    return None if None in limits else max(filter(None, limits), default=0) + hooks


def _call_id(context: Context, call: CallState) -> str:
    return f"{context.run.id}:{call.number}"


def _memo_name(context: Context, spec: ToolSpec, arguments: dict[str, Json]) -> str | None:
    if spec.dedupe is None:
        return None
    chosen = {name: arguments.get(name) for name in spec.dedupe} or arguments
    canonical = json.dumps(chosen, sort_keys=True).encode()
    return f"{spec.name}:{context.host.digest(canonical)}"


def _remember(context: Context, name: str | None, call: CallState, result: tuple[Json] | None) -> None:
    if name:
        context.host.remember(name, result and Memo(_call_id(context, call), context.host.now_ms(), result))


async def _recalled(context: Context, one: Admitted, name: str) -> list[Event] | None:
    """The outcome of an earlier call with the same arguments. The permit ensures that none is running now."""
    memo = await context.host.recall(name)
    if memo is None or context.host.now_ms() - memo.at_ms > MEMO_LIFETIME_MS:
        return None
    if memo.result:
        return await answered(context, one.call, memo.result[0], ran=False)
    if memo.call == _call_id(context, one.call) or one.spec.safe_to_repeat or one.call.may_repeat:
        return None
    error = f"Call {memo.call} had the same arguments, and its outcome is unknown."
    return [ToolInterrupted(one.call.number, error)]


async def _run(context: Context[SteppedState], one: Admitted) -> list[Event]:
    call, spec, secrets = one.call, one.spec, context.project.secrets
    memo_name = _memo_name(context, spec, one.arguments)
    if memo_name and (recalled := await _recalled(context, one, memo_name)):
        return recalled

    context.observe("tool_start", tool=spec.name, arguments=one.arguments)
    seconds, is_error = _seconds(context, spec), False
    records = CallsRecords(context, _call_id(context, call))
    deadline = asyncio.timeout(None if seconds is None else seconds + _GRACE_SECONDS)
    try:
        async with deadline:
            tool_context = _tool_context(context, one, seconds, Records(records))
            with within_span(tool_context.traceparent):
                result = await one.tool.call(one.arguments, tool_context)
    except RetryLater as later:
        _remember(context, memo_name, call, None)
        after = None if later.seconds is None else max(1, round(later.seconds * 1000))
        return [ToolDeferred(call.number, secrets.text(str(later)), after)]
    except OutcomeUnknown as unknown:
        return [ToolInterrupted(call.number, secrets.text(str(unknown)), stopped=unknown.stopped)]
    except WorkspaceMissing as missing:
        _remember(context, memo_name, call, None)
        return [ToolDeferred(call.number, str(missing)), Halted("error", str(missing))]
    except Exception as error:
        if deadline.expired():
            return [ToolInterrupted(call.number, f"{spec.name} did not finish in {seconds:g} s.")]
        result, is_error = str(error) if isinstance(error, ToolError) else describe(error), True

    if isinstance(result, Delegation):
        return await _delegated(context, call, result)
    if isinstance(result, Checklist) and isinstance(context.run, TurnState):
        return planned(context.run, call, result)
    result = await records.redacted_if_needed(result)
    _remember(context, memo_name, call, None if is_error else (result,))
    context.observe("tool_end", tool=spec.name, arguments=one.arguments, result=result, is_error=is_error)
    notes, pauses = await _after_hooks(context, one, result, is_error)
    return [*await answered(context, call, result, is_error=is_error, notes=notes), *pauses]


def _tool_context(context: Context, one: Admitted, seconds: float | None, records: Records) -> ToolContext:
    run, loop, loops_thread = context.run, asyncio.get_running_loop(), get_ident()

    def show_progress(text: str) -> None:
        context.host.show("progress", text)
        context.observe("progress", tool=one.spec.name, text=text)

    def progress(text: str) -> None:
        text = context.project.secrets.text(str(text))
        if get_ident() == loops_thread:  # at once, or it would be told after the call's end
            show_progress(text)
        else:
            loop.call_soon_threadsafe(show_progress, text)

    return ToolContext(
        tenant=run.job.tenant,
        run_id=run.id,
        idempotency_key=_call_id(context, one.call),
        input=run.job.input,
        scopes=run.scopes,
        secrets=one.secrets,
        classification=run.job.classification,
        traceparent=context.host.traceparent(one.call.latest),
        timeout_seconds=seconds,
        progress=progress,
        records=records,
        web=context.project.web,
        open_workspace=context.workspace,
        open_skills=partial(skills_folder, context),
    )


async def _delegated(context: Context, call: CallState, spawn: Delegation) -> list[Event]:
    run = context.run
    already = sum(len(other.delegated.inputs) for other in run.calls if other.delegated)
    subagents = run.plan.subagents if isinstance(run, TurnState) else ()
    names, what = (subagents, "subagent") if spawn.kind == "agent" else (run.plan.pipelines, "pipeline")
    if spawn.pipeline in names:
        refusal = children.refusal(run, len(spawn.inputs), already, f"{what}s")
    else:
        asked, allowed = excerpt(spawn.pipeline, 100), ", ".join(names) or "none"
        refusal = f"There is no {what} {asked!r} that you may run. You may run: {allowed}."
    if refusal or not spawn.inputs:
        return await answered(context, call, refusal or [], is_error=refusal is not None)
    return [ToolDelegated(call.number, spawn.pipeline, spawn.inputs, spawn.wait, spawn.as_list, spawn.kind)]


async def _after_hooks(
    context: Context, one: Admitted, result: Json, is_error: bool
) -> tuple[list[str], list[Paused]]:
    """What hooks add to the result. The call has run, so one that breaks cannot undo it, and only says so."""
    notes, pauses = [], []
    for command in context.run.plan.hooks.post_tool:
        if matches(one.spec.name, [command.name or "*"]):
            ran = await run_operators_command(context, command, {"tool": one.arguments})
            if ran.complaint is not None and command.on_failure != "warn":
                notes.append(f"A hook objected: {ran.complaint}")
    for hook in context.project.extensions.hooks.get("after_tool", ()):
        details = {"tool": one.spec.name, "arguments": one.arguments, "result": result, "is_error": is_error}
        try:
            verdict = await ask(hook, context.hook_event("after_tool", **details))
        except RuntimeError as error:
            verdict = f"Hook {error}"
        if isinstance(verdict, Pause):
            pauses.append(Paused(verdict.note))
        elif verdict is not None:
            notes.append(str(verdict))
    return notes, pauses
