"""A large result is stored once. The model gets its beginning, and a reference for reading the rest."""

import re
from dataclasses import replace

from fleet.core.excerpts import excerpt, first_bytes
from fleet.core.messages import Message, ToolResult
from fleet.core.state import SteppedState
from fleet.core.tools import READ_RESULT
from fleet.core.values import Json, as_text
from fleet.perform.context import Context
from fleet.perform.view import passages
from fleet.privacy.fence import fence
from fleet.toolkit.protocol import ToolContext, ToolError

MAX_RESULT_CHARACTERS = 8 * 1024 * 1024

_HOW_TO_READ_ON = re.compile(rf" To read on, call {READ_RESULT.name} with reference \d+ and offset \d+\.")


def kept_part(result: Json) -> tuple[Json, int | None]:
    """The result, or the start of one that is too long and its length. Nothing then copies or scans the rest."""
    text = as_text(result)
    if len(text) <= MAX_RESULT_CHARACTERS:
        return result, None
    return excerpt(text, MAX_RESULT_CHARACTERS), len(text)


def fenced(text: str, source: str | None) -> str:
    """Only the operator's own text has no source."""
    return text if source is None else fence(text, source)


def shown_to_model(
    text: str, source: str | None, reference: int, max_bytes: int, cut_from: int | None = None
) -> tuple[str, str | None]:
    """The content for the transcript, and the whole text if that is only a preview."""
    if not cut_from and len(text) <= max_bytes and len(text.encode()) <= max_bytes:
        return fenced(text, source), None
    whole, preview = text[:MAX_RESULT_CHARACTERS], first_bytes(text, max_bytes // 4)
    length = cut_from or len(text)
    dropped = f" Only the first {len(whole):,} were kept." if cut_from or len(whole) < length else ""
    notice = (
        f"Those are the first {len(preview):,} of {length:,} characters.{dropped} To read on, "
        f"call {READ_RESULT.name} with reference {reference} and offset {len(preview)}."
    )
    return f"{fenced(preview, source)}\n{notice}", whole


def without_references(message: Message) -> Message:
    """For an earlier turn of a session. Each turn numbers its own calls, so its references would lead to others."""
    parts = (
        replace(part, content=_HOW_TO_READ_ON.sub(" The rest is no longer kept.", part.content))
        if isinstance(part, ToolResult)
        else part
        for part in message.parts
    )
    return replace(message, parts=tuple(parts))


class ResultReader:
    """What it reads was masked when it was stored, and must not be masked again."""

    spec = READ_RESULT

    def __init__(self, context: Context[SteppedState]) -> None:
        self._attempt, most = context.run.current_attempt, context.project.policy.max_result_bytes
        self._max_bytes = min(most, self._attempt.view.budget // 2 or most)

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> str:
        reference, offset = int(arguments["reference"]), int(arguments["offset"])
        passage = next((each for each in passages(self._attempt) if each.reference == reference), None)
        if passage is None or not (passage.whole or self._attempt.view.budget):
            raise ToolError(f"There is no large result with the reference {reference}.")
        text = passage.text
        if offset >= len(text):
            raise ToolError(f"That result has only {len(text)} characters.")
        length = min(int(arguments.get("length") or self._max_bytes), self._max_bytes)
        return first_bytes(text[offset : offset + length], self._max_bytes)
