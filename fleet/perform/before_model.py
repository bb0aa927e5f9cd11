"""Asks the `before_model` hooks, once for each model call. What they say is journalled, and never asked again."""

from collections.abc import Sequence

from fleet.core.events import Allowed, ContextAdded, Event, Paused, Warned
from fleet.core.messages import Text
from fleet.core.state import TurnState
from fleet.core.values import well_formed
from fleet.perform.context import Context
from fleet.perform.hooks import Pause, ask
from fleet.perform.records import CallsRecords
from fleet.perform.view import shown
from fleet.toolkit.extensions import name_of
from fleet.toolkit.records import Records


async def ask_before_model(context: Context[TurnState]) -> Sequence[Event]:
    """Nothing, if there are no hooks or they have had their say."""
    run, hooks = context.run, context.project.extensions.hooks.get("before_model")
    if not hooks or run.cleared or run.failures:
        return ()
    events: list[Event] = []
    for number, hook in enumerate(hooks):
        await context.host.save()
        records = CallsRecords(context, f"{run.id}:hook:{run.length}:{number}")
        event = context.hook_event("before_model", input=run.job.input, records=Records(records))
        verdict = await ask(hook, event)
        if isinstance(verdict, Pause):
            return [*events, Paused(verdict.note)]
        if isinstance(verdict, str) and verdict.strip():
            text = await records.redacted_if_needed(well_formed(verdict))
            events += await _added(context, name_of(hook), text)
    return [*events, Allowed("before_model")]


async def _added(context: Context[TurnState], hook: str, text: str) -> list[Event]:
    run, most = context.run, context.project.policy.max_result_bytes
    if run.job.request:
        return [Warned(f"The text of hook {hook} was left out: a provider's own request is sent as written.")]
    if (size := len(text.encode())) > most:
        raise RuntimeError(
            f"{hook} returned {size:,} bytes for the model, and limits.max_result_bytes is {most:,}. Return less."
        )
    warnings = await context.screen_for_injection(text, f"hook {hook}")
    masked = await context.mask(context.project.secrets.text(text))
    if masked == _last_added(run, hook):
        return []
    return [ContextAdded(hook, masked), *warnings, *context.take_warnings()]


def _last_added(run: TurnState, hook: str) -> str | None:
    """As the model is shown it, so that one which compaction has taken away is added again."""
    attempt = run.current_attempt
    parts = (part for message in reversed(shown(attempt, attempt.view)) for part in message.parts)
    return next(
        (part.text for part in parts if isinstance(part, Text) and part.source == f"hook:{hook}"), None
    )
