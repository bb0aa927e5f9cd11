"""A user's function as a provider. It is given OpenAI's chat form, and may reply in any usual one."""

import inspect
import sys
from collections.abc import Mapping

from fleet.core.jobs import Wire
from fleet.core.messages import Message
from fleet.core.values import Json, map_strings, well_formed
from fleet.jobs.chat import chat_form
from fleet.perform.hooks import describe
from fleet.providers.anthropic_messages import AnthropicMessages
from fleet.providers.bodies import Body
from fleet.providers.directory import Providers
from fleet.providers.openai_chat import OpenAIChat, chat_tool
from fleet.providers.openai_responses import OpenAIResponses
from fleet.providers.overflow import says_too_long
from fleet.providers.protocol import (
    FailureKind,
    ModelReply,
    ModelRequest,
    OnDelta,
    Provider,
    ProviderError,
    causes,
    kind_of_status,
)
from fleet.providers.replies import model_reply
from fleet.providers.settings import ProviderSettings
from fleet.providers.wire import ErrorInReply, Reading
from fleet.toolkit.extensions import Function
from fleet.toolkit.threads import call_function

MODEL_CALL = "model_call"  # the provider's name, and the model's unless one is given
_REPLY_KEYS = {"content", "text", "tool_calls", "refusal"}
# What HTTP clients raise for a connection that failed or timed out, by module. None is imported for this.
_CONNECTION_ERRORS = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "aiohttp": ("ClientConnectionError",),
    "anthropic": ("APIConnectionError",),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError"),
    "httpx": ("NetworkError", "TimeoutException"),
    "httpx2": ("NetworkError", "TimeoutException"),
    "openai": ("APIConnectionError",),
    "requests": ("ConnectionError", "Timeout"),
    "urllib3.exceptions": ("TimeoutError",),
}


class FunctionProviders(Providers):
    def __init__(self, function: Function) -> None:
        super().__init__({MODEL_CALL: ProviderSettings(MODEL_CALL, "mock")})
        self._function = FunctionProvider(function)

    def get(self, name: str, wire: Wire | None = None) -> Provider:
        return self._function if name == MODEL_CALL else super().get(name, wire)


class FunctionProvider:
    def __init__(self, function: Function) -> None:
        self._function, self._takes_tools = function, _how_it_takes_tools(function)

    async def call(self, request: ModelRequest, on_delta: OnDelta | None = None) -> ModelReply:
        system = [{"role": "system", "content": request.system}] if request.system else []
        tools = list(map(chat_tool, request.tools))
        messages = system + chat_form(request.messages)
        arguments = [messages, tools] if self._takes_tools == "position" else [messages]
        named = {"tools": tools} if self._takes_tools == "name" else {}
        try:
            returned = await call_function(self._function, *arguments, **named)
        except Exception as error:
            kind, words = _failure_kind(error), f"model_call raised {describe(error)}"
            raise ProviderError(
                kind, words, too_long=kind == "bad_request" and says_too_long(words)
            ) from error
        try:
            reading = _read(_plain(returned))
        except (LookupError, TypeError, AttributeError, RecursionError, ErrorInReply):
            raise ProviderError(
                "bad_request",
                f"model_call returned a {type(returned).__name__} that is not a reply. Return text, "
                'a message such as {"content": ..., "tool_calls": [...]}, or a whole completion.',
            ) from None
        # The function is given only text and calls, so its reasoning could never be sent back.
        reading.parts = list(Message("assistant", tuple(reading.parts)).portable().parts)
        reply = model_reply(request, reading, {})
        if on_delta and reply.message.text:
            on_delta("text", reply.message.text)
        return reply

    async def aclose(self) -> None:
        """The function's resources are its owner's."""


def _how_it_takes_tools(function: Function) -> str | None:
    try:
        first, *others = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    if first.kind is first.VAR_POSITIONAL:
        return "position"
    for other in others:
        if other.name == "tools" and other.kind is not other.POSITIONAL_ONLY:
            return "name"
        if other.kind <= other.VAR_POSITIONAL and other.default is other.empty:
            return "position"
    return "name" if others and others[-1].kind is others[-1].VAR_KEYWORD else None


def _failure_kind(error: Exception) -> FailureKind:
    """Only what looks like a provider's passing trouble is tried again. A bug would just recur."""
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        return kind_of_status(status)
    passing = tuple(
        getattr(sys.modules.get(module), name, ConnectionError)
        for module, names in _CONNECTION_ERRORS.items()
        for name in names
    )
    return "unreachable" if any(isinstance(cause, passing) for cause in causes(error)) else "bad_request"


def _plain(data: object) -> Json:
    """An SDK's object, or any other with attributes, as JSON."""
    if isinstance(data, Mapping):
        return {key: _plain(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if data is None or isinstance(data, str | int | float):
        return data
    if hasattr(data, "model_dump"):
        return _plain(data.model_dump())
    names = getattr(data, "__dict__", None) or getattr(data, "__slots__", ())
    return {name: _plain(getattr(data, name)) for name in names if not name.startswith("_")}


def _read(reply: Json) -> Reading:
    reply = map_strings(reply, well_formed)
    match reply:
        case {"type": "message", "stop_reason": str()}:
            return AnthropicMessages().read(reply)
        case {"object": "response"}:
            return OpenAIResponses().read(reply)
        case {"choices": [choice, *_]}:
            message = choice["message"]
        case {"message": dict(message)}:
            choice = reply
        case str():
            message, choice, reply = {"content": reply}, {}, {}
        case dict() if reply.keys() & _REPLY_KEYS:
            message = choice = reply
        case _:
            raise TypeError
    message = message | {
        "content": message.get("content") or message.get("text"),
        "tool_calls": list(map(_nested, message.get("tool_calls") or ())),
    }
    usage = reply.get("usage") or {}
    counts = {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")}
    body = {
        "choices": [{"message": message, "finish_reason": choice.get("finish_reason") or "stop"}],
        "usage": counts | usage,
    }
    return OpenAIChat(None, at_openai=False).read(body)


def _nested(call: Body) -> Body:
    function = call.get("function") or call
    arguments = function.get("arguments") or function.get("args") or function.get("input")
    return {"id": call.get("id"), "function": {"name": function["name"], "arguments": arguments}}
