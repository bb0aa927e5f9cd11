"""OpenAI's Responses API.

Nothing is stored at OpenAI. Each request replays the earlier output items, with their ids, phases and
encrypted reasoning, so that any worker can make the next call.
"""

import math
import re
from collections.abc import Iterator

from fleet.core.messages import Attachment, Document, Opaque, Part, Text, ToolCall
from fleet.core.usage import Usage
from fleet.core.values import Json
from fleet.providers.bodies import Body, count, other_fields, tool_call
from fleet.providers.inline_thinking import without_thinking
from fleet.providers.protocol import ModelRequest, OnDelta
from fleet.providers.request_fields import merged, openai_effort
from fleet.providers.schemas import OPENAI, SCHEMA_REFUSED, openai_format
from fleet.providers.transcript import AssistantTurn, Transcript, UserTurn, tool_definition
from fleet.providers.wire import ErrorInReply, Gatherer, Reading, stop_of, unsupported

_THINKS_UNASKED = re.compile(r"\b(gpt-[5-9]|o[1-9])")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class OpenAIResponses:
    path = "/responses"
    needs_tools_defined = False
    longest_plain_reply = math.inf
    stale_reasoning = re.compile(r"encrypted.content|not persisted when|without its required", re.I)

    def __init__(self) -> None:
        self.optional = {
            "constraints": SCHEMA_REFUSED,
            "format": SCHEMA_REFUSED,
            **{name: unsupported(name) for name in ("temperature", "top_p")},
            "summary": re.compile(r"reasoning\.summary|reasoning summar"),
            "effort": re.compile(r"reasoning.effort|not support (thinking|reasoning)"),
            "prompt_cache_options": re.compile("prompt_cache_options"),
        }

    def write(self, request: ModelRequest, transcript: Transcript, without: frozenset[str]) -> Body:
        body: Body = {
            "model": request.route.model,
            "input": [item for turn in transcript.turns for item in _items(turn)],
            "max_output_tokens": request.max_tokens,
            "store": False,
        }
        if transcript.system:
            body["instructions"] = transcript.system
        if request.tools:
            # Strict mode refuses optional parameters, and Fleet validates arguments itself.
            body["tools"] = [
                {"type": "function", **tool_definition(t), "strict": False} for t in request.tools
            ]
        sampling = {"temperature": request.temperature, "top_p": request.top_p}
        body |= {name: given for name, given in sampling.items() if given is not None and name not in without}
        effort = None if "effort" in without else openai_effort(request)
        if effort:
            body["reasoning"] = {"effort": effort}
        thinks = effort != "none" if effort else _THINKS_UNASKED.search(request.route.model)
        if thinks and "summary" not in without:
            body.setdefault("reasoning", {})["summary"] = "auto"
        if request.prompt_cache == "off" and "prompt_cache_options" not in without:
            body["prompt_cache_options"] = {"mode": "explicit"}
        if shape := openai_format(request, OPENAI, without):
            body["text"] = {"format": {"type": "json_schema", **shape}}
        return merged(body, request.extra_body or {})

    def write_verbatim(self, body: Body, cap: int, without: frozenset[str]) -> Body:
        body.pop("background", None)
        body.setdefault("store", False)
        return {**body, "max_output_tokens": cap} if cap else body

    def streamed(self, body: Body, without: frozenset[str]) -> Body:
        return {**body, "stream": True}

    def gatherer(self, on_delta: OnDelta) -> Gatherer:
        return _ResponseGatherer(on_delta)

    def usage(self, body: Body) -> Usage | None:
        usage: Json = body.get("usage")
        if not count(usage, "input_tokens") or usage.get("output_tokens") is None:
            return None
        return Usage(
            count(usage, "input_tokens"),
            count(usage, "output_tokens"),
            count(usage, "input_tokens_details", "cached_tokens"),
            count(usage, "input_tokens_details", "cache_write_tokens"),
            reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
        )

    def read(self, body: Body) -> Reading:
        status, output, usage = body.get("status"), body["output"] or [], self.usage(body)
        if status == "failed":
            raise ErrorInReply(body)
        final = any(item.get("phase") == "final_answer" for item in output)
        parts = [_part(item, final) for item in output]
        messages = (item for item in output if item["type"] == "message")
        refusals = [block["refusal"] for item in messages for block in _blocks(item) if block.get("refusal")]
        if refusals:
            return Reading(parts, "refused", " ".join(refusals), usage)
        reason = (body.get("incomplete_details") or {}).get("reason") or status
        if reason == "completed" and any(item.get("status") == "incomplete" for item in output):
            reason = "max_output_tokens"
        if reason == "completed" and "incomplete_details" not in body:
            reason = None  # llama.cpp calls every reply completed, even one that it cut short
        return Reading(parts, stop_of(reason), reason, usage)


def _items(turn: UserTurn | AssistantTurn) -> Iterator[Body]:
    if isinstance(turn, UserTurn):
        for result in turn.results:
            yield {"type": "function_call_output", "call_id": result.call_id, "output": result.content}
        if turn.parts:
            yield {"role": "user", "content": [_input(part) for part in turn.parts]}
        return
    for part in turn.parts:
        if isinstance(part, Opaque):
            yield part.block
        elif isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            yield {"type": "function_call", **call, **(part.native or {})}
        elif part.native:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            yield {"type": "message", "role": "assistant", "content": content, **part.native}
        else:
            yield {"role": "assistant", "content": part.text}


def _input(part: Text | Attachment) -> Body:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Document):
        return {"type": "input_file", "filename": part.name, "file_data": part.url}
    return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}


def _blocks(message: Body) -> list[Body]:
    content = message.get("content") or []
    return [{"text": content}] if isinstance(content, str) else content


def _part(item: Body, has_final_answer: bool) -> Part:
    if item["type"] == "function_call":
        native = other_fields(item, "type", "call_id", "name", "arguments")
        return tool_call(item.get("call_id"), item["name"], item.get("arguments"), native)
    # Commentary that leads up to an answer is replayed, but is no part of that answer.
    if item["type"] != "message" or (has_final_answer and item.get("phase") == "commentary"):
        return Opaque(item)
    text = without_thinking(
        "".join(b.get("text") or "" for b in _blocks(item) if b.get("type") != "reasoning_text")
    )
    return Text(text, "external", "model", other_fields(item, "type", "role", "content"))


class _ResponseGatherer(Gatherer):
    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._items: dict[int, Body] = {}
        self._response: Body = {}
        self._text: list[str] = []

    @property
    def complete(self) -> bool:
        return bool(self._response)

    def add(self, event: Body) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._text.append(event["delta"])
            self._on_delta("text", event["delta"])
        elif kind in _THINKING:
            self._on_delta("thinking", event["delta"])
        elif kind == "response.output_item.done":  # the only event with the whole encrypted reasoning
            self._items[event.get("output_index", len(self._items))] = event["item"]
        elif kind in _ENDINGS:
            self._response = event["response"]
        elif kind == "error" or event.get("error"):
            raise ErrorInReply(event)

    def body(self) -> Body:
        items = dict(enumerate(self._response.get("output") or ())) | self._items
        output = [items[index] for index in sorted(items)]
        if self._text and not any(item["type"] == "message" for item in output):  # it came in deltas alone
            output.append({"type": "message", "content": "".join(self._text)})
        return {**self._response, "output": output}
