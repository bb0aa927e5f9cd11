"""Signs, in a reply's token counts, that a server cut the request or the answer short and did not say so.

Neither sign is proof, so each gives a warning and the reply is used.
"""

from fleet.core.events import ModelAnswered, Warned
from fleet.core.json_text import parse_json_or
from fleet.core.messages import Opaque, Text, ToolResult
from fleet.core.state import TurnState
from fleet.core.values import to_json
from fleet.providers.protocol import ModelRequest
from fleet.providers.tokens import BYTES_PER_TOKEN, output_cap

_SMALLEST_WINDOW = 1000  # tokens: a lower count is a server's miscount, not what it kept
_MARGIN = 0.75

_CUT_ANSWER = (
    "The answer used all of max_tokens, so it may be cut short, though the server says that it is whole. "
    "Raise max_tokens."
)
_CUT_REQUEST = (
    "The server counted far fewer tokens than it was sent, so the model may have read only part of the request. "
    "Raise the server's context length (OLLAMA_CONTEXT_LENGTH on Ollama), or set the model's context_window."
)


def silent_cuts(
    run: TurnState, request: ModelRequest, reply: ModelAnswered, likely_tokens: int
) -> list[Warned]:
    if reply.stop not in ("answered", "tool_calls"):
        return []
    counted, signs = reply.usage.input_tokens, []
    is_low = _SMALLEST_WINDOW <= counted < _MARGIN * likely_tokens  # first, since counting words is slow
    if is_low and counted < _MARGIN * _fewest_tokens(request):
        signs.append(_CUT_REQUEST)
    if reply.stop == "answered" and not reply.estimated and _fills(reply, output_cap(request)):
        signs.append(_CUT_ANSWER)
    return [Warned(text) for text in signs if text not in run.warnings]


def _fills(reply: ModelAnswered, cap: int) -> bool:
    """A count that is more than what was written could have, at a byte a token, says nothing of its end."""
    usage, message = reply.usage, reply.message
    if usage.output_tokens != cap or isinstance(parse_json_or(message.text, None), dict | list):
        return False
    blocks = (part.block for part in message.parts if isinstance(part, Opaque))
    thought = sum(len(to_json(block)) for block in blocks)
    return len(message.text.encode()) + max(thought, usage.reasoning_tokens) >= cap


def _fewest_tokens(request: ModelRequest) -> int:
    """A word is at least a token, whereas a run of spaces or dashes may be far fewer than its size suggests."""
    parts = [part for message in request.messages for part in message.parts]
    texts = [
        request.system,
        *(part.text for part in parts if isinstance(part, Text)),
        *(part.content for part in parts if isinstance(part, ToolResult)),
    ]
    return sum(min(len(text.split()), len(text) // BYTES_PER_TOKEN) for text in texts)
