"""The mock model follows its script from the transcript alone."""

import json

import pytest

from fleet.core.jobs import WireRequest
from fleet.core.messages import Message, Text
from fleet.privacy.fence import fence
from fleet.providers.directory import Providers
from fleet.providers.mock import MockCall, MockProvider, MockReply, MockScript, MockStage
from fleet.providers.protocol import ProviderError
from fleet.providers.tokens import input_bounds
from tests.support.provider_calls import after, ask, result

SCRIPT = MockScript(
    agents={
        "support": (
            MockReply(tool_calls=(MockCall("lookup", {"id": "{{input.order}}"}),)),
            MockReply("Order {{input.order}} is {{last_result.status}}."),
        ),
        "echo": (MockReply("{{input}}"),),
        "slow": (MockReply("Late.", delay_ms=60_000),),
    },
    stages={"review": MockStage({"ok": True}, (MockCall("write", {"content": "Dear {{ name }}"}),))},
)


async def call(request, on_delta=None):
    """A new provider each time, as when a run moves to another worker."""
    return await MockProvider(SCRIPT).call(request, on_delta)


async def test_a_script_is_followed_repeats_its_last_text_and_restarts_with_each_input():
    request = ask(Message("user", (Text("Context.", source="pack"), Text('{"order": 7}'))), agent="support")
    first = await call(request)
    (lookup,) = first.message.tool_calls
    assert (first.stop, json.loads(lookup.arguments)) == ("tool_calls", {"id": 7})

    found = result(lookup.id, fence('{\n"status": "sent"}', "lookup"))
    request = ask(*request.messages, first.message, found, agent="support")
    for _ in range(2):
        reply = await call(request)
        assert (reply.stop, reply.message.text) == ("answered", "Order 7 is sent.")
        request = after(request, reply, Message.user("Go on.", "system", "nudge"))

    (again,) = (await call(ask(*request.messages, '{"order": 8}', agent="support"))).message.tool_calls
    assert json.loads(again.arguments) == {"id": 8} and again.id != lookup.id


async def test_a_contracts_script_calls_its_tools_and_then_gives_its_output():
    request = ask(agent="support", contract="review")
    first = await call(request)
    assert json.loads(first.message.tool_calls[0].arguments) == {"content": "Dear {{ name }}"}
    assert json.loads((await call(after(request, first))).message.text) == {"ok": True}


async def test_with_no_script_it_says_what_it_is_and_streams():
    deltas = []
    reply = await call(ask(), lambda kind, piece: deltas.append(piece))
    assert "mock" in reply.message.text and "".join(deltas) == reply.message.text and len(deltas) > 1


async def test_usage_is_repeatable_and_within_the_bounds():
    request = ask("é" * 500 + "{{input}}", agent="echo", max_tokens=10)
    reply = await call(request)
    assert reply == await call(request)
    assert (reply.stop, reply.usage.output_tokens, reply.message.text) == ("truncated", 10, "é" * 20)
    assert 0 < reply.usage.input_tokens <= input_bounds(request)[0]


async def test_a_delay_is_subject_to_the_deadline():
    with pytest.raises(ProviderError, match="no reply within"):
        await call(ask(agent="slow", timeout_seconds=0.01))


async def test_a_batch_row_gets_a_body_that_the_official_sdk_accepts(wire):
    from anthropic.types import Message as AnthropicMessage
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    body = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]}
    request = ask(agent="echo", verbatim=WireRequest(wire, {"input": "Hello"} if "resp" in wire else body))
    reply = await Providers({}, SCRIPT).get("mock", wire).call(request)
    shape = {"anthropic": AnthropicMessage, "openai-chat": ChatCompletion, "openai-responses": Response}[wire]
    assert '"Hello"' in shape.model_validate(reply.raw).model_dump_json()
