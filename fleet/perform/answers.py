"""Answer, ReportChildren and Deliver: a result on its way into the transcript is filtered, masked, scanned and fenced.

What a person says is filtered and masked, but not fenced: like the job's input, it may instruct the model.
"""

from collections.abc import Sequence

from fleet.core.actions import Answer
from fleet.core.events import Delivered, Event, Halted, Reported, ToolAnswered, Warned
from fleet.core.state import CallState, TurnState
from fleet.core.tools import READ_RESULT, READ_SKILL
from fleet.core.values import Json, as_text, map_strings, to_json, well_formed
from fleet.perform.context import Context
from fleet.perform.references import fenced, kept_part, shown_to_model
from fleet.privacy.detections import PrivacyBlocked
from fleet.privacy.fence import fence
from fleet.toolkit.arguments import parse_arguments


async def answered(
    context: Context,
    call: CallState,
    result: Json,
    *,
    is_error: bool = False,
    ran: bool = True,
    notes: Sequence[str] = (),
) -> list[Event]:
    """`notes` are what hooks add to the result."""
    name = call.request.name
    if not isinstance(context.run, TurnState):
        result = _filtered(context, result)
        content, data = (as_text(result), None) if is_error else ("", result)
        return [ToolAnswered(call.number, content, is_error, ran, data=data), *map(Warned, notes)]
    result, cut_from = kept_part(result)
    result = _filtered(context, result)
    source = None if _is_skill(context, call) and not is_error else name
    if call.spec is READ_RESULT and not is_error:
        return [ToolAnswered(call.number, fenced(result, source))]
    try:
        warnings = await context.screen_for_injection(result, f"tool {name}") if ran and source else []
        notes = [*_about_approval(context, call), *notes]
        masked, *added = await context.mask([result, *_filtered(context, notes)])
    except PrivacyBlocked as blocked:
        withheld = ToolAnswered(call.number, "The result was withheld.", True, ran)
        return [withheld, Halted("policy_blocked", str(blocked))]
    content, whole = shown_to_model(
        as_text(masked), source, call.number, context.project.policy.max_result_bytes, cut_from
    )
    event = ToolAnswered(call.number, "\n".join([content, *added]), is_error, ran, whole)
    return [event, *warnings, *context.take_warnings()]


def _about_approval(context: Context, call: CallState) -> list[str]:
    told = [f"The person who approved this call says: {note}" for note in call.notes]
    if call.edit and call.spec:
        changes = to_json(context.project.secrets.json(call.edit.changes, call.spec.sensitive))
        told.insert(0, f"A person changed these of the call's arguments: {changes}")
    return told


async def answered_by_person(context: Context, answer: Answer) -> list[Event]:
    content, consequences = await _said_by_person(context, answer.result)
    return [ToolAnswered(answer.call.number, content, answer.is_error, answer.ran), *consequences]


async def delivered(context: Context, text: str) -> list[Event]:
    content, consequences = await _said_by_person(context, text)
    return [Delivered(content), *consequences]


async def _said_by_person(context: Context, text: str) -> tuple[str, Sequence[Event]]:
    try:
        return await context.mask(_filtered(context, text)), context.take_warnings()
    except PrivacyBlocked as blocked:
        return "What the person said was withheld.", [Halted("policy_blocked", str(blocked))]


async def reported(context: Context, call: CallState, result: Json) -> list[Event]:
    name = call.request.name
    warnings = await context.screen_for_injection(result, f"tool {name}")
    content = fence(as_text(await context.mask(_filtered(context, result))), name)
    event = Reported(call.number, f"What you started with call {call.request.id} has ended:\n{content}")
    return [event, *warnings, *context.take_warnings()]


def _is_skill(context: Context, call: CallState) -> bool:
    """A skill is the operator's own instructions, which a fence would tell the model not to follow."""
    if call.spec is READ_RESULT and call.started_ms is not None:
        reference = int(parse_arguments(READ_RESULT, call.request.arguments)["reference"])
        return 0 <= reference < call.number and context.run.calls[reference].spec is READ_SKILL
    return call.spec is READ_SKILL


def _filtered(context: Context, result: Json) -> Json:
    return map_strings(result, lambda text: context.project.secrets.text(well_formed(text)))
