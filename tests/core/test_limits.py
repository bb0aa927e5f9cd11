import asyncio

import pytest

import fleet
from fleet.testing import call
from tests.support.turns import look, play, texts

PRICE = {"input": 0, "output": 1000}  # a tenth of a cent a token


def billed(number, tokens):
    usage = {"prompt_tokens": 1, "completion_tokens": tokens}
    return {"tool_calls": [{"name": "look", "arguments": {"at": str(number)}}], "usage": usage}


async def test_max_steps_counts_model_calls_and_the_last_may_answer():
    assert (await play(call("look"), "Done.", tools=[look], max_steps=2)).ok
    result = await play(call("look"), call("look", at="b"), tools=[look], max_steps=2)
    assert (result.stop_reason, result.usage.tool_calls) == ("max_steps", 2)


async def test_max_tool_calls_holds_inside_one_reply():
    result = await play(
        [call("look", at=str(n)) for n in range(5)], tools=[look], limits={"max_tool_calls": 3}
    )
    assert (result.stop_reason, result.usage.tool_calls) == ("max_tool_calls", 3)


async def test_max_total_tokens_stops_the_next_call():
    result = await play(billed(1, 49), billed(2, 49), tools=[look], max_total_tokens=100)
    assert (result.stop_reason, result.usage.total_tokens) == ("max_total_tokens", 100)


async def test_max_cost_refuses_a_call_that_could_pass_it():
    result = await play(
        billed(1, 40), billed(2, 40), tools=[look], max_cost=0.125, max_tokens=50, price=PRICE
    )
    assert (result.stop_reason, result.usage.cost) == ("max_cost", 0.08)


async def test_a_reply_with_no_usage_counts_against_max_cost_at_its_worst():
    result = await play(call("look"), tools=[look], max_cost=0.09, max_tokens=50, price=PRICE)
    assert result.stop_reason == "max_cost"


async def test_max_cost_without_a_price_makes_no_call():
    assert "price=" in (await play(max_cost=1)).error


async def test_max_duration_cuts_a_read_short():
    @fleet.tool(kind="read")
    async def stall() -> None:
        await asyncio.Event().wait()

    async def model(messages):
        return {"tool_calls": [{"name": "stall"}]}

    result = await fleet.AgentRunner(model, tools=[stall], max_duration=0.2).arun_turn("Go.")
    assert result.stop_reason == "max_duration"


@pytest.mark.parametrize(("finish", "reason"), [("length", "truncated"), ("content_filter", "model_refused")])
async def test_a_reply_that_is_not_whole_fails_and_runs_none_of_its_calls(finish, reason):
    result = await play(
        {"content": "Half", "tool_calls": [{"name": "look"}], "finish_reason": finish}, tools=[look]
    )
    assert (result.stop_reason, result.usage.tool_calls) == (reason, 0)


async def test_reads_run_together_and_the_rest_in_order():
    log, both = [], asyncio.Barrier(2)

    @fleet.tool(kind="read", timeout=20)
    async def read(n: int) -> int:
        await both.wait()  # which one read alone would never pass
        log.append("read")
        return n

    @fleet.tool
    async def write(n: int) -> int:
        log.append(f"start {n}")
        await asyncio.sleep(0.01)
        log.append(f"end {n}")
        return n

    calls = [call(name, n=n) for n, name in enumerate(["read", "read", "write", "write", "read", "read"])]
    result = await play(calls, "Done.", tools=[read, write])
    assert log == ["read", "read", "start 2", "end 2", "start 3", "end 3", "read", "read"]
    assert [text.split("\n")[1] for text in texts(result, "tool")] == list("012345")
