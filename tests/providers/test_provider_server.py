"""Other tests trust the test provider to refuse bad requests, so its checks must be able to fail."""

import asyncio
import copy
import json

import pytest

from fleet.providers.protocol import ProviderError
from tests.support.provider_calls import LOOKUP, after, ask
from tests.support.provider_requests import Rejected, read
from tests.support.provider_server import Answer

SPOILERS = {
    "anthropic": [
        (lambda body: body["messages"].pop(), "no result"),
        (lambda body: body["messages"][2]["content"].insert(0, {"type": "text", "text": "x"}), "no result"),
        (lambda body: body["messages"][0]["content"][0].update(text=" "), "non-whitespace"),
        (lambda body: body["messages"][1]["content"][0].update(thinking="Edited."), "signature"),
        (lambda body: body["messages"][1]["content"].pop(0), "must be sent back"),
        (lambda body: body["messages"][0]["content"][0].update(text="Edited."), "different conversation"),
        (lambda body: body["tools"][0].update(name="a.b"), "tool name"),
        (lambda body: body.update(temperature=0), "temperature"),
        (lambda body: body.pop("tools"), "must define"),
    ],
    "openai-responses": [
        (lambda body: body["input"].pop(), "no result"),
        (lambda body: body["input"].pop(1), "must be sent back"),
        (lambda body: body["input"][1].update(encrypted_content="partial"), "could not be verified"),
        (lambda body: body["input"][2].pop("id"), "required following item"),
        (lambda body: body["tools"][0].pop("strict"), "Invalid schema"),
        (lambda body: body.pop("store"), "store must be false"),
    ],
    "openai-chat": [
        (lambda body: body["messages"].pop(), "no result"),
        (lambda body: body["messages"].pop(1), "answers no call"),
        (lambda body: body["tools"][0]["function"].update(name="a b"), "tool name"),
        (lambda body: body["messages"][0].update(content="\ud800"), "not valid JSON"),
    ],
}


async def test_each_way_of_spoiling_a_good_request_is_rejected(server, connect, wire):
    provider, request = connect(wire), ask(tools=[LOOKUP])
    await provider.call(after(request, await provider.call(request)))
    for spoil, reason in SPOILERS[wire]:
        body = copy.deepcopy(server.requests[1].body)
        spoil(body)
        with pytest.raises(Rejected, match=reason):
            read(wire, json.dumps(body))


@pytest.mark.parametrize("limit", [{"rpm": 2}, {"tpm": 250}, {"max_concurrency": 2}], ids=str)
async def test_limits_are_enforced_with_a_time_to_retry(server, connect, limit):
    async def answer_once_one_is_throttled(seen):
        while not server.outcomes["throttled"]:
            await asyncio.sleep(0.005)
        return Answer("Yes.")

    vars(server).update(limit, script=answer_once_one_is_throttled)
    provider = connect("openai-chat")
    ends = await asyncio.gather(*(provider.call(ask("x" * 400)) for _ in range(3)), return_exceptions=True)
    (error,) = [end for end in ends if isinstance(end, ProviderError)]
    assert error.kind == "throttled" and error.retry_after_seconds > 0
    assert server.input_tokens == 200
