"""A large result is stored once. The model gets its beginning, and a reference for reading the rest."""

from fleet.core.tools import READ_RESULT
from fleet.core.values import Json
from fleet.perform.context import Context
from fleet.privacy.fence import fence
from fleet.toolkit.protocol import ToolContext, ToolError

MAX_RESULT_CHARACTERS = 8 * 1024 * 1024


def shown_to_model(text: str, source: str, reference: int, max_bytes: int) -> tuple[str, str | None]:
    """The content for the transcript, and the whole text if that is only a preview."""
    if len(text) * 4 <= max_bytes or len(text.encode()) <= max_bytes:
        return fence(text, source), None
    whole, preview = text[:MAX_RESULT_CHARACTERS], _within(text, max_bytes // 4)
    dropped = f" Only the first {len(whole):,} were kept." if len(whole) < len(text) else ""
    notice = (
        f"Those are the first {len(preview):,} of {len(text):,} characters.{dropped} To read on, "
        f"call {READ_RESULT.name} with reference {reference} and offset {len(preview)}."
    )
    return f"{fence(preview, source)}\n{notice}", whole


def _within(text: str, max_bytes: int) -> str:
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")


class ResultReader:
    """What it reads was masked when it was stored, and must not be masked again."""

    spec = READ_RESULT

    def __init__(self, context: Context) -> None:
        self._calls = context.run.calls
        self._max_bytes = context.project.policy.max_result_bytes

    async def call(self, arguments: dict[str, Json], context: ToolContext) -> str:
        reference, offset = int(arguments["reference"]), int(arguments["offset"])
        answer = self._calls[reference].answer if reference < len(self._calls) else None
        if answer is None or answer.whole is None:
            raise ToolError(f"There is no large result with the reference {reference}.")
        if offset >= len(answer.whole):
            raise ToolError(f"That result has only {len(answer.whole)} characters.")
        length = min(int(arguments.get("length") or self._max_bytes), self._max_bytes)
        return _within(answer.whole[offset : offset + length], self._max_bytes)
