"""Whether a person's decision fits what was asked. One that does not is refused, and the question stays open."""

from dataclasses import replace

from fleet.core.events import Asked, Decided
from fleet.core.plans import ToolSpec
from fleet.core.state import Edit
from fleet.core.values import Json, described, to_json
from fleet.errors import Refused
from fleet.privacy.secrets import REMOVED
from fleet.toolkit.arguments import check_arguments
from fleet.toolkit.protocol import ToolError

MAX_TEXT = 100_000  # characters of an answer or a message


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise Refused(f"The {what} is {described(text)}. Give some text.")
    if len(text) > MAX_TEXT:
        raise Refused(f"The {what} has {len(text):,} characters, and may have {MAX_TEXT:,}. Shorten it.")
    return text


def checked_decision(decision: Decided, asked: Asked, spec: ToolSpec | None, name: str) -> Decided:
    """The decision as it is recorded. `name` is the question's id, and `spec` is needed for edited arguments."""
    if decision.arguments is not None:
        if asked.reason != "waiting_approval" or decision.result is not None:
            raise Refused(
                f"Only a call that has not run can have its arguments changed, and {name} is not one."
            )
        assert spec
        return replace(decision, arguments=_edited(asked, spec, decision.arguments))
    if asked.reason == "waiting_approval" and decision.result is not None:
        raise Refused(f"{name} has not run yet, so it has no result to record. Approve it or reject it.")
    if asked.reason == "waiting_answer" and decision.approved:
        if decision.result is None:
            raise Refused(f"{name} is a question. Answer it, or reject it to leave it unanswered.")
        return replace(decision, result=(_answer(asked, checked_text(decision.result[0], "answer")),))
    return decision


def _answer(asked: Asked, text: str) -> str:
    """A choice is recorded as the pipeline spells it, since its conditions compare it."""
    choices = asked.arguments.get("choices") if asked.stage else None
    if not choices or text in choices:
        return text
    for choice in choices:
        if choice.casefold() == text.strip().casefold():
            return str(choice)
    raise Refused(f"The answer must be one of: {', '.join(choices)}. The question still waits.")


def _edited(asked: Asked, spec: ToolSpec, arguments: Json) -> dict[str, Json] | None:
    """None if nothing was changed."""
    if not isinstance(arguments, dict):
        raise Refused(f"The arguments are {described(arguments)}. Give one object, with all of the call's.")
    edit = Edit(asked.arguments, arguments)
    if not edit.changes:
        return None
    for name, changed in edit.changes.items():
        if REMOVED in to_json(changed):
            raise Refused(
                f"{name} was changed, and has {REMOVED} in it. Write the real value, or leave {name} as shown."
            )
    # A schema may allow any name, and then a misspelt one would be dropped in silence.
    known = spec.parameters.get("properties", {})
    unknown = sorted(arguments.keys() - known.keys() - asked.arguments.keys())
    if unknown and known and not spec.parameters.get("additionalProperties"):
        raise Refused(f"{spec.name} has no parameter {unknown[0][:80]!r}. It has: {', '.join(known)}.")
    try:
        check_arguments(spec, arguments, unchecked=arguments.keys() - edit.changes.keys())
    except ToolError as error:
        raise Refused(f"{error} The call still waits.") from None
    return arguments
