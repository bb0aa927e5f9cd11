"""Finish: put the run's result together."""

from collections import Counter

from fleet.core.actions import Finish
from fleet.core.events import Finished
from fleet.core.excerpts import excerpt
from fleet.core.jobs import Result
from fleet.core.lineage import ToolNote
from fleet.core.state import SteppedState, TurnState
from fleet.core.usage import Usage
from fleet.core.values import Json, as_text
from fleet.perform.context import Context
from fleet.perform.output import final_output
from fleet.perform.placeholders import listed, ruined_in_answer, without_ruined
from fleet.privacy.detections import PrivacyBlocked
from fleet.privacy.fence import unfenced

_NOTE_CHARACTERS = 2000
_MOST_WARNINGS = 20


async def finished(context: Context, action: Finish) -> Finished:
    run, ending = context.run, action.ending
    context.project.tools.release(run.id)
    output: Json = None
    notes: tuple[ToolNote, ...] = ()
    error, response, own_warnings = ending.error, None, [*run.warnings, *action.warnings]
    try:
        output = action.output[0] if action.output else await final_output(context)
        error = await context.restore(error)
        response = await context.restore(run.response) if isinstance(run, TurnState) else None
        notes = await _tool_notes(context) if run.lineage.reports_tools else ()
        if ruined := await ruined_in_answer(context):
            warning = f"The output has a placeholder that stands for no value: {listed(ruined)}."
            own_warnings.insert(0, warning)
    except PrivacyBlocked:  # the vault cannot be trusted, which is why the run is ending
        if ending.status == "succeeded":
            raise

    children = [ended.result for _, ended in sorted(run.family.ended.items())]
    model = next((child.model for child in reversed(children) if child.model), None)
    artifacts = [artifact for child in children for artifact in child.artifacts]
    usage, tool_errors, nudges = Usage(), 0, Counter[str]()
    if isinstance(run, SteppedState):
        usage, tool_errors = run.usage, run.tool_errors
        artifacts += run.attempt.verdict.artifacts if run.attempt and run.attempt.verdict else ()
    if isinstance(run, TurnState):
        model = (run.answered_by or run.route).model
        nudges.update(run.nudges)
        if run.undelivered:
            own_warnings.append("The run ended before its model was given every message that it was sent.")
    for child in children:
        nudges.update(child.nudges)
    warnings = dict.fromkeys([*own_warnings, *(text for child in children for text in child.warnings)])
    result = Result(
        run.job.id,
        run.id,
        ending.status,
        ending.stop_reason,
        output,
        error and " ".join(error.split()),
        model=model,
        definition=run.submitted.definition[:8] or None,
        nudges=dict(nudges),
        tool_errors=tool_errors + sum(child.tool_errors for child in children),
        usage=sum((child.usage for child in children), usage),
        metadata=run.job.metadata,
        # A tree shares one workspace, so of two reports of a path the later stands.
        artifacts=tuple({artifact.path: artifact for artifact in artifacts}.values()),
        warnings=tuple(warnings)[:_MOST_WARNINGS],
        response=response,
    )
    return Finished(result, notes, reused=run.reused is not None)


async def _tool_notes(context: Context) -> tuple[ToolNote, ...]:
    """Restored before they are cut, since whoever reads them next masks them afresh."""
    run, notes = context.run, []
    for call in run.attempt.calls if isinstance(run, SteppedState) and run.attempt else ():
        if answer := call.answer:
            text = answer.whole or unfenced(answer.content) or as_text(answer.data)
            restored = await context.restore(await without_ruined(context, text[: 4 * _NOTE_CHARACTERS]))
            notes.append(ToolNote(call.request.name, excerpt(restored, _NOTE_CHARACTERS)))
    return tuple(notes)
