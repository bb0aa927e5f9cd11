"""What may stand for the model: a function of any usual form, or a provider."""

import asyncio
import json
from types import SimpleNamespace

import anthropic
import httpx2
import openai
import pytest

import fleet
from fleet.core import backoff
from fleet.testing import ScriptedModel, call
from tests.support.provider_server import API_KEY, WIRES, Answer, ProviderServer
from tests.support.turns import look, play, texts

NESTED = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"at": "x"}'}}
FLAT = {"name": "look", "arguments": {"at": "x"}}


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running
        assert not running.rejected


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(backoff, "delay_ms", lambda *_: 5)


def runner_on(server, wire="openai-chat", **options):
    provider = {"anthropic": "anthropic", "openai-responses": "openai"}.get(wire)
    url = server.config(wire)["base_url"]
    return fleet.AgentRunner(
        **{"provider": provider, "model": "small", "base_url": url, "api_key": API_KEY} | options
    )


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "content": None, "tool_calls": [NESTED]},
        {"tool_calls": [FLAT]},
        {"text": "", "tool_calls": [{"name": "look", "args": {"at": "x"}}]},
        {"choices": [{"message": {"tool_calls": [NESTED]}, "finish_reason": "tool_calls"}]},
        {"message": {"content": "", "tool_calls": [{"function": FLAT}]}},
        SimpleNamespace(content="", tool_calls=[SimpleNamespace(**FLAT)]),
    ],
)
async def test_a_reply_is_read_in_any_usual_form(reply):
    result = await play(reply, reply, "Done.", tools=[look])
    assert ["saw x" in text for text in texts(result, "tool")] == [True, True]
    assert len({message["tool_call_id"] for message in result.messages if message["role"] == "tool"}) == 2


def tell(tools):
    return tools[0]["function"]["name"] if tools else "none"


async def asynchronous(messages, tools):
    return tell(tools)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda messages: "none", "none"),
        (lambda messages, model="small": model, "small"),
        (lambda messages, schemas: tell(schemas), "look"),
        (lambda messages, *, tools=None: tell(tools), "look"),
        (lambda messages, **more: tell(more["tools"]), "look"),
        (lambda *given: tell(given[1]), "look"),
        (asynchronous, "look"),
    ],
)
def test_the_function_gets_the_tools_if_it_takes_them(function, said):
    with fleet.AgentRunner(model_call=function, tools=[look]) as runner:
        assert runner.run_turn("Hello").final_text == said


def test_the_sdks_own_objects_are_replies(server):
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=API_KEY) as gpt,
        anthropic.Anthropic(base_url=server.url, api_key=API_KEY) as claude,
    ):
        server.script = lambda seen: Answer("Seen.", [("look", {})] if seen.tools and not seen.turns else [])
        for function, calls in [
            (
                lambda messages, tools: gpt.chat.completions.create(
                    model="m", messages=messages, tools=tools
                ),
                1,
            ),
            (lambda messages: gpt.responses.create(model="m", input=messages[1:], store=False), 0),
            (lambda messages: claude.messages.create(model="m", max_tokens=99, messages=messages[1:]), 0),
        ]:
            before = server.output_tokens
            result = fleet.AgentRunner(function, tools=[look]).run_turn("Hello")
            assert (result.final_text, result.usage.tool_calls) == ("Seen.", calls), result
            assert result.usage.output_tokens == server.output_tokens - before


@pytest.mark.parametrize(
    ("reply", "told"), [(None, "not a reply"), ({"x": 1}, "not a reply"), (KeyError("k"), "KeyError")]
)
async def test_a_broken_function_fails_the_turn_at_once(reply, told):
    result = await play(reply)
    assert result.stop_reason == "error" and told in result.error


async def test_a_passing_fault_is_tried_three_times_and_the_turn_can_be_resumed():
    assert (await play(ConnectionError(), TimeoutError(), "Done.")).ok
    model = ScriptedModel(call("look"), *[ConnectionError("down")] * 3, "Done.")
    runner = fleet.AgentRunner(model, tools=[look])
    failed = await runner.arun_turn("Hello")
    assert "3 times" in failed.error and "down" in failed.error
    resumed = await runner.arun_turn(state=failed.state())
    assert (resumed.ok, resumed.usage.tool_calls) == (True, 1)


async def test_a_fault_is_judged_passing_by_its_type_or_its_causes_and_not_by_its_name():
    class ConnectorMisconfigured(Exception):
        pass

    wrapped = RuntimeError("The gateway failed.")
    wrapped.__cause__ = httpx2.ReadTimeout("slow")
    unanswered = openai.APITimeoutError(httpx2.Request("POST", "http://127.0.0.1"))
    assert (await play(wrapped, unanswered, "Done.")).ok
    assert (await play(ConnectorMisconfigured())).error == "model_call raised ConnectorMisconfigured"


@pytest.mark.parametrize("wire", WIRES)
def test_a_provider_streams_and_is_priced(server, wire):
    events = []
    with runner_on(
        server, wire, tools=[look], price={"input": 2, "output": 10}, on_event=events.append
    ) as runner:
        result = runner.run_turn("Hello")
    assert result.ok and "".join(event.text for event in events) == result.final_text
    assert result.usage.cost_nanos == 2000 * server.input_tokens + 10_000 * server.output_tokens


@pytest.mark.parametrize("named", [{}, {"provider": "gateway"}])
def test_a_key_is_laid_over_the_projects_own_provider(server, tmp_path, monkeypatch, named):
    monkeypatch.setenv("https_proxy", server.url)  # so that a call to a maker's own API would stay here
    gateway = server.config("openai-chat", api_key="${UNSET_KEY}", classifications=["public"])
    unplaced = gateway | {"base_url": "${UNSET_URL}"}
    providers = {"gateway": gateway, "unplaced": unplaced}
    (tmp_path / "config.yaml").write_text(json.dumps({"providers": providers}))
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/clerk.agent.yaml").write_text("{name: clerk, provider: gateway, model: small}")
    with fleet.AgentRunner.from_project(tmp_path, "clerk", api_key=API_KEY, **named) as runner:
        assert runner.run_turn("Hello", classification="secret").stop_reason == "policy_blocked"
        assert runner.run_turn("Hello").ok and len(server.requests) == 1
    lost = fleet.AgentRunner.from_project(tmp_path, "clerk", api_key=API_KEY, provider="unplaced")
    with lost, pytest.raises(fleet.Refused, match=r"unplaced\.base_url|UNSET_URL"):
        lost.run_turn("Hello")


def test_a_key_for_an_unknown_provider_is_sent_nowhere():
    with pytest.raises(fleet.Refused, match="no provider 'antropic'"):
        fleet.AgentRunner(provider="antropic", model="small", api_key=API_KEY)


def test_a_bad_key_fails_at_once(server):
    with runner_on(server, api_key="not-the-right-key") as runner:
        assert "refused the API key" in runner.run_turn("Hello").error
    assert len(server.requests) == 1


def test_the_fallback_takes_over_after_three_failures(server):
    server.script = lambda seen: Answer(error="overloaded") if seen.model == "small" else "Done."
    with runner_on(server, fallback=["large"]) as runner:
        result = runner.run_turn("Hello")
    assert [(step.name, step.ok) for step in result.steps] == [("small", False)] * 3 + [("large", True)]


def test_one_runner_serves_blocking_code_and_any_number_of_loops(server):
    async def turns():
        async with runner:
            return [
                runner.run_turn("Hi"),
                *await asyncio.gather(runner.arun_turn("Hi"), runner.arun_turn("Hi")),
            ]

    with runner_on(server) as runner:
        assert [result.ok for result in (*asyncio.run(turns()), *asyncio.run(turns()))] == [True] * 6


def test_a_refused_account_moves_the_turn_to_its_fallback_and_a_denial_fails_it(server):
    server.script = lambda seen: Answer(error="no_credit") if seen.model == "small" else "Done."
    with runner_on(server, fallback=["large"]) as runner:
        assert [step.name for step in runner.run_turn("Hello").steps] == ["small", "large"]
        server.script = lambda seen: Answer(raw=b"<html></html>", status=403)
        assert "denied the request" in runner.run_turn("Hello").error
    assert len(server.requests) == 3
