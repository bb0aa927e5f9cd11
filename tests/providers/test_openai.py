"""The Responses API, and the many dialects of Chat Completions."""

import json

import pytest

from fleet.core.messages import Message
from fleet.providers.protocol import ProviderError
from tests.support.provider_calls import LOOKUP, after, answers, ask, listener
from tests.support.provider_server import Answer, Call


@pytest.fixture
def responses(connect):
    return connect("openai-responses")


@pytest.fixture
def chat(connect):
    return connect("openai-chat")


def completion(message, reason="stop", **more):
    return Answer(raw={"choices": [{"message": message, "finish_reason": reason}], **more})


def chunks(*deltas, reason="stop"):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return Answer(raw=[*events, {"choices": [{"finish_reason": reason}]}, "[DONE]"])


def function(arguments, name="lookup", **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def said(text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": f"msg_{phase}", "type": "message", "role": "assistant", "phase": phase, "content": content}


async def test_responses_stores_nothing_and_replays_whole_items(server, responses, streamed):
    answers(server, Answer("Looking.", [Call("lookup")]))
    request = ask(tools=[LOOKUP])
    await responses.call(after(request, await responses.call(request, listener(streamed))))
    body = server.requests[1].body
    reasoning, message, call = body["input"][1:4]
    assert body["store"] is False and body["tools"][0]["strict"] is False
    assert [item["id"].partition("_")[0] for item in (reasoning, message, call)] == ["rs", "msg", "fc"]
    assert message["phase"] == "commentary"


async def test_commentary_is_replayed_but_is_not_part_of_the_answer(server, responses):
    output = [said("Let me see.", "commentary"), said('{"a": 1}', "final_answer")]
    answers(server, Answer(raw={"status": "completed", "output": output}))
    reply = await responses.call(ask())
    await responses.call(after(ask(), reply, Message.user("More.")))
    assert reply.message.text == '{"a": 1}'
    assert server.requests[1].body["input"][1:3] == output


async def test_reasoning_that_can_no_longer_be_decrypted_is_given_up(server, responses):
    stale = {"id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": "of another account"}
    answers(server, Answer(raw={"status": "completed", "output": [stale, said("Hi.", "final_answer")]}))
    request = ask()
    for _ in range(3):
        request = after(request, await responses.call(request), Message.user("More."))
    assert [entry.outcome for entry in server.requests] == ["raw", "rejected", "answered", "answered"]


@pytest.mark.parametrize(
    ("code", "kind"), [("server_error", "overloaded"), ("invalid_prompt", "bad_request")]
)
async def test_a_failed_response_is_an_error(server, responses, streamed, code, kind):
    body = {"status": "failed", "output": [], "error": {"code": code, "message": "No."}}
    answers(server, Answer(raw=[{"type": "response.failed", "response": body}] if streamed else body))
    with pytest.raises(ProviderError) as caught:
        await responses.call(ask(), listener(streamed))
    assert (caught.value.kind, caught.value.maybe_billed) == (kind, True)


async def test_responses_caching_can_be_switched_off(server, responses):
    await responses.call(ask(prompt_cache="off"))
    assert server.requests[0].body["prompt_cache_options"] == {"mode": "explicit"}


@pytest.mark.parametrize("wire", ["openai-responses", "openai-chat"])
async def test_temperature_is_dropped_for_a_model_that_has_none_but_a_bad_one_is_reported(
    server, connect, wire
):
    provider = connect(wire)
    answers(server, Answer(error="bad_request", message="Invalid 'temperature': above the maximum."))
    with pytest.raises(ProviderError, match="above the maximum"):
        await provider.call(ask(temperature=9))
    answers(server, Answer(error="bad_request", message="Unsupported parameter: 'temperature'."))
    await provider.call(ask(temperature=0.5))
    assert [entry.body.get("temperature") for entry in server.requests] == [9, 0.5, None]


async def test_the_cap_goes_by_the_name_that_the_server_honours(server, connect):
    refusal = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    answers(server, Answer(error="bad_request", message=refusal))
    await connect("openai-chat").call(ask(max_tokens=50))
    await connect("openai-chat", max_tokens_field="max_completion_tokens").call(ask(max_tokens=50))
    caps = [{name: cap for name, cap in entry.body.items() if "max" in name} for entry in server.requests]
    assert caps == [{"max_tokens": 50}, {"max_completion_tokens": 50}, {"max_completion_tokens": 50}]


async def test_a_model_that_needs_responses_for_tools_says_so(server, chat):
    answers(
        server, Answer(error="bad_request", message="Function tools need reasoning off. Use /v1/responses.")
    )
    with pytest.raises(ProviderError, match="kind to openai-responses"):
        await chat.call(ask(tools=[LOOKUP]))


async def test_missing_and_repeated_ids_are_minted_and_odd_arguments_accepted(server, chat):
    calls = [function({"id": "7"}), function("", id="c"), function('{"id": ', id="c"), function(None, id="")]
    answers(server, *[completion({"tool_calls": calls})] * 2)
    request, ids = ask(tools=[LOOKUP]), set()
    for _ in range(2):
        reply = await chat.call(request)
        assert reply.stop == "tool_calls"
        assert [call.arguments for call in reply.message.tool_calls] == ['{"id":"7"}', "{}", '{"id": ', "{}"]
        ids |= {call.id for call in reply.message.tool_calls}
        request = after(request, reply)
    await chat.call(request)
    assert len(ids) == 8 and not server.rejected


FIRST, SECOND = '{"id":"1"}', '{"id":"2"}'
DIALECTS = {
    "no index": [function('{"id":', id="a"), function(SECOND, id="b"), function('"1"}', None, id="a")],
    "no index or id": [function('{"id":'), function('"1"}', None), function(SECOND)],
    "one index for all": [function(FIRST, id="a", index=0), function(SECOND, id="b", index=0)],
    "interleaved": [
        function('{"id":', id="a", index=0),
        function(SECOND, id="b", index=1),
        function('"1"}', None, index=0),
    ],
    "name repeated": [
        function('{"id":', id="a", index=0),
        function('"1"}', id="a", index=0),
        function("", id="a", index=0),
        function({"id": "2"}, id="b", index=1),
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_streamed_calls_are_put_together_in_every_dialect(server, chat, dialect):
    answers(server, chunks(*({"tool_calls": [fragment]} for fragment in DIALECTS[dialect])))
    reply = await chat.call(ask(tools=[LOOKUP]), listener(True))
    assert reply.stop == "tool_calls"
    assert [(call.name, call.arguments) for call in reply.message.tool_calls] == [
        ("lookup", FIRST),
        ("lookup", SECOND),
    ]


async def test_signatures_and_reasoning_fields_are_echoed(server, chat, streamed):
    signature = {"google": {"thought_signature": "c2ln"}}
    message = {"reasoning_content": "Hmm.", "tool_calls": [function("{}", id="a", extra_content=signature)]}
    answers(server, chunks(message) if streamed else completion(message))
    request = ask(tools=[LOOKUP])
    await chat.call(after(request, await chat.call(request, listener(streamed))))
    echoed = server.requests[1].body["messages"][1]
    assert (echoed["reasoning_content"], echoed["tool_calls"][0]["extra_content"]) == ("Hmm.", signature)


@pytest.mark.parametrize(
    ("written", "thinking", "text"),
    [
        ("\n<think>a < b</think>\n\nYes.", "a < b", "Yes."),
        ("<thinker> uses <think></think>", "", "<thinker> uses <think></think>"),
        ("<th", "", "<th"),
    ],
)
async def test_inline_thinking_is_kept_out_of_the_answer(server, chat, written, thinking, text):
    answers(server, chunks(*({"content": letter} for letter in written)))
    deltas = {"text": "", "thinking": ""}
    reply = await chat.call(ask(), lambda kind, piece: deltas.update({kind: deltas[kind] + piece}))
    assert (reply.message.text, deltas) == (text, {"text": text, "thinking": thinking})


async def test_usage_is_read_in_every_dialect(server, chat):
    for usage, expected in [
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": None}, (9, 2, 0)),
        ({"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 31}, (9, 22, 0)),
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}, (9, 2, 4)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 9}, None),
    ]:
        answers(server, completion({"content": "Hi."}, usage=usage))
        read = (await chat.call(ask())).usage
        assert (read and (read.input_tokens, read.output_tokens, read.cache_read_tokens)) == expected


async def test_a_server_that_does_not_stream_still_reaches_the_listener(server, chat):
    answers(server, completion({"content": "All at once."}))
    deltas = []
    await chat.call(ask(), lambda kind, piece: deltas.append(piece))
    assert deltas == ["All at once."]


async def test_a_finished_reply_is_kept_when_the_connection_drops_before_its_usage(server, chat):
    answers(server, Answer(raw=chunks({"content": "Whole."}).raw[:-1], fault="drop"))
    reply = await chat.call(ask(), listener(True))
    assert (reply.message.text, reply.stop, reply.usage) == ("Whole.", "answered", None)


async def test_events_survive_comments_crlf_and_any_split(server, chat):
    event = json.dumps(
        {"choices": [{"delta": {"content": "é"}, "finish_reason": "stop"}]}, ensure_ascii=False
    )
    wire = f": keep-alive\r\n\r\ndata:{event}\r\n\r\ndata: [DONE]".encode()
    answers(server, Answer(raw=[bytes([byte]) for byte in wire]))
    assert (await chat.call(ask(), listener(True))).message.text == "é"


async def test_a_schema_never_stops_a_local_model_from_calling_tools(server, chat):
    schema = {**LOOKUP.parameters, "additionalProperties": False}
    await chat.call(ask(tools=[LOOKUP], output_schema=schema))
    await chat.call(ask(output_schema=schema))
    assert ["response_format" in entry.body for entry in server.requests] == [False, True]
