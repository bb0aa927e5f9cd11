"""Requests to Chat Completions, in the plainest form that vLLM, Ollama, llama.cpp, Gemini and gateways all take."""

import hashlib
import math
import re
from collections.abc import Iterator

from fleet.core.messages import Attachment, Document, Opaque, Text, ToolCall
from fleet.core.plans import ToolSpec
from fleet.core.usage import Usage
from fleet.core.values import without_keys
from fleet.providers.bodies import Body, arguments_object
from fleet.providers.chat_replies import CompletionGatherer, read_completion, read_usage
from fleet.providers.protocol import ModelRequest, OnDelta
from fleet.providers.request_fields import merged, openai_effort
from fleet.providers.schemas import COMPATIBLE, OPENAI, SCHEMA_REFUSED, openai_format
from fleet.providers.tokens import own_cap
from fleet.providers.transcript import (
    AssistantTurn,
    Transcript,
    UserTurn,
    is_worth_caching,
    joined_text,
    tool_definition,
)
from fleet.providers.wire import Gatherer, Reading, unsupported

_CACHE = {"type": "ephemeral"}
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Google's own stand-in


class OpenAIChat:
    path = "/chat/completions"
    needs_tools_defined = False
    longest_plain_reply = math.inf
    stale_reasoning = re.compile(r"reasoning_content|reasoning_details|'reasoning'|thought.signature", re.I)

    def __init__(self, cap_field: str | None, *, at_openai: bool) -> None:
        """Servers ignore a cap under a name that they do not know, so the older name is tried first."""
        self._cap_field = cap_field
        self._at_openai = at_openai
        self.optional = {
            "constraints": SCHEMA_REFUSED,
            "format": SCHEMA_REFUSED,
            "cache_control": re.compile(r"cache_control|content\W* must be a string"),
            # What another model's calls lack, when Gemini, DeepSeek or Mistral takes over from it.
            "unsigned_calls": re.compile(r"\A(?=.*thought.?signature).*(missing|required)", re.I),
            "unreasoned_replies": re.compile(
                r"\A(?=.*reasoning_content).*(missing|passed back|required)", re.I
            ),
            "long_ids": re.compile(r"Tool call id was .* length of 9"),
            **{name: unsupported(name) for name in ("temperature", "top_p", "seed", "stop")},
            "reasoning_effort": re.compile(
                r"reasoning.?effort|not support (thinking|reasoning)|think value", re.I
            ),
            "stream_options": re.compile("stream_options"),
        }
        if cap_field is None:
            self.optional["max_tokens"] = re.compile(
                r"(?=.*max_completion_tokens).*(unsupported|not support)", re.I
            )

    def write(self, request: ModelRequest, transcript: Transcript, without: frozenset[str]) -> Body:
        messages: list[Body] = [{"role": "system", "content": transcript.system}] if transcript.system else []
        for turn in transcript.turns:
            messages += _user(turn) if isinstance(turn, UserTurn) else [_assistant(turn)]
        _fill_in_for_strict_servers(messages, without)
        if "claude" in request.route.model and "cache_control" not in without:
            _mark_for_caching(messages, request, transcript)
        body = {"model": request.route.model, "messages": messages, self._cap(without): request.max_tokens}
        if request.tools:
            body["tools"] = list(map(chat_tool, request.tools))
        # Local servers hold the whole reply to the schema, which would leave no way to call a tool.
        elif shape := openai_format(request, OPENAI if self._at_openai else COMPATIBLE, without):
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        sampling = {
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "stop": list(request.stop) or None,
            "reasoning_effort": openai_effort(request),
        }
        body |= {name: given for name, given in sampling.items() if given is not None and name not in without}
        return merged(body, request.extra_body or {})

    def write_verbatim(self, body: Body, cap: int, without: frozenset[str]) -> Body:
        if self._cap_field:
            cap = cap or own_cap("openai-chat", body)
        if cap:
            return without_keys(body, "max_tokens", "max_completion_tokens") | {self._cap(without): cap}
        return body

    def streamed(self, body: Body, without: frozenset[str]) -> Body:
        usage = {} if "stream_options" in without else {"stream_options": {"include_usage": True}}
        return {**body, "stream": True, **usage}

    def gatherer(self, on_delta: OnDelta) -> Gatherer:
        return CompletionGatherer(on_delta)

    def usage(self, body: Body) -> Usage | None:
        return read_usage(body.get("usage"))

    def read(self, body: Body) -> Reading:
        return read_completion(body, self.usage(body))

    def _cap(self, without: frozenset[str]) -> str:
        newer = self._at_openai or "max_tokens" in without
        return self._cap_field or ("max_completion_tokens" if newer else "max_tokens")


def _fill_in_for_strict_servers(messages: list[Body], without: frozenset[str]) -> None:
    for message in messages:
        calls = message.get("tool_calls", ())
        if "unsigned_calls" in without and calls:
            calls[0].setdefault("extra_content", _NO_SIGNATURE)
        if "unreasoned_replies" in without and message["role"] == "assistant":
            message["reasoning_content"] = message.get("reasoning_content") or " "
        if "long_ids" in without:
            for holder, key in (*((call, "id") for call in calls), (message, "tool_call_id")):
                if key in holder:
                    holder[key] = hashlib.sha256(holder[key].encode()).hexdigest()[:9]


def _mark_for_caching(messages: list[Body], request: ModelRequest, transcript: Transcript) -> None:
    """Claude caches only up to a marker, which gateways pass on from a part of a message."""
    marked = messages[:1] if transcript.system and request.prompt_cache != "off" else []
    for message in [*marked, *(messages[-1:] if is_worth_caching(request, transcript) else ())]:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        if message["content"]:
            message["content"][-1]["cache_control"] = _CACHE


def chat_tool(tool: ToolSpec) -> Body:
    return {"type": "function", "function": tool_definition(tool)}


def _user(turn: UserTurn) -> Iterator[Body]:
    for result in turn.results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.content}
    if any(isinstance(part, Attachment) for part in turn.parts):
        yield {"role": "user", "content": [_input(part) for part in turn.parts]}
    elif turn.parts:
        yield {"role": "user", "content": joined_text(turn.parts)}


def _input(part: Text | Attachment) -> Body:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Document):
        return {"type": "file", "file": {"filename": part.name, "file_data": part.url}}
    detail = {"detail": part.detail} if part.detail else {}
    return {"type": "image_url", "image_url": {"url": part.url, **detail}}


def _assistant(turn: AssistantTurn) -> Body:
    message: Body = {"role": "assistant", "content": joined_text(turn.parts) or None}
    for part in turn.parts:
        if isinstance(part, Opaque):
            message.update(part.block)
        elif isinstance(part, ToolCall):
            # Servers parse old arguments to fill in their template, and fail on broken ones.
            arguments = "{}" if arguments_object(part.arguments) is None else part.arguments
            function = {"name": part.name, "arguments": arguments}
            call = {"id": part.id, "type": "function", "function": function, **(part.native or {})}
            message.setdefault("tool_calls", []).append(call)
    return message
