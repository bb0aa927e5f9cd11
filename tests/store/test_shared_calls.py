"""Claims and commits that share one call of a script do just what they would have done in turn."""

import asyncio
import json
import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from redis.exceptions import ResponseError

from fleet.core.actions import Pace
from fleet.core.lineage import Cap
from fleet.store import keys, leases
from fleet.store.leases import Begin, End, Happened, Hold, NewChild, Wait
from tests.support.stand_in_workers import MODEL, Leased, StandIn, paid, settable_clock

START = datetime(2027, 12, 30, 23, 59, 57, tzinfo=UTC)
READERS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"set": ("SMEMBERS",),
    b"list": ("LRANGE", 0, -1),
    b"zset": ("ZRANGE", 0, -1, "WITHSCORES"),
}


@pytest.fixture
async def fleet(store):
    with settable_clock():
        made = StandIn(store)
        await made.set_time(START)
        yield made


async def in_turn(calls):
    return [await call for call in calls]


async def together(calls):
    return await asyncio.gather(*calls)


async def calls_of_scripts(store):
    return (await store.do("INFO", "commandstats")).get("cmdstat_evalsha", {"calls": 0})["calls"]


async def everything(store):
    stored = {}
    for name in await store.do("KEYS", "fleet:*"):
        command, *options = READERS[await store.do("TYPE", name)]
        stored[name] = await store.do(command, name, *options)
    return stored


def some_move(dice, run, has_children):
    hold = Hold(dice.randrange(400), 10, [Cap(run.id, 700)] * (dice.random() < 0.3))
    call = Begin([b"call"], MODEL, hold, 10, uses_share=True)
    children = [NewChild(f"{run.id}.{number}", "q", entry=b"child") for number in (1, 2, 3)]
    end = End([b"end"], dice.choice(["succeeded", "failed"]), "", version="v", tally={"runs": 1})
    moves = [call, call, call, end, end, Wait(), Begin([b"tool"], "tool:t")]
    if has_children:
        return Wait("waiting_children")
    return dice.choice(moves + [Begin([b"spawn"], children=children, pace=Pace(2))] * ("." not in run.id))


async def play(store, seed, send):
    """The same random rounds of claims and commits for the same seed. Returns every answer."""
    fleet, dice, answers, leased, parents = StandIn(store), random.Random(seed), [], [], set()
    await fleet.set_time(START)
    await fleet.tenant("a", budget_nanos=2500, window="day", weight=2)
    await fleet.tenant("b", max_concurrency=4)
    await store.do("HSET", keys.RATE_LIMITS, MODEL, json.dumps({"rpm": 1200, "max_concurrency": 6}))
    for tenant, batch, cap in ("a", "one", 1500), ("a", "two", None), ("b", "three", None), ("c", None, None):
        await fleet.submit(tenant, 12, batch=batch, cap=cap)
    for turn in range(20):
        await fleet.wait(milliseconds=300)
        tokens = [f"{turn}-{number}" for number in range(dice.randrange(9))]
        options = {"lease_ms": 60_000, "takes_suspect": True, "looks_ahead": True}
        claims = await send(leases.claim_next(store, token, ["q"], **options) for token in tokens)
        leased += [
            Leased(c.run_id, token, c.batch) for token, (c, _) in zip(tokens, claims, strict=True) if c
        ]

        await fleet.wait(milliseconds=1)
        dice.shuffle(leased)
        moves = [some_move(dice, run, run.id in parents) for run in leased]
        parents = {run.id for run, move in zip(leased, moves, strict=True) if getattr(move, "children", ())}
        commits = await send(
            fleet.commit(run, paid(dice.randrange(200), 5), move)
            for run, move in zip(leased, moves, strict=True)
        )
        leased = [
            run for run, made in zip(leased, commits, strict=True) if made.outcome in ("begun", "refused")
        ]
        answers += [*claims, *commits]
    return answers, await everything(store)


@pytest.mark.parametrize("seed", range(5))
async def test_requests_that_share_a_call_get_the_same_answers_and_leave_the_same_data(fleet, seed):
    store, played, calls = fleet.store, [], []
    meta = await store.do("HGETALL", keys.META)
    for send in in_turn, together:
        await store.do("FLUSHDB")
        await store.do("HSET", keys.META, *(word for pair in meta.items() for word in pair))
        before = await calls_of_scripts(store)
        played.append(await play(store, seed, send))
        calls.append(await calls_of_scripts(store) - before)
    assert played[0][0] == played[1][0]
    assert played[0][1] == played[1][1]
    assert calls[1] < calls[0] / 2
    outcomes = Counter(getattr(answer, "outcome", "claim") for answer in played[0][0])
    assert min(outcomes["begun"], outcomes["parked"], outcomes["finished"]) >= 10


async def test_a_fault_in_one_commit_spoils_none_that_share_its_call(fleet):
    await fleet.submit("a", 3)
    first, faulty, last = [await fleet.claim() for _ in range(3)]
    await fleet.commit(first)  # so that Redis has the script
    before = await calls_of_scripts(fleet.store)
    answers = await asyncio.gather(
        fleet.call(first, 100),
        fleet.commit(faulty, Happened([b"fact"]), End([b"end", b"more"], "no such status", "")),
        fleet.call(last, 20),
        return_exceptions=True,
    )
    assert await calls_of_scripts(fleet.store) == before + 1
    assert isinstance(answers[1], ResponseError) and "cannot go from running" in str(answers[1])
    assert answers[0].outcome == answers[2].outcome == "begun"
    assert await fleet.store.do("HGET", keys.ACCOUNT + "tenant:a", "held_nanos") == b"120"
    assert await fleet.store.do("LRANGE", keys.JOURNAL + last.id, 0, -1) == [b"job", b"call"]


async def test_a_large_commit_has_a_call_to_itself(fleet):
    await fleet.submit("a", 4)
    runs = [await fleet.claim() for _ in range(4)]
    await fleet.commit(runs[0])
    before = await calls_of_scripts(fleet.store)
    await together(
        fleet.commit(run, Happened([b"x" * size])) for run, size in zip(runs, (1, 1, 100_000, 1), strict=True)
    )
    assert await calls_of_scripts(fleet.store) == before + 3


async def test_tokens_that_one_commit_gives_back_are_no_burst_for_those_after_it(fleet):
    await fleet.submit("a", 4)
    refunding, *others = [await fleet.claim() for _ in range(4)]
    await fleet.store.do("HSET", keys.RATE_LIMITS, MODEL, json.dumps({"tpm": 12_000}))  # 100 at once
    await fleet.call(refunding, 0, 3000)
    await fleet.wait(seconds=20)
    _, *calls = await together(
        [fleet.finish(refunding, paid(0, 100)), *(fleet.call(run, 0, 100) for run in others)]
    )
    assert [call.outcome for call in calls] == ["begun", "parked", "parked"]
