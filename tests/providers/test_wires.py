"""What holds on every wire, with the real SDKs against the strict test provider."""

import asyncio
import gzip
import json
import re
from base64 import b64encode
from dataclasses import replace

import pytest

from fleet.core.messages import Document, Image, Message, Opaque, Text, ToolCall
from fleet.core.plans import Route, ToolSpec
from fleet.providers.protocol import ProviderError
from fleet.providers.tokens import input_bounds
from fleet.toolkit.arguments import parse_arguments
from fleet.toolkit.protocol import ToolError
from tests.support.provider_calls import LOOKUP, after, answers, ask, listener, result
from tests.support.provider_replies import error_body
from tests.support.provider_server import WIRES, Answer, Call

CLOSED = {
    "type": "object",
    "properties": {"label": {"type": "string", "enum": ["a", "b"]}},
    "required": ["label"],
    "additionalProperties": False,
}


async def test_a_tool_using_turn_is_accepted_and_its_usage_equals_the_bill(server, connect, wire, streamed):
    server.tool_calls = 2
    provider, request, stops = connect(wire), ask(system="Be brief.", tools=[LOOKUP]), []
    for _ in range(3):
        reply = await provider.call(request, listener(streamed))
        billed = server.requests[-1]
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (
            billed.input_tokens,
            billed.output_tokens,
        )
        assert billed.input_tokens <= input_bounds(request)[0]
        assert billed.body.get("stream", False) is streamed
        stops.append(reply.stop)
        request = after(request, reply)
    assert stops == ["tool_calls", "tool_calls", "answered"]
    assert (reply.message.text, reply.message.origin) == ("Done after 2 tool calls.", "local/small")
    assert (billed.seen.system, billed.seen.tool_results) == ("Be brief.", ["shipped", "shipped"])
    assert server.outcomes == {"answered": 3}


async def test_deltas_add_up_to_the_reply(server, connect, wire):
    text = "one\u2028two\nthree \x85 größer 😀 " * 3
    answers(server, Answer(text, thinking="Let me think it over."))
    deltas = {"text": [], "thinking": []}
    reply = await connect(wire).call(ask(), lambda kind, piece: deltas[kind].append(piece))
    assert "".join(deltas["text"]) == reply.message.text == text
    assert len(deltas["text"]) > 1
    assert "".join(deltas["thinking"]) == ("" if wire == "openai-chat" else "Let me think it over.")


async def test_several_calls_in_one_reply_keep_their_order_and_arguments(server, connect, wire, streamed):
    given = [{"id": "é"}, {}, {"id": 123456789012345678901234567890}]
    answers(server, Answer("Looking.", [Call("lookup", arguments) for arguments in given]))
    provider, request = connect(wire), ask(tools=[LOOKUP])
    reply = await provider.call(request, listener(streamed))
    assert [json.loads(call.arguments) for call in reply.message.tool_calls] == given
    assert (await provider.call(after(request, reply))).stop == "answered"
    assert not server.rejected


@pytest.mark.parametrize(
    ("given", "stop"), [("truncated", "truncated"), ("refused", "refused"), ("some_new_reason", "invalid")]
)
async def test_a_reply_that_did_not_end_well_carries_no_tool_call(
    server, connect, wire, streamed, given, stop
):
    answers(server, Answer("Partly", [Call("lookup", {"id": "7"})], stop=given))
    provider, request = connect(wire), ask(tools=[LOOKUP])
    reply = await provider.call(request, listener(streamed))
    assert (reply.stop, reply.message.tool_calls) == (stop, ())
    assert reply.usage.output_tokens == server.output_tokens
    await provider.call(after(request, reply, Message.user("Go on.")))
    assert not server.rejected


@pytest.mark.parametrize(
    ("arguments", "told"),
    [('{"id": NaN}', "not a finite number"), ('{"id":' * 150 + "1" + "}" * 150, "100 levels")],
    ids=["NaN", "deep"],
)
async def test_arguments_that_cannot_be_kept_fail_only_their_call(
    server, connect, wire, streamed, arguments, told
):
    answer = Answer(tool_calls=[Call("lookup", arguments), Call("lookup", {"id": "7"})])
    if wire == "anthropic" and not streamed:  # the test provider would write NaN as null
        calls = [
            {"type": "tool_use", "name": "lookup", "input": given}
            for given in (json.loads(arguments), {"id": "7"})
        ]
        answer = Answer(raw=json.dumps({"stop_reason": "tool_use", "content": calls}).encode())
    answers(server, answer)
    provider, request = connect(wire), ask(tools=[LOOKUP])
    reply = await provider.call(request, listener(streamed))
    bad, good = reply.message.tool_calls
    with pytest.raises(ToolError, match=told):
        parse_arguments(LOOKUP, bad.arguments)
    assert parse_arguments(LOOKUP, good.arguments) == {"id": "7"}
    assert (await provider.call(after(request, reply))).stop == "answered"


async def test_a_providers_cookies_are_never_sent_back(server, connect, wire):
    answers(server, Answer(raw={}, status=429, headers={"Set-Cookie": "visitor=1"}))
    provider = connect(wire)
    with pytest.raises(ProviderError):
        await provider.call(ask())
    await provider.call(ask())
    assert "Cookie" not in server.requests[1].seen.headers


async def test_a_login_in_the_address_is_sent_as_basic_authentication(server, connect, wire):
    server.api_key = None
    base_url = server.config(wire)["base_url"].replace("://", "://user:p%40ss@")
    await connect(wire, base_url=base_url).call(ask())
    assert server.requests[0].seen.headers["Authorization"] == f"Basic {b64encode(b'user:p@ss').decode()}"


async def test_a_compressed_reply_is_read(server, connect, wire):
    provider = connect(wire)
    await provider.call(ask())
    assert server.requests[0].seen.headers["Accept-Encoding"] == "gzip, deflate"
    _, body = error_body(wire, "bad_request", "Said in gzip.")
    raw = gzip.compress(json.dumps(body).encode())
    answers(server, Answer(raw=raw, status=400, headers={"Content-Encoding": "gzip"}))
    with pytest.raises(ProviderError, match="Said in gzip"):
        await provider.call(ask())


async def test_the_output_cap_reaches_the_provider(server, connect, wire):
    answers(server, Answer("word " * 100))
    reply = await connect(wire).call(ask(max_tokens=20))
    assert (reply.stop, reply.usage.output_tokens) == ("truncated", 20)


async def test_a_billed_reply_with_no_text_can_be_followed_up(server, connect, wire):
    answers(server, Answer(""))
    provider, request = connect(wire), ask()
    reply = await provider.call(request)
    assert (reply.stop, reply.message.text) == ("no_answer", "")
    await provider.call(after(request, reply, Message.user("Well?")))
    assert not server.rejected


async def test_cached_tokens_are_counted_inside_the_input(server, connect, wire, streamed):
    answers(server, Answer("Yes.", cache_read_tokens=60, cache_write_tokens=30))
    usage = (await connect(wire).call(ask("x" * 400), listener(streamed))).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (100, 60, 30)


async def test_missing_usage_is_unknown_and_not_zero(server, connect, wire, streamed):
    answers(server, Answer("Yes.", report_usage=False))
    assert (await connect(wire).call(ask(), listener(streamed))).usage is None


async def test_lone_surrogates_and_nuls_break_nothing_in_either_direction(server, connect, wire, streamed):
    answers(server, Answer("a\ud83db\x00c\ud83d"))
    deltas = []
    on_delta = (lambda kind, piece: deltas.append(piece) if kind == "text" else None) if streamed else None
    reply = await connect(wire).call(ask("x\udc00y\x00z"), on_delta)
    assert server.requests[0].seen.last_user == "x\ufffdy\x00z"
    assert reply.message.text == "a\ufffdb\x00c\ufffd"
    assert "".join(deltas) == (reply.message.text if streamed else "")


async def test_a_surrogate_pair_split_between_deltas_is_one_character(server, connect, wire):
    answers(server, Answer("abcd\ud83d\ude00e", thinking=None))
    deltas = []
    reply = await connect(wire).call(ask(), lambda kind, piece: deltas.append(piece))
    assert "".join(deltas) == reply.message.text == "abcd😀e"


async def test_an_untidy_transcript_is_accepted_and_loses_no_text(server, connect, wire):
    calls = (ToolCall("functions.a:0", "a.b", "{broken"), ToolCall("c2", "lookup", "{}"))
    request = ask(
        Message("system", (Text("Rule two."),)),
        Message("user", (Text("one"), Text("  "), Text("two"))),
        "three",
        Message("assistant", (Text("\n"), *calls)),
        Message("system", (Text("Hurry."),)),
        result("functions.a:0", ""),
        result("stray", "left over"),
        Message("assistant", ()),
        Message("assistant", (ToolCall("c2", "lookup", "{}"),)),
        result("c2", "again"),
        Message("assistant", (Text("Done."),)),
        " ",
        system="Rule one.",
        tools=[LOOKUP],
    )
    await connect(wire).call(request)
    seen = server.requests[0].seen
    assert seen.system == "Rule one.\n\nRule two."
    assert seen.user_texts == ["one\n\ntwo\n\nthree", "Hurry.\n\n[Result of lookup]\nleft over", "(empty)"]
    assert seen.tool_results == ["(empty)", "This call did not run.", "again"]


async def test_tool_history_is_accepted_when_the_agent_has_no_tools(server, connect, wire):
    provider, request = connect(wire), ask(tools=[LOOKUP])
    request = after(request, await provider.call(request))
    assert (await provider.call(replace(request, tools=()))).stop == "answered"
    assert b"shipped" in server.requests[-1].raw
    assert not server.rejected


async def test_a_pdf_is_sent_as_a_document_and_held_for_by_its_pages(server, connect, wire):
    pdf = Document("data:application/pdf;base64," + "QUJD" * 100_000, "a.pdf", pages=3, text_bytes=6000)
    request = ask(Message("user", (pdf, Text("Sum it up."))))
    await connect(wire).call(request)
    [sent] = server.requests
    assert sent.seen.entries[0].text.endswith("QUJD" * 100_000) and sent.seen.entries[1].text == "Sum it up."
    kind = {"anthropic": "document", "openai-chat": "file", "openai-responses": "input_file"}[wire]
    assert re.search(f'"type": ?"{kind}"', sent.raw.decode())
    most, likely = input_bounds(request)
    assert 6000 < likely < 7000 and 30_000 < most < 35_000


async def test_images_are_sent_in_their_place(server, connect, wire):
    parts = (Image("data:image/png;base64,QUJD"), Text("Compare."), Image("https://example.com/a.png", "low"))
    request = ask(Message("user", parts))
    reply = await connect(wire).call(request)
    entries = server.requests[0].seen.entries
    assert [entry.kind for entry in entries] == ["image", "text", "image"]
    assert entries[0].text.endswith("QUJD") and entries[2].text == "https://example.com/a.png"
    assert reply.usage.input_tokens <= input_bounds(request)[0]


async def test_a_tool_name_that_the_api_refuses_is_mapped_there_and_back(server, connect, wire):
    names = ["files.read/" + "x" * 80, "files.read/" + "x" * 81]
    provider, request = connect(wire), ask(tools=[ToolSpec(name, "", {}) for name in names])
    reply = await provider.call(request)
    assert reply.message.tool_calls[0].name == names[0]
    await provider.call(after(request, reply))
    assert len(server.requests[1].seen.tools) == 2


@pytest.mark.parametrize("second", WIRES)
async def test_a_fallback_model_gets_the_transcript_without_the_first_ones_reasoning(
    server, connect, wire, second
):
    request = ask(tools=[LOOKUP])
    request = after(request, await connect(wire).call(request))
    reply = await connect(second).call(replace(request, route=Route("local", "other")))
    assert reply.stop == "answered"
    assert [entry.kind for entry in server.requests[1].seen.entries] == ["text", "call", "result"]


@pytest.mark.parametrize("wire", ["anthropic", "openai-responses"])
async def test_reasoning_is_replayed_intact_and_counted_at_its_full_length(server, connect, wire, streamed):
    answers(server, Answer(tool_calls=[Call("lookup")], thinking="", output_tokens=4000))
    provider, request = connect(wire), ask(tools=[LOOKUP])
    reply = await provider.call(request, listener(streamed))
    following = after(request, reply)
    await provider.call(following)
    assert isinstance(reply.message.parts[0], Opaque)
    assert json.dumps(reply.message.parts[0].block, separators=(",", ":")) in server.requests[1].raw.decode()
    assert input_bounds(following)[0] > input_bounds(request)[0] + 4000


async def test_structured_output_is_asked_for_only_where_the_schema_fits(server, connect, wire):
    provider = connect(wire)
    await provider.call(ask(output_schema=CLOSED))
    await provider.call(ask(output_schema={**CLOSED, "additionalProperties": True}))
    assert [b"json_schema" in entry.raw for entry in server.requests] == [True, False]
    assert not server.rejected


async def test_a_model_without_structured_output_is_asked_for_it_once(server, connect, wire):
    refusal = Answer(error="bad_request", message="output_config.format or response_format is not supported")
    server.script = lambda seen: refusal if "json_schema" in str(seen.body) else Answer("{}")
    provider = connect(wire)
    for _ in range(2):
        assert (await provider.call(ask(output_schema=CLOSED))).stop == "answered"
    assert [entry.outcome for entry in server.requests] == ["bad_request", "answered", "answered"]


async def test_effort_and_temperature_go_where_each_api_takes_them(server, connect, wire):
    await connect(wire).call(ask(effort="minimal", temperature=0))
    body = server.requests[0].body
    expected = {
        "anthropic": {"output_config": {"effort": "low"}, "temperature": None, "thinking": None},
        "openai-responses": {"reasoning": {"effort": "minimal"}, "temperature": 0},
        "openai-chat": {"reasoning_effort": "minimal", "temperature": 0},
    }[wire]
    assert {name: body.get(name) for name in expected} == expected


async def test_calls_in_flight_are_not_capped_by_the_connection_pool(server, connect, wire):
    wanted, everyone = 130, asyncio.Event()

    async def wait_for_everyone(seen):
        if server.in_flight == wanted:
            everyone.set()
        await everyone.wait()
        return "Here."

    server.script = wait_for_everyone
    provider = connect(wire)
    await asyncio.gather(*(provider.call(ask(timeout_seconds=30)) for _ in range(wanted)))
    assert server.peak_in_flight == wanted
