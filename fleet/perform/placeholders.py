"""What a model is told about placeholders, and what becomes of one that cannot be restored."""

from collections.abc import Iterator
from operator import methodcaller

from fleet.core.events import Halted
from fleet.core.jobs import WireRequest
from fleet.core.messages import Text, ToolResult
from fleet.core.plans import PrivacyMode
from fleet.core.state import TurnState
from fleet.core.suggestions import first_few
from fleet.core.values import Json, as_text, map_strings, to_json
from fleet.perform.context import Context
from fleet.privacy.escapes import unescape
from fleet.privacy.mentions import PLACEHOLDER

NOTICE = (
    "Personal data appears as placeholders of the form <KIND_digits>. Use one just as you would the value, in "
    "answers and in tools' arguments: the real value is put in for you. Copy it exactly, with its brackets, and "
    "never make one up. For part of a person's name, write <PERSON_digits.first> or <PERSON_digits.last>. "
    "Placeholders whose first 8 digits agree are one value, written in different ways."
)
_MOST_QUOTED = 3


def system_prompt(run: TurnState) -> str:
    """The notice is no part of the definition, since a job or a tenant can ask for masking too."""
    return f"{run.plan.system}\n\n{NOTICE}".lstrip() if run.privacy == "mask" else run.plan.system


def with_notice(request: WireRequest) -> dict[str, Json]:
    """The body of a provider's own request, with the notice where that provider takes instructions."""
    body = request.body
    if request.wire == "openai-chat":
        messages = body.get("messages")
        notice = {"role": "system", "content": NOTICE}
        if not isinstance(messages, list) or not messages:
            return body
        first = messages[0]
        if isinstance(first, dict) and first.get("role") in ("system", "developer"):
            return body | {
                "messages": [first | {"content": _with_notice_added(first.get("content"))}, *messages[1:]]
            }
        return body | {"messages": [notice, *messages]}
    name = "system" if request.wire == "anthropic" else "instructions"
    return body | {name: _with_notice_added(body.get(name))}


def _with_notice_added(instructions: Json) -> Json:
    if isinstance(instructions, list):
        return [*instructions, {"type": "text", "text": NOTICE}]
    return f"{instructions or ''}\n\n{NOTICE}".lstrip()


async def ruined_in(context: Context, written: str, mode: PrivacyMode | None = None) -> list[str]:
    """What the model meant as placeholders in text or JSON that it wrote, and nothing can restore."""
    run = context.run
    if (mode or run.privacy) != "mask" or not isinstance(run, TurnState):
        return []
    vault = await context.host.vault()
    if not (ruined := vault.ruined(unescape(written))):
        return []
    given = {found.core for text in _never_masked(run) for found in vault.ruined(unescape(text))}
    by_core = {found.core: found.text for found in reversed(ruined) if found.core not in given}
    return list(by_core.values())


async def ruined_in_answer(context: Context) -> list[str]:
    run = context.run
    answer = run.attempt.answer if isinstance(run, TurnState) and run.attempt else None
    return await ruined_in(context, answer) if answer else []


def listed(ruined: list[str]) -> str:
    return first_few(ruined, _MOST_QUOTED)


async def without_ruined(context: Context, quoted: Json, mode: PrivacyMode | None = None) -> Json:
    """For what quotes a model and will be masked for one, when a ruined placeholder would count as input."""
    for ruined in await ruined_in(context, as_text(quoted), mode) if quoted else ():
        quoted = map_strings(quoted, methodcaller("replace", ruined, "(a broken placeholder)"))
    return quoted


async def lost_vault(context: Context[TurnState]) -> Halted | None:
    """A turn can be retried after its session's vault has expired, and what it was shown then means nothing."""
    run = context.run
    if run.privacy != "mask" or not (run.job.session or run.lineage.session):
        return None
    vault = await context.host.vault()
    shown = (found[0] for text in _masked(run) for found in PLACEHOLDER.finditer(text))
    if not await ruined_in(context, " ".join(found for found in shown if found not in vault)):
        return None
    return Halted(
        "error",
        "The session's vault has expired (limits.keep_sessions), so nothing can restore this turn's "
        "placeholders. Submit the turn again.",
    )


def _masked(run: TurnState) -> Iterator[str]:
    for message in run.current_attempt.transcript:
        for part in message.parts:
            if isinstance(part, ToolResult) and not part.is_error:
                yield part.content
            elif isinstance(part, Text) and message.role != "assistant":
                yield part.text


def _never_masked(run: TurnState) -> Iterator[str]:
    """What the model is given that the vault has no record of: the operator's words, and the job as it came."""
    yield from (run.plan.system, run.plan.prompt or "", as_text(run.job.input))
    yield from (f"{spec.description} {to_json(spec.parameters)}" for spec in run.plan.tools)
    for message in run.attempt.transcript if run.attempt else ():
        yield from (
            part.text for part in message.parts if isinstance(part, Text) and part.trust == "operator"
        )
