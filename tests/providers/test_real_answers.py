"""Replies as compatible servers really send them: a usable one is used, and no other passes for an answer."""

import json
from contextlib import suppress

import pytest

import fleet
from fleet.core.events import ModelAnswered
from fleet.core.messages import Message, ToolCall
from fleet.core.plans import Route
from fleet.core.usage import Usage
from fleet.providers.protocol import BatchOutcome, ProviderError
from fleet.providers.settings import ProviderSettings
from fleet.providers.translation import read_batched
from fleet.store.codec import deserialise, serialise
from fleet.testing import ScriptedModel, call
from tests.support.provider_calls import LOOKUP, after, answers, ask, listener, result
from tests.support.provider_server import Answer, Call
from tests.support.turns import edit

ID = '{"id":"7"}'


def chat(streamed, message, reason="stop", choice=(), **more):
    whole = {"delta" if streamed else "message": message, "finish_reason": reason, **dict(choice)}
    body = {"choices": [whole], **more}
    return Answer(raw=[body, "[DONE]"] if streamed else body)


def calling(arguments=ID, name="lookup", **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


PARTS = [
    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
    {"type": "text", "text": "Yes."},
]
TEXTS = [
    ({"content": PARTS}, "stop", "Yes."),
    ({"content": ["Ye", {"text": "s."}]}, "STOP", "Yes."),
    ({"content": "Yes.", "tool_calls": [calling("", "")], "refusal": ""}, None, "Yes."),
    ({"content": "No.\n</think>\n\nYes."}, "", "Yes."),
    ({"content": "No.</think>Yes."}, "eos", "Yes."),
    ({"content": "<thought>No.</thought>Yes."}, "stop", "Yes."),
    *(
        ({"content": text}, "stop", text)
        for text in (
            "End with </think> and go on.",
            '{"tag": "a</think>b"}',
            "Write `<tool_call>` for lookup.",
        )
    ),
]
CALLS = [
    ({"function_call": calling()["function"]}, "function_call"),
    ({"tool_calls": [calling(json.dumps(ID))]}, None),
    ({"tool_calls": [calling(name="functions.lookup")]}, "tool_use"),
    ({"tool_calls": [calling(name="lookup<|channel|>commentary")]}, "stop"),
    ({"tool_calls": [{"name": "lookup", "arguments": {"id": "7"}}]}, "stop"),
    ({"tool_calls": [calling(id="a", index=0)] * 2}, "tool_calls"),
]
NOT_ANSWERS = [
    ({"content": None}, "stop", "no_answer"),
    ({"content": " \n", "reasoning_content": "Hm."}, "stop", "no_answer"),
    ({"content": "<think>Hm."}, "stop", "no_answer"),
    ({"content": "Let me look."}, "tool_calls", "no_answer"),
    ({"content": f'Well.\n<tool_call>\n{{"name": "lookup", "arguments": {ID}}}'}, "stop", "no_answer"),
    ({"content": f'```json\n{{"name": "lookup", "parameters": {ID}}}\n```'}, "stop", "no_answer"),
    ({"content": f"[TOOL_CALLS]lookup{ID}"}, "stop", "no_answer"),
    ({}, "MALFORMED_FUNCTION_CALL", "no_answer"),
    (None, "content_filter", "refused"),
    ({"content": [{"type": "refusal", "refusal": "No."}]}, "stop", "refused"),
    ({"content": "Part"}, "MAX_TOKENS", "truncated"),
]


async def test_whatever_is_a_usable_answer_is_used(server, connect, streamed):
    provider, request = connect("openai-chat"), ask(tools=[LOOKUP])
    for message, reason, text in TEXTS:
        answers(server, chat(streamed, message, reason))
        reply = await provider.call(request, listener(streamed))
        assert (reply.stop, reply.message.text) == ("answered", text), message
    for message, reason in CALLS:
        answers(server, chat(streamed, message, reason))
        reply = await provider.call(request, listener(streamed))
        assert [(made.name, made.arguments) for made in reply.message.tool_calls] == [("lookup", ID)], message


async def test_nothing_else_passes_for_one(server, connect, streamed):
    provider, request = connect("openai-chat"), ask(tools=[LOOKUP], max_tokens=16)
    part = {"content": "Part"}
    for answer, stop in [
        *((chat(streamed, message, reason), stop) for message, reason, stop in NOT_ANSWERS),
        (chat(streamed, part, choice={"native_finish_reason": "RECITATION"}), "refused"),
        (chat(streamed, part, None, usage={"prompt_tokens": 9, "completion_tokens": 16}), "truncated"),
    ]:
        answers(server, answer)
        assert (await provider.call(request, listener(streamed))).stop == stop, answer.raw
    for answer in (chat(streamed, part, "abort"), chat(streamed, part, choice={"error": {"code": 502}})):
        answers(server, answer)
        with pytest.raises(ProviderError):
            await provider.call(request, listener(streamed))


@pytest.mark.parametrize(
    "pieces", [["{}", '{"id":', '"7"}'], ['{"id', '{"id":"7', ID], ['{"id":', '"7"}', ID]]
)
async def test_streamed_arguments_that_repeat_themselves_make_one_call(server, connect, pieces):
    fragments = [calling(piece, None if n else "lookup", index=0) for n, piece in enumerate(pieces)]
    answers(
        server, Answer(raw=[*({"choices": [{"delta": {"tool_calls": [f]}}]} for f in fragments), "[DONE]"])
    )
    reply = await connect("openai-chat").call(ask(tools=[LOOKUP]), listener(True))
    assert [made.arguments for made in reply.message.tool_calls] == [ID]


async def test_calls_run_although_a_gateway_says_that_the_turn_ended(server, connect, streamed):
    answers(server, Answer("Let me look.", [Call("lookup", ID)], stop="end_turn"))
    reply = await connect("anthropic").call(ask(tools=[LOOKUP]), listener(streamed))
    assert (reply.stop, [made.arguments for made in reply.message.tool_calls]) == ("tool_calls", [ID])


async def test_blocks_that_share_an_index_or_get_anothers_deltas_are_kept_apart(server, connect):
    def start(**block):
        return {"type": "content_block_start", "index": 0, "content_block": block}

    def delta(**piece):
        return {"type": "content_block_delta", "index": 0, "delta": piece}

    first, second = (start(type="tool_use", id=name, name="lookup", input={}) for name in "ab")
    events = [
        *({"type": "message_start", "message": {}}, start(type="text", text=""), delta(thinking="Hm.")),
        *(delta(text="Let me "), first, first, delta(text="look."), delta(partial_json=ID)),
        *(second, delta(partial_json='{"id":"8"}')),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    answers(server, Answer(raw=events))
    said = (await connect("anthropic").call(ask(tools=[LOOKUP]), listener(True))).message
    assert (said.text, [made.arguments for made in said.tool_calls]) == ("Let me look.", [ID, '{"id":"8"}'])


@pytest.mark.parametrize(
    ("asked", "said", "counts", "warning"),
    [
        ("Well?", "It was a dark and stormy", (9, 16), "may be cut short"),
        ("Well?", "It was a dark and stormy night.", (9, 15), None),
        ("Well?", '{"weather": "dark and stormy"}', (9, 16), None),
        ("word " * 3000, "Yes.", (2050, 2), "only part of the request"),
        ("word " * 3000, "Yes.", (3000, 2), None),
        ("word" + " " * 30_000, "Yes.", (1000, 2), None),
    ],
    ids=["at the cap", "under it", "whole JSON", "half read", "all read", "mostly spaces"],
)
async def test_a_cut_that_only_the_token_counts_show_is_a_warning(server, asked, said, counts, warning):
    usage = dict(zip(("prompt_tokens", "completion_tokens"), counts, strict=True))
    answers(server, chat(False, {"content": said}, usage=usage))
    options = {name: server.config("openai-chat")[name] for name in ("base_url", "api_key")}
    async with fleet.AgentRunner(provider="openai-chat", model="m", max_tokens=16, **options) as runner:
        turn = await runner.arun_turn(asked)
    assert (turn.final_text, [warning in text for text in turn.warnings]) == (said, [True] if warning else [])


def spoilt(body):
    """Copies of the body, in each of which one value has a type or size that it should not."""
    yield from (None, "x", 7, 2**32 - 1, [], ["x"], {"x": 1})
    if isinstance(body, dict):
        yield from ({**body, name: other} for name, inner in body.items() for other in spoilt(inner))
    elif isinstance(body, list):
        yield from (
            [*body[:n], other, *body[n + 1 :]] for n, inner in enumerate(body) for other in spoilt(inner)
        )


async def test_no_odd_field_crashes_a_run_or_is_stored_unreadably_or_empties_a_budget(server, connect, wire):
    answers(server, Answer("Let me look.", [Call("lookup", ID)]))
    request = ask(tools=[LOOKUP])
    for body in spoilt((await connect(wire).call(request)).body):
        with suppress(ProviderError):
            outcome = BatchOutcome(json.dumps(body))
            reply = read_batched(ProviderSettings("local", wire), request, frozenset(), outcome)
            event = ModelAnswered(reply.message, reply.stop, reply.usage or Usage(), detail=reply.detail)
            assert deserialise(ModelAnswered, serialise(event)).usage.total_tokens < 1000, body


def test_an_error_inside_a_batched_reply_keeps_its_usage_and_its_words():
    def failure(body):
        outcome = BatchOutcome(json.dumps(body), request_id="req-1")
        with pytest.raises(ProviderError) as raised:
            read_batched(ProviderSettings("local", "openai-chat"), ask(), frozenset(), outcome)
        return raised.value

    usage = {"prompt_tokens": 70, "completion_tokens": 3}
    failed = failure({"choices": [{"error": {"code": "content_filter"}}], "usage": usage})
    assert (failed.kind, failed.usage.total_tokens, failed.request_id) == ("bad_request", 73, "req-1")
    assert "Too long" in str(failure({"code": "context_length_exceeded", "message": "Too long."}))


async def test_a_completed_response_with_an_incomplete_message_is_truncated(server, connect):
    message = {"type": "message", "status": "incomplete", "content": "It was a dark and"}
    answers(server, Answer(raw={"status": "completed", "incomplete_details": None, "output": [message]}))
    assert (await connect("openai-responses").call(ask())).stop == "truncated"


async def test_an_answer_that_was_counted_as_no_tokens_is_not_free(server, connect):
    answers(server, chat(False, {"content": "Yes."}, usage={"prompt_tokens": 9, "completion_tokens": 0}))
    assert (await connect("openai-chat").call(ask())).usage is None


async def test_a_reply_that_thinking_cut_short_says_so(server, connect, wire):
    answers(server, Answer(stop="truncated"))
    assert "thinking used up" in (await connect(wire).call(ask())).detail


DEMANDS = {
    "Function call is missing a thought_signature in functionCall parts.": lambda message: message[
        "tool_calls"
    ][0].get("extra_content"),
    "The `reasoning_content` in the thinking mode must be passed back to the API.": lambda message: (
        message.get("reasoning_content")
    ),
    "Tool call id was toolu_1 but must be a-z, A-Z, 0-9, with a length of 9.": lambda message: message[
        "tool_calls"
    ][0]["id"].isalnum(),
}


@pytest.mark.parametrize("demand", DEMANDS, ids=["Gemini", "DeepSeek", "Mistral"])
async def test_a_fallback_takes_over_another_models_calls(server, connect, demand):
    refusal = Answer(error="bad_request", message=demand)
    server.script = lambda seen: "Done." if DEMANDS[demand](seen.body["messages"][1]) else refusal
    earlier = Message("assistant", (ToolCall("toolu_1", "lookup", ID),), "anthropic/claude")
    provider, request = connect("openai-chat"), ask("Where?", earlier, result("toolu_1"), tools=[LOOKUP])
    for _ in range(2):
        await provider.call(request)
    assert [entry.outcome for entry in server.requests] == ["bad_request", "answered", "answered"]


async def test_empty_reasoning_goes_back_as_it_came(server, connect, streamed):
    answers(server, chat(streamed, {"reasoning_content": "", "tool_calls": [calling()]}))
    provider, request = connect("openai-chat"), ask(tools=[LOOKUP])
    await provider.call(after(request, await provider.call(request, listener(streamed))))
    assert server.requests[1].body["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("model", "cache", "markers"),
    [("anthropic/claude-x", "auto", 1), ("claude-x", "on", 2), ("claude-x", "off", 0), ("small", "on", 0)],
)
async def test_claude_behind_a_chat_gateway_gets_cache_markers(server, connect, model, cache, markers):
    await connect("openai-chat").call(
        ask(route=Route("local", model), system="Be brief.", prompt_cache=cache)
    )
    assert server.requests[0].raw.count(b"cache_control") == markers


async def test_an_empty_reply_is_asked_for_again_without_repeating_the_tools():
    model = ScriptedModel(call("edit"), "", "<think>Hm.</think>", "Done.")
    async with fleet.AgentRunner(model, tools=[edit]) as runner:
        turn = await runner.arun_turn("Edit.")
    assert (turn.output, turn.usage.tool_calls, turn.nudges) == ("Done.", 1, {"no_answer": 2})


async def test_the_third_empty_reply_fails_the_turn(server, wire):
    server.script = lambda seen: ""
    options = {name: server.config(wire)[name] for name in ("base_url", "api_key")}
    async with fleet.AgentRunner(provider=wire, model="m", **options) as runner:
        turn = await runner.arun_turn("Well?")
    assert (turn.stop_reason, turn.usage.model_calls) == ("invalid_output", 3)
    assert "no answer in 3 replies" in turn.error and not server.rejected
