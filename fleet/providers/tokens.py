"""How many tokens a request can be billed for, known before it is sent and without a tokenizer.

Tokenizers fall back to one token for each byte, so a text's size bounds its tokens whatever the
model. The rest is allowances for what a provider adds or expands out of sight. No bound passes
MOST_TOKENS, whatever a job asks for, so that the store can add holds together exactly.
"""

import unicodedata
from collections.abc import Iterator, Mapping

from fleet.core.jobs import Wire
from fleet.core.messages import Document, Image, Opaque, Text, ToolCall, ToolResult
from fleet.core.values import Json, to_json
from fleet.providers.bodies import MOST_TOKENS
from fleet.providers.protocol import NOTE, ModelRequest
from fleet.providers.schemas import ANTHROPIC, COMPATIBLE, enforced
from fleet.providers.tool_schemas import adapted

BYTES_PER_TOKEN = 4

_PER_REQUEST = 256  # a chat template, or the prompt that supports thinking
_PER_PART = 16  # role markers and separators
_PER_TOOL_USE = 64  # the markup around a tool's definition, call or result
_TOOL_PROMPT = 1024
_SCHEMA_PROMPT = 512
_CLAUDE_IMAGE = 8_000  # larger images are scaled down
_OTHER_IMAGE = 50_000  # small OpenAI models bill many tokens for an image, at a low rate
_TILED_IMAGE = 4_000  # some models scale even a small image up to a fixed number of tiles
_PIXELS_PER_TOKEN = 300  # patches of 28 or 32 pixels a side, which some models bill 2.5 times
_PAGE_PIXELS = 2_400_000  # a PDF's page, as a provider draws it
_LIKELY_IMAGE = 1_500
_LIKELY_DOCUMENT = 10_000
_LARGEST_CONTEXT = 1_050_000
_LARGEST_OUTPUT = 128_000

_CAP_FIELDS: dict[Wire, tuple[str, ...]] = {
    "anthropic": ("max_tokens",),
    "openai-responses": ("max_output_tokens",),
    "openai-chat": ("max_tokens", "max_completion_tokens"),
}
_IMAGES = ("image", "image_url", "input_image")
_DOCUMENTS = ("document", "file", "input_file", "input_audio", "item_reference", "container_upload")
_REASONING = ("thinking", "redacted_thinking", "reasoning")
_STORED_INPUT = ("previous_response_id", "conversation", "prompt")
_SERVER_WORK = ("web_search_options", "mcp_servers")


def input_bounds(request: ModelRequest) -> tuple[int, int]:
    """The most input tokens that the request can be billed for, and the likely number."""
    most, likely = _verbatim_bounds(request, request.verbatim.body) if request.verbatim else _bounds(request)
    return min(most, MOST_TOKENS), min(likely, MOST_TOKENS)


def _bounds(request: ModelRequest) -> tuple[int, int]:
    size, most, likely = _size(request.system), _PER_REQUEST, 0
    for tool in request.tools:
        size += len(tool.name) + _size(tool.description) + _size(to_json(adapted(tool.parameters).schema))
    if request.tools:
        most += _TOOL_PROMPT + _PER_TOOL_USE * len(request.tools)
    if request.extra_body:  # a server may put any of it in the prompt
        size += _size(to_json(request.extra_body))
    if request.output_schema:
        forms = (request.output_schema, enforced(request, ANTHROPIC), enforced(request, COMPATIBLE))
        size += max(_size(to_json(form)) for form in forms)
        most += _SCHEMA_PROMPT
    for message in request.messages:
        most += _PER_PART * (1 + len(message.parts))
        likely += 4
        blocks = []
        for part in message.parts:
            if isinstance(part, Text):
                size += _size(part.text)
            elif isinstance(part, ToolResult):
                size += len(part.call_id) + _size(part.content)
                most += _PER_TOOL_USE + len(part.tool)
            elif isinstance(part, ToolCall):
                size += len(part.id) + _size(part.name) + _size(part.arguments)
                most += 2 * _PER_TOOL_USE  # its result is supplied if the transcript has none
            elif isinstance(part, Image):
                most += _image_bound(request, part.pixels)
                likely += _LIKELY_IMAGE
            elif isinstance(part, Document):
                size += _size(part.name) + part.text_bytes
                most += part.pages * _image_bound(request, _PAGE_PIXELS)
                likely += part.pages * _LIKELY_IMAGE
            else:
                blocks.append(part)
        if blocks and message.origin == str(request.route):
            reasoning = _reasoning_tokens(blocks)
            most += sum(_size(to_json(part.block)) for part in blocks)
            most += request.max_tokens if reasoning is None else reasoning
            likely += reasoning or 0
    return most + size, likely + size // BYTES_PER_TOKEN + 1


def output_cap(request: ModelRequest) -> int:
    """The most output tokens that the request can be billed for, reasoning included."""
    if not request.verbatim:
        return min(request.max_tokens, MOST_TOKENS)
    body = request.verbatim.body
    cap = own_cap(request.verbatim.wire, body) or (
        request.max_tokens if request.max_tokens > 0 else _LARGEST_OUTPUT
    )
    return min(cap * max(_count(body.get("n")), 1), MOST_TOKENS)


def own_cap(wire: Wire, body: Mapping[str, Json]) -> int:
    """The output cap that a verbatim body sets, or 0."""
    return max(_count(body.get(name)) for name in _CAP_FIELDS[wire])


def unbounded(request: ModelRequest) -> str | None:
    """What, if anything, lets the provider bill past these bounds: a tool that it runs by itself."""
    body = request.verbatim.body if request.verbatim else {}
    tools = body.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and tool.get("type") not in (None, "function", "custom"):
            return str(tool["type"])
    return next((name for name in _SERVER_WORK if body.get(name) is not None), None)


def _size(text: str) -> int:
    if text.isascii():
        return len(text)
    # Some tokenizers normalise first, which turns one ligature into as many as 18 letters.
    forms = (text, unicodedata.normalize("NFKC", text))
    return max(len(form.encode(errors="surrogatepass")) for form in forms)


def _count(number: Json) -> int:
    """A count as a lenient server would read it."""
    try:
        return max(int(number), 0)
    except (TypeError, ValueError, OverflowError):
        return 0


def _image_bound(request: ModelRequest, pixels: int | None = None) -> int:
    most = _CLAUDE_IMAGE if "claude" in request.route.model else _OTHER_IMAGE
    if pixels is None or "4o-mini" in request.route.model:  # which bills 33 times as many for each tile
        return most
    return min(most, max(_TILED_IMAGE, pixels // _PIXELS_PER_TOKEN))


def _reasoning_tokens(blocks: list[Opaque]) -> int | None:
    """Replayed reasoning is billed at its full length, which its summary and signature do not show."""
    return next((part.block.get("tokens") for part in blocks if part.block.get("type") == NOTE), None)


def _verbatim_bounds(request: ModelRequest, body: Mapping[str, Json]) -> tuple[int, int]:
    size, likely = 0, 0
    most = _PER_REQUEST + _SCHEMA_PROMPT + (_TOOL_PROMPT if body.get("tools") else 0)
    hidden = any(body.get(name) for name in _STORED_INPUT) or unbounded(request) is not None
    for node in _nodes(body):
        if not isinstance(node, dict):
            size += _size(node) if isinstance(node, str) else len(str(node))
            most += 4
        elif node.get("type") in _IMAGES:
            most += _image_bound(request)
            likely += _LIKELY_IMAGE
        elif node.get("type") in _DOCUMENTS:
            hidden = True
            likely += _LIKELY_DOCUMENT
        else:
            most += _PER_PART + (_LARGEST_OUTPUT if node.get("type") in _REASONING else 0)
    # What a file or a stored conversation holds cannot be seen from here, but it must fit the context.
    return most + size + (_LARGEST_CONTEXT if hidden else 0), likely + size // BYTES_PER_TOKEN + 1


def _nodes(body: Mapping[str, Json]) -> Iterator[Json]:
    """Every object, key and scalar, except the insides of attachments, whose bytes are not tokens."""
    pending: list[Json] = [dict(body)]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
            continue
        yield node
        if isinstance(node, dict) and node.get("type") not in _IMAGES + _DOCUMENTS:
            pending += [*node, *node.values()]
