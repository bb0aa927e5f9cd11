"""Anthropic's Messages API.

Thinking blocks go back exactly as they came. Sampling parameters are never sent,
because the API version that the SDK speaks refuses them.
"""

import re
from base64 import b64encode
from collections import defaultdict
from urllib.parse import unquote_to_bytes

from fleet.core.messages import Document, Image, Opaque, Part, Text, ToolCall, ToolResult
from fleet.core.usage import Usage
from fleet.core.values import Json, well_formed, without_keys
from fleet.providers.bodies import Body, arguments_object, count, decode, other_fields, tool_call
from fleet.providers.inline_thinking import without_thinking
from fleet.providers.protocol import ModelRequest, OnDelta
from fleet.providers.request_fields import merged
from fleet.providers.schemas import ANTHROPIC, SCHEMA_REFUSED, enforced
from fleet.providers.transcript import AssistantTurn, Transcript, UserTurn, is_worth_caching, tool_definition
from fleet.providers.wire import ErrorInReply, Gatherer, Reading, stop_of

_CACHE = {"type": "ephemeral"}
_SAMPLING = ("temperature", "top_p", "top_k")
_EFFORTS = {"none": "low", "minimal": "low"}  # OpenAI's lowest levels, for an agent that falls back
_THINKS_UNASKED = re.compile(r"claude-[a-z]+-([5-9]|preview)")


class AnthropicMessages:
    path = "/v1/messages"
    needs_tools_defined = True
    longest_plain_reply: float = 21_333  # the SDK's figure for what may take over ten minutes
    stale_reasoning = re.compile(r"bound to a different|Invalid `?(signature|data)`? in `?\w*thinking")

    def __init__(self) -> None:
        self.optional = {
            "constraints": SCHEMA_REFUSED,
            "format": SCHEMA_REFUSED,
            "cache_control": re.compile("cache_control"),
            "effort": re.compile(r"\beffort\b"),
            "summary": re.compile(r"thinking\S*\.display"),
            "thinking": re.compile(
                r"thinking\.type|thinking: (Input tag|Extra)|thinking is not supported|not support \S* ?thinking"
            ),
        }

    def write(self, request: ModelRequest, transcript: Transcript, without: frozenset[str]) -> Body:
        body: Body = {
            "model": request.route.model,
            "max_tokens": request.max_tokens,
            "messages": [_message(turn) for turn in transcript.turns],
        }
        if transcript.system:
            body["system"] = [{"type": "text", "text": transcript.system}]
        if request.tools:
            body["tools"] = [tool_definition(tool, "input_schema") for tool in request.tools]
        if request.prompt_cache != "off" and "cache_control" not in without:
            # An agent's jobs share its tools and system prompt.
            if shared := body.get("system") or body.get("tools"):
                shared[-1]["cache_control"] = _CACHE
            if is_worth_caching(request, transcript):
                body["cache_control"] = _CACHE
        if request.stop:
            body["stop_sequences"] = [text for text in request.stop if text.strip()]  # it refuses blank ones
        if "thinking" not in without and (thinking := _thinking(request, "summary" not in without)):
            body["thinking"] = thinking
        if request.effort and "effort" not in without:
            body["output_config"] = {"effort": _EFFORTS.get(request.effort, request.effort)}
        if schema := enforced(request, ANTHROPIC, without):
            shape = {"type": "json_schema", "schema": schema}
            body.setdefault("output_config", {})["format"] = shape
        return merged(body, without_keys(request.extra_body, *_SAMPLING)) if request.extra_body else body

    def write_verbatim(self, body: Body, cap: int, without: frozenset[str]) -> Body:
        kept = without_keys(body, *_SAMPLING)
        return {**kept, "max_tokens": cap} if cap else kept

    def streamed(self, body: Body, without: frozenset[str]) -> Body:
        return {**body, "stream": True}

    def gatherer(self, on_delta: OnDelta) -> Gatherer:
        return _MessageGatherer(on_delta)

    def usage(self, body: Body) -> Usage | None:
        """Here `input_tokens` leaves out what was read from the cache or written to it."""
        usage: Json = body.get("usage")
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        total = count(usage, "input_tokens") + read + written
        if not total or usage.get("output_tokens") is None:
            return None
        return Usage(
            total,
            count(usage, "output_tokens"),
            read,
            written,
            count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
            count(usage, "output_tokens_details", "thinking_tokens"),
        )

    def read(self, body: Body) -> Reading:
        reason, content = body.get("stop_reason"), body["content"] or []
        if reason is None and not content:
            raise ValueError("no stop reason")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        stop, parts = stop_of(reason), [_part(block) for block in blocks]
        explanation = (body.get("stop_details") or {}).get("explanation")
        return Reading(parts, stop, explanation or reason, self.usage(body))


def _thinking(request: ModelRequest, summarised: bool) -> Body | None:
    """Newer models think unasked, but show none of it unless a summary is asked for."""
    thinking = request.thinking
    if summarised and thinking is None and _THINKS_UNASKED.search(request.route.model):
        thinking = {"type": "adaptive"}
    if summarised and thinking and thinking["type"] in ("adaptive", "enabled"):
        return {"display": "summarized", **thinking}
    return thinking


def _message(turn: UserTurn | AssistantTurn) -> Body:
    if isinstance(turn, AssistantTurn):
        return {"role": "assistant", "content": [_block(part) for part in turn.parts]}
    return {"role": "user", "content": [*map(_block, turn.results), *map(_block, turn.parts)]}


def _block(part: Part) -> Body:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text, **(part.native or {})}
    if isinstance(part, ToolResult):
        block: Body = {"type": "tool_result", "tool_use_id": part.call_id, "content": part.content}
        return {**block, "is_error": True} if part.is_error else block
    if isinstance(part, ToolCall):
        given = arguments_object(part.arguments) or {}
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": given, **(part.native or {})}
    if isinstance(part, Image):
        return {"type": "image", "source": _source(part.url)}
    if isinstance(part, Document):
        return {"type": "document", "source": _source(part.url), "title": part.name}
    return part.block


def _source(url: str) -> Body:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, _, data = url.removeprefix("data:").partition(",")
    if not head.endswith(";base64"):
        data = b64encode(unquote_to_bytes(data)).decode()
    return {"type": "base64", "media_type": head.partition(";")[0], "data": data}


def _part(block: Body) -> Part:
    if block["type"] == "text":
        text = without_thinking(block.get("text") or "")
        return Text(text, "external", "model", other_fields(block, "type", "text"))
    if block["type"] == "tool_use":
        native = other_fields(block, "type", "id", "name", "input")
        return tool_call(block.get("id"), block["name"], block.get("input"), native)
    return Opaque(block)


class _MessageGatherer(Gatherer):
    """Servers that translate from another API give several blocks one index, and send deltas to the wrong block."""

    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._message: Body = {}
        self._blocks: list[Body] = []
        self._open: dict[tuple[int, str], int] = {}  # the latest block's position, by its index and kind
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)  # by position and field

    @property
    def complete(self) -> bool:
        return self._message.get("stop_reason") is not None

    def add(self, event: Body) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._message = event["message"]
            case "message_delta":
                self._message.update(event["delta"])
                # Counts are running totals, and a null one has not changed.
                counts = {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
                earlier = self._message.get("usage") or {}
                self._message["usage"] = {**earlier, "output_tokens": None, **counts}
            case "error":
                raise ErrorInReply(event)

    def _start(self, index: int, block: Body) -> int:
        """The block's position. One that is started twice is one block."""
        key = index, block["type"] if block["type"] in ("text", "thinking") else "call"
        if key not in self._open or self._blocks[self._open[key]].get("id") != block.get("id"):
            self._open[key] = len(self._blocks)
            self._blocks.append(block)
        return self._open[key]

    def _extend(self, index: int, delta: Body) -> None:
        for name, kind in (("text", "text"), ("thinking", "thinking"), ("signature", "thinking")):
            if piece := delta.get(name):
                self._pieces[self._start(index, {"type": kind}), name].append(piece)
                if name == kind:
                    self._on_delta("text" if name == "text" else "thinking", piece)
        if piece := delta.get("partial_json"):
            self._pieces[self._open[index, "call"], "input"].append(piece)
        if citation := delta.get("citation"):
            block = self._blocks[self._start(index, {"type": "text"})]
            block["citations"] = [*(block.get("citations") or ()), citation]

    def body(self) -> Body:
        for (position, name), pieces in self._pieces.items():
            block, text = self._blocks[position], "".join(pieces)
            if name != "input":
                block[name] = (block.get(name) or "") + text
            elif stop_of(self._message["stop_reason"]) in ("tool_calls", "answered"):
                block["input"] = decode(well_formed(text).encode())  # raises if they were cut short
            elif (given := arguments_object(text)) is not None:
                block["input"] = given
        return {**self._message, "content": self._blocks}
