"""A model that follows the script in mock.yaml, so that a project runs with no key and no cost.

It keeps no state. Its place in the script is the number of replies since the job's input, so a run
that moves to another worker goes on where it was.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleet.core.excerpts import first_bytes
from fleet.core.jobs import Wire
from fleet.core.json_text import parse_json_or
from fleet.core.messages import Message, Part, Text, ToolCall, ToolResult
from fleet.core.templates import placeholders, render
from fleet.core.usage import Usage
from fleet.core.values import Json, as_text, to_json, well_formed
from fleet.providers.protocol import ModelReply, ModelRequest, OnDelta, ProviderError, ReplyStop
from fleet.providers.tokens import BYTES_PER_TOKEN, input_bounds, output_cap

_UNSCRIPTED = "This is Fleet's mock model. Script its replies in mock.yaml, or choose a real provider."
_FENCED = re.compile(r"\s*<tool_result[^\n]*\n(.*)\n</tool_result[^\n]*\s*", re.DOTALL)
_WORDS = re.compile(r"\S+\s*|\s+")


@dataclass(frozen=True, slots=True)
class MockCall:
    name: str
    arguments: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class MockReply:
    text: str | None = None
    tool_calls: tuple[MockCall, ...] = ()
    delay_ms: float = 0


@dataclass(frozen=True, slots=True)
class MockStage:
    """What the mock does under a contract: call these tools, then give this output."""

    output: Json = None
    tool_calls: tuple[MockCall, ...] = ()


@dataclass(frozen=True, slots=True)
class MockScript:
    agents: Mapping[str, tuple[MockReply, ...]] = field(default_factory=dict)
    stages: Mapping[str, MockStage] = field(default_factory=dict)  # by contract, and before `agents`


class MockProvider:
    def __init__(self, script: MockScript) -> None:
        self._script = script

    async def call(self, request: ModelRequest, on_delta: OnDelta | None = None) -> ModelReply:
        given, since = _since_input(request)
        names = {"input": _parsed(given), "last_result": _parsed(_last_result(since))}
        scripted = self._next(request, sum(message.role == "assistant" for message in since), names)
        await asyncio.sleep(min(scripted.delay_ms / 1000, request.timeout_seconds))
        if scripted.delay_ms / 1000 > request.timeout_seconds:
            raise ProviderError("cut", f"The mock gave no reply within {request.timeout_seconds:g} s.")

        text = well_formed(scripted.text or "")
        calls = [] if request.verbatim else _calls(scripted, names, request.messages)
        written = text.encode() + "".join(call.name + call.arguments for call in calls).encode()
        cap, tokens = output_cap(request), len(written) // BYTES_PER_TOKEN + 1
        if truncated := tokens > cap:
            text, calls, tokens = first_bytes(text, cap * BYTES_PER_TOKEN), [], cap
        if on_delta:
            for word in _WORDS.findall(text):
                on_delta("text", word)

        parts: list[Part] = [Text(text, "external", "model")] if text else []
        usage, model = Usage(input_bounds(request)[1], tokens), request.route.model
        stop: ReplyStop = "tool_calls" if calls else "answered" if text.strip() else "no_answer"
        return ModelReply(
            Message("assistant", (*parts, *calls), str(request.route)),
            "truncated" if truncated else stop,
            usage,
            response_model=model,
            raw=_raw_body(request.verbatim.wire, model, text, truncated, usage) if request.verbatim else None,
        )

    async def aclose(self) -> None:
        """There is nothing to release."""

    def _next(self, request: ModelRequest, position: int, names: Mapping[str, Json]) -> MockReply:
        """The reply that is due, with its text filled in."""
        if stage := self._script.stages.get(request.contract or ""):
            if stage.tool_calls and position == 0:
                return MockReply(tool_calls=stage.tool_calls)
            return MockReply(as_text(_filled({} if stage.output is None else stage.output, names)))
        replies = self._script.agents.get(request.agent, ())
        if position < len(replies):
            reply = replies[position]
            return MockReply(_text(reply, names), reply.tool_calls, reply.delay_ms)
        last = next((reply for reply in reversed(replies) if reply.text is not None), MockReply(_UNSCRIPTED))
        return MockReply(_text(last, names), (), last.delay_ms)


def _since_input(request: ModelRequest) -> tuple[str, Sequence[Message]]:
    """The job's input, and the messages that follow it."""
    if request.verbatim:
        return _last_text(request.verbatim.body.get("messages", request.verbatim.body.get("input"))), ()
    for position, message in reversed(list(enumerate(request.messages))):
        given = [part.text for part in message.parts if isinstance(part, Text) and part.source == "input"]
        if given and message.role == "user":
            return "\n\n".join(given), request.messages[position + 1 :]
    return "", request.messages


def _last_text(content: Json) -> str:
    """The last text among messages in any wire's form."""
    if isinstance(content, list):
        return next(filter(None, map(_last_text, reversed(content))), "")
    if isinstance(content, dict):
        return _last_text(content.get("content", content.get("text")))
    return content if isinstance(content, str) else ""


def _last_result(messages: Sequence[Message]) -> str:
    results = [part.content for message in messages for part in message.parts if isinstance(part, ToolResult)]
    last = results[-1] if results else ""
    return fenced[1] if (fenced := _FENCED.fullmatch(last)) else last


def _parsed(text: str) -> Json:
    return parse_json_or(text, text) if text.lstrip().startswith(("{", "[")) else text


def _filled(template: Json, names: Mapping[str, Json]) -> Json:
    """A text that names none of these is left alone, since a script may write templates of its own."""
    if isinstance(template, dict):
        return {key: _filled(item, names) for key, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, names) for item in template]
    known = any(re.split(r"[.\[]", path)[0] in names for path in placeholders(template))
    return render(template, names) if known else template


def _text(reply: MockReply, names: Mapping[str, Json]) -> str:
    filled = _filled(reply.text, names)
    return "" if filled is None else as_text(filled)


def _calls(reply: MockReply, names: Mapping[str, Json], history: Sequence[Message]) -> list[ToolCall]:
    """The scripted calls, numbered on from the highest id in the transcript."""
    numbers = (call.id.removeprefix("call_mock_") for message in history for call in message.tool_calls)
    first = max((int(number) for number in numbers if number.isdecimal()), default=0) + 1
    return [
        ToolCall(f"call_mock_{number}", call.name, to_json(_filled(call.arguments or {}, names)))
        for number, call in enumerate(reply.tool_calls, first)
    ]


def _raw_body(wire: Wire, model: str, text: str, truncated: bool, usage: Usage) -> dict[str, Json]:
    """The reply as that API would have written it."""
    counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    if wire == "anthropic":
        return {
            "id": "msg_mock",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": text}],
            "stop_reason": "max_tokens" if truncated else "end_turn",
            "stop_sequence": None,
            "usage": counts,
        }
    if wire == "openai-chat":
        message = {"role": "assistant", "content": text}
        return {
            "id": "chatcmpl-mock",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": "length" if truncated else "stop"}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.total_tokens,
            },
        }
    status = "incomplete" if truncated else "completed"
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "id": "resp_mock",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if truncated else None,
        "output": [
            {"id": "msg_mock", "type": "message", "role": "assistant", "status": status, "content": content}
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            **counts,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total_tokens,
        },
    }
