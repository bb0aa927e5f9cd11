import asyncio
import json
import re
import sys
import threading
from pathlib import Path

import pytest
import yaml

import fleet
from fleet.testing import ScriptedModel, call
from tests.support.turns import edit, look, play, prove, texts

EMAIL = "ada@example.org"


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @fleet.tool(approval=True)
    def send(to: str) -> str:
        sent.append(to)
        return f"Sent to {to}."

    return send


def stored(result):
    return json.loads(json.dumps(result.state()))


def placeholder(request):
    return re.search(r"<EMAIL_\w+>", json.dumps(request.messages))[0]


def test_a_turn_gives_its_text_messages_steps_and_usage():
    def add(a: int, b: int) -> int:
        return a + b

    model = ScriptedModel(call("add", a=1, b=2), "It is 3.")
    result = fleet.AgentRunner(model_call=model, tools=[add], system_prompt="Be brief.").run_turn("1 + 2?")
    assert (result.ok, result.stop_reason, result.final_text, result.output) == (
        True,
        "completed",
        *["It is 3."] * 2,
    )
    assert [message["role"] for message in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert [(step.kind, step.text) for step in result.steps] == [
        ("model", ""),
        ("tool", "3"),
        ("model", "It is 3."),
    ]
    assert (result.usage.model_calls, result.usage.tool_calls, model.unused) == (2, 1, 0)
    assert model.requests[0].messages[0]["content"].startswith("Be brief.")


async def test_an_approval_is_resumed_by_another_runner_with_the_same_placeholders(send, sent):
    model = ScriptedModel(lambda r: call("send", to=placeholder(r)), lambda r: f"Wrote to {placeholder(r)}.")
    options = {"tools": [send], "anonymize": True}
    first = await fleet.AgentRunner(model, **options).arun_turn(f"Write to {EMAIL}")
    assert (first.status, first.stop_reason, first.waiting.arguments) == (
        "waiting",
        "waiting_approval",
        {"to": EMAIL},
    )

    other = fleet.AgentRunner(model, **options)
    still = await other.arun_turn(first.messages, state=stored(first))
    assert (still.waiting, sent) == (first.waiting, [])
    done = await other.arun_turn(f"Write to {EMAIL}", state=stored(still), approve=True)
    assert (done.final_text, sent) == (f"Wrote to {EMAIL}.", [EMAIL])
    assert EMAIL not in repr(model.requests)
    assert (await other.arun_turn(state=stored(done))) == done


async def test_a_decision_answers_one_question_only(send, sent):
    runner = fleet.AgentRunner(ScriptedModel([call("send", to=to) for to in "abc"], "Done."), tools=[send])
    result = await runner.arun_turn("Send them.")
    for decision in ({"approve": True}, {"approve": False, "note": "Not b."}, {"approve": True}):
        assert result.stop_reason == "waiting_approval"
        result = await runner.arun_turn(state=stored(result), **decision)
    assert result.ok and sent == ["a", "c"] and "Not b." in texts(result, "tool")[1]


@pytest.mark.parametrize(("verdict", "ran"), [(True, ["a"]), (False, []), ("No.", []), (1, [])])
async def test_only_true_from_the_callback_approves(send, sent, verdict, ran):
    assert (await play(call("send", to="a"), "Done.", tools=[send], on_approval=lambda _: verdict)).ok
    assert sent == ran


@pytest.mark.parametrize("callback", [lambda _: None, lambda _: 1 / 0])
async def test_a_callback_that_does_not_decide_leaves_the_turn_waiting(send, callback):
    assert (await play(call("send", to="a"), tools=[send], on_approval=callback)).waiting.tool == "send"


async def test_an_unknown_outcome_goes_to_the_caller_and_never_to_the_callback(sent):
    @fleet.tool(timeout=0.01)
    async def pay() -> None:
        sent.append("paid")
        await asyncio.Event().wait()

    runner = fleet.AgentRunner(ScriptedModel(call("pay"), "Done."), tools=[pay], on_approval=lambda _: True)
    result = await runner.arun_turn("Pay.")
    assert result.stop_reason == "unknown_outcome"
    result = await runner.arun_turn(state=stored(result), outcome="Receipt 7")
    assert result.ok and sent == ["paid"] and "Receipt 7" in texts(result, "tool")[0]


@pytest.mark.parametrize(("point", "made"), [("before_model", [0, 1]), ("after_tool", [1])])
async def test_a_hook_pauses_the_turn_until_it_is_resumed(point, made):
    model = ScriptedModel(call("look"), "Done.")
    runner = fleet.AgentRunner(model, tools=[look], hooks={point: lambda event: fleet.Pause("Wait.")})
    result = await runner.arun_turn("Look.")
    for requests in made:
        assert (result.stop_reason, result.error, len(model.requests)) == ("paused", "Wait.", requests)
        result = await runner.arun_turn(state=stored(result))
    assert result.ok


async def test_a_hook_blocks_a_call():
    @fleet.hook("before_tool")
    def guard(event):
        return fleet.Block("Not on Fridays.")

    result = await play(call("edit"), "Done.", tools=[edit], hooks=[guard])
    assert result.usage.tool_calls == 0 and "Not on Fridays." in texts(result, "tool")[0]


@pytest.mark.parametrize("option", ["stop_event", "should_stop"])
async def test_a_stop_takes_effect_when_the_step_ends_and_can_be_resumed(option, sent):
    stop = threading.Event()

    def work() -> None:
        stop.set()
        sent.append("worked")

    sign = {option: stop if option == "stop_event" else stop.is_set}
    runner = fleet.AgentRunner(ScriptedModel(call("work"), "Done."), tools=[work], **sign)
    result = await runner.arun_turn("Work.")
    assert (result.status, result.stop_reason, result.usage.model_calls) == ("cancelled", "stopped", 1)
    stop.clear()
    assert (await runner.arun_turn(state=stored(result))).ok and sent == ["worked"]


async def test_a_tool_that_asks_to_wait_is_called_again_and_a_repeat_is_not(sent):
    @fleet.tool(dedupe=True)
    def book(seat: int) -> str:
        sent.append(seat)
        if len(sent) == 1:
            raise fleet.RetryLater(seconds=0.02)
        return "Booked."

    result = await play(call("book", seat=1), call("book", seat=1), "Done.", tools=[book])
    assert sent == [1, 1] and ["Booked." in text for text in texts(result, "tool")] == [True, True]


async def test_a_limit_can_be_raised_for_a_resumed_turn():
    model = ScriptedModel(*(call("look", at=at) for at in "abc"), "Done.")
    result = await fleet.AgentRunner(model, tools=[look], max_steps=1).arun_turn("Look.")
    assert result.stop_reason == "max_steps"
    assert (await fleet.AgentRunner(model, tools=[look]).arun_turn(state=stored(result))).ok


async def test_the_next_turn_of_a_conversation_keeps_its_placeholders():
    model = ScriptedModel("Noted.", "Yes.")
    runner = fleet.AgentRunner(model, anonymize=True)
    first = await runner.arun_turn(f"I am {EMAIL}")
    second = await runner.arun_turn(
        [*first.messages, {"role": "user", "content": "Got it?"}], state=stored(first)
    )
    assert texts(second, "user") == [f"I am {EMAIL}", "Got it?"]
    assert placeholder(model.requests[0]) == placeholder(model.requests[1])


async def test_observers_hear_everything_in_order_and_a_failing_one_changes_nothing():
    heard = {"on_event": [], "on_step": [], "on_error": []}

    def failing(log):
        return lambda news: log.append(news) or sys.exit(1)

    observers = {name: failing(log) for name, log in heard.items()}
    result = await play(call("prove", passes=False), "Done.", tools=[prove], **observers)
    assert result.ok and heard["on_step"] == result.steps
    assert list(map(str, heard["on_error"])) == ["prove: 1 test failed"]
    told = [event for event in heard["on_event"] if event.type != "text"]
    assert [event.position for event in told] == list(range(len(told)))
    assert (told[0].type, told[-1].type) == ("submitted", "finished")


async def test_options_make_a_contract_and_built_in_tools_work_in_a_given_folder(tmp_path):
    result = await play(
        '{"n": 2}',
        call("repo_manager-write_file", path="a.txt", content="hi"),
        '{"n": 2}',
        tools=["repo_manager"],
        workspace=tmp_path,
        output_schema={"type": "object"},
        validators=[lambda output: output["n"] == 2],
        expected_files=["a.txt"],
    )
    assert (result.output, result.artifacts[0].bytes, (tmp_path / "a.txt").read_text()) == ({"n": 2}, 2, "hi")


def write_project(folder, **agents):
    (folder / "agents").mkdir()
    for name, fields in agents.items():
        (folder / f"agents/{name}.agent.yaml").write_text(yaml.safe_dump({"name": name, **fields}))


async def test_a_projects_reviewer_runs_in_process_and_shares_the_usage(tmp_path):
    write_project(tmp_path, writer={"review": {"agent": "critic", "on_fail": "block"}}, critic={})
    model = ScriptedModel("A draft.", '{"approved": false, "feedback": "Too thin."}')
    result = await fleet.AgentRunner.from_project(tmp_path, "writer", model).arun_turn("Write.")
    assert (result.stop_reason, result.output, result.usage.model_calls) == ("output_rejected", "A draft.", 2)
    assert "Too thin." in result.error and "A draft." in model.requests[1].last


def test_a_project_brings_its_mcp_tools(tmp_path):
    write_project(tmp_path, clerk={"tools": ["desk"]})
    server = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "support/mcp_server.py")]}
    (tmp_path / "plugins/desk").mkdir(parents=True)
    (tmp_path / "plugins/desk/.mcp.json").write_text(json.dumps({"main": server}))
    model = ScriptedModel(call("desk-main-echo", text="hello there"), "Done.")
    with fleet.AgentRunner.from_project(tmp_path, "clerk", model) as runner:
        step = runner.run_turn("Echo.").steps[1]
    assert step.ok and "hello there" in step.text


@pytest.mark.parametrize(
    ("options", "turn", "told"),
    [
        ({"model_call": None}, {}, "needs a model"),
        ({"model_call": "gpt"}, {}, "must be a function"),
        ({"max_step": 3}, {}, "max_steps"),
        ({"max_steps": 0}, {}, "max_steps"),
        ({"rules": ["deliver"]}, {}, "no rule 'deliver'"),
        ({"tools": ["nothing"]}, {}, "nothing"),
        ({"tools": [edit], "approval_for": ["edti"]}, {}, "edti"),
        ({"output_schema": {"type": "thing"}}, {}, "not valid JSON Schema"),
        ({"hooks": [print]}, {}, "not a hook"),
        ({"temperature": "warm"}, {}, "temperature is text. It must be a number"),
        ({"approval_timeout": "soon"}, {}, "approval_timeout is text. It must be a time"),
        ({"approval_for": [1]}, {}, r"approval_for\[0\] is 1. It must be text"),
        ({"stop_event": True}, {}, "threading.Event"),
        ({}, {"aprove": True}, 'Did you mean "approve"'),
        ({"locale": "de"}, {}, "en, fr"),
        ({"price": {"input": -2, "output": 10}}, {}, "price.input is -2. It must be a number of dollars"),
        ({"price": {"input": "two", "output": 10}}, {}, "price.input is text"),
        ({"price": {"input": 2}}, {}, "price.output is missing"),
        ({}, {"messages": []}, "needs text"),
        ({}, {"messages": [{"role": "robot"}]}, "robot"),
        ({}, {"approve": True}, "state="),
        ({}, {"state": {"version": 99}}, "version 99"),
        ({}, {"state": "{"}, "TurnResult.state"),
    ],
)
async def test_a_mistake_is_refused_by_name_before_any_call(options, turn, told):
    model = ScriptedModel()
    with pytest.raises(fleet.Refused, match=told):
        await fleet.AgentRunner(**{"model_call": model} | options).arun_turn(**{"messages": "Hi"} | turn)
    assert not model.requests


async def test_new_messages_are_never_dropped_in_favour_of_an_unfinished_turn(send):
    runner = fleet.AgentRunner(ScriptedModel(call("send", to="a")), tools=[send])
    waiting = await runner.arun_turn("Send.")
    with pytest.raises(fleet.Refused, match="has not ended"):
        await runner.arun_turn("Something else.", state=waiting.state())


async def test_what_the_runner_lacks_is_named_and_the_turn_goes_on_once_it_is_supplied(monkeypatch):
    @fleet.tool(approval=True, secrets=["TILL_PIN"])
    def pay() -> str:
        return "Paid."

    monkeypatch.delenv("TILL_PIN", raising=False)
    model = ScriptedModel(call("pay"), "Done.")
    runner = fleet.AgentRunner(model, tools=[pay], on_approval=lambda _: True)
    no_secret = await runner.arun_turn("Pay.")
    assert no_secret.error.startswith("This runner does not have TILL_PIN in its environment")
    no_tool = await fleet.AgentRunner(model).arun_turn(state=no_secret.state())
    assert no_tool.error.startswith("This runner does not have the tool pay.")
    monkeypatch.setenv("TILL_PIN", "a long secret")
    resumed = await runner.arun_turn(state=no_tool.state())
    assert [step.text for step in resumed.steps] == ["", "Paid.", "Done."]
