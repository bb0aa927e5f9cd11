"""Short ways to build model requests and play a turn against a provider."""

from dataclasses import replace

from fleet.core.messages import Message, ToolResult
from fleet.core.plans import Route, ToolSpec
from fleet.providers.protocol import ModelRequest

ROUTE = Route("local", "small")
LOOKUP = ToolSpec(
    "lookup",
    "Find an order.",
    {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
)


def ask(*messages, **fields):
    given = [Message.user(message) if isinstance(message, str) else message for message in messages]
    return ModelRequest(fields.pop("route", ROUTE), given or [Message.user("Where is 7?")], **fields)


def result(call_id, content="shipped"):
    return Message("tool", (ToolResult(call_id, "lookup", content),))


def after(request, reply, *more):
    """The next request: the reply, a result for each of its calls, and any further messages."""
    results = [result(call.id) for call in reply.message.tool_calls]
    return replace(request, messages=[*request.messages, reply.message, *results, *more])


def listener(streamed):
    return (lambda kind, text: None) if streamed else None


def answers(server, *scripted):
    """Have the server give these answers in order, and then behave as usual."""
    pending = list(scripted)
    server.script = lambda seen: pending.pop(0) if pending else server.default_script(seen)
