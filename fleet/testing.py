"""A scripted model, for testing agents and tools with `fleet.AgentRunner` and no provider.

model = ScriptedModel(call("lookup_order", order_id="1042"), "It ships today.")
result = fleet.AgentRunner(model_call=model, tools=[lookup_order]).run_turn("Where is 1042?")
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from fleet.core.values import Json

__all__ = ["Call", "Request", "ScriptedModel", "call"]


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: Json  # an object, or text to be sent as it is


def call(name: str, /, **arguments: Json) -> Call:
    """A reply that calls one tool. A list of them calls several at once."""
    return Call(name, arguments)


@dataclass(frozen=True, slots=True)
class Request:
    """What the model was sent, in OpenAI's chat form."""

    messages: list[dict[str, Json]]
    tools: list[dict[str, Json]]

    @property
    def last(self) -> str:
        """The text of the last message: the user's, a tool's result or a nudge."""
        content = self.messages[-1]["content"] or ""
        return content if isinstance(content, str) else "\n\n".join(part.get("text", "") for part in content)


Reply: TypeAlias = "str | Call | list[Call] | dict[str, Json] | Exception | Callable[[Request], Reply]"


class ScriptedModel:
    """A `model_call` that gives its replies in order, and keeps what it was sent in `requests`.

    A reply is text, a call, a list of calls, a message in chat form, an exception to raise, or a
    function from the request to one of those. Being asked once too often fails the turn.
    """

    def __init__(self, *replies: Reply) -> None:
        self.requests: list[Request] = []
        self._replies = replies
        self._lock = threading.Lock()

    @property
    def unused(self) -> int:
        """How many replies have not been asked for."""
        return max(0, len(self._replies) - len(self.requests))

    def __call__(self, messages: list[dict[str, Json]], tools: list[dict[str, Json]] | None = None) -> Json:
        request = Request(messages, tools or [])
        with self._lock:
            number = len(self.requests)
            self.requests.append(request)
        if number >= len(self._replies):
            raise AssertionError(f"The script has {len(self._replies)} replies, and another was asked for.")
        reply = self._replies[number]
        while callable(reply):
            reply = reply(request)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Call | list):
            calls = [reply] if isinstance(reply, Call) else reply
            return {"tool_calls": [{"name": each.name, "arguments": each.arguments} for each in calls]}
        return reply
