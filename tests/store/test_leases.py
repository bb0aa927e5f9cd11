"""Claims and commits, against a real Redis and with no worker."""

from contextlib import closing

import pytest
from redis.exceptions import ResponseError

from fleet.errors import Unavailable
from fleet.store import controls, keys, leases, scripts, submissions
from fleet.store.chores import tidy
from fleet.store.leases import Begin, End, Happened, Wait
from fleet.store.submissions import NewRun, Placement


async def submit(store, *run_ids):
    jobs = [NewRun(run_id, Placement("t", "q"), (b"submitted",)) for run_id in run_ids]
    return await submissions.submit_chunk(store, jobs)


async def claim(store, token, *, takes_suspect=True):
    options = {"lease_ms": 60_000, "takes_suspect": takes_suspect, "looks_ahead": False}
    return (await leases.claim_next(store, token, ["q"], **options))[0]


async def commit(store, token, number, move, *facts, read=()):
    happened = Happened(list(facts), list(read))
    return await leases.commit_if_leased(store, "a", token, number, happened, move)


async def lapse(store, token):
    await store.do("ZADD", "fleet:leases", "XX", 1, token)


async def journal(store):
    return await store.do("LRANGE", "fleet:journal:a", 0, -1)


async def test_a_submission_or_a_claim_that_is_sent_twice_acts_once(store):
    assert [await submit(store, "a", "b"), await submit(store, "a", "b")] == [2, 0]
    claimed = [await claim(store, token) for token in ("1", "1", "2", "3")]
    assert [found and found.run_id for found in claimed] == ["a", "a", "b", None]


@pytest.mark.parametrize(
    "move", [None, Begin([b"intent"]), Wait("paused"), End([b"last"], "succeeded", "completed")]
)
async def test_a_commit_that_is_sent_twice_acts_once(store, move):
    await submit(store, "a")
    await claim(store, "1")
    first, again = [await commit(store, "1", 1, move, b"fact") for _ in range(2)]
    assert first.outcome == again.outcome != "lost"
    assert await journal(store) == [b"submitted", b"fact", *getattr(move, "entries", ())]


@pytest.mark.parametrize("taken_over", [False, True])
async def test_a_worker_that_lost_its_lease_can_neither_commit_nor_renew(store, taken_over):
    await submit(store, "a")
    await claim(store, "1")
    await lapse(store, "1")
    if taken_over:
        await tidy(store, "leases")
        assert (await claim(store, "2")).deaths == 1
    with closing(leases.Renewer(store.address, 60)) as renewer:
        assert renewer.renew(["1"], None) == {"1"}
    assert (await commit(store, "1", 1, Begin([b"intent"]), b"fact")).outcome == "lost"
    assert await journal(store) == [b"submitted"]


@pytest.mark.parametrize("move", [Begin([b"intent"]), Wait("waiting_children")])
async def test_an_unread_signal_refuses_the_next_move_but_not_what_has_happened(store, move):
    await submit(store, "a")
    await claim(store, "1")
    await controls.control_runs(store, "cancel", ["a"])
    refusals = [await commit(store, "1", 1, move, b"fact") for _ in range(2)]
    assert [(refusal.outcome, list(refusal.signals)) for refusal in refusals] == [("refused", ["cancel"])] * 2
    assert await journal(store) == [b"submitted", b"fact"]


async def test_only_deaths_as_a_workers_one_suspect_count_past_two(store):
    await submit(store, "a")
    seen = []
    for token in "1234":
        if token == "3":
            assert await claim(store, "busy with another suspect", takes_suspect=False) is None
        found = await claim(store, token)
        seen.append((found.deaths, found.suspected))
        await lapse(store, token)
        await tidy(store, "leases")
    assert seen == [(0, False), (1, False), (2, True), (3, True)]

    await claim(store, "5")
    await leases.commit_if_leased(store, "a", "5", 1, Happened(progressed=True), Wait())
    assert (await claim(store, "6", takes_suspect=False)).deaths == 0


async def test_a_change_of_status_that_is_not_in_the_table_raises(store):
    await submit(store, "a")
    source = scripts.script("take_outbox").source.rpartition(b"return call.serve")[0]
    with pytest.raises(ResponseError, match="cannot go from queued to succeeded"):
        await store.do("EVAL", source + b"runs.move(runs.get('a'), { status = 'succeeded' })", 0)


async def test_every_script_compiles(store):
    for path in (scripts.LUA / "scripts").glob("*.lua"):
        script = scripts.script(path.stem)
        assert await store.do("SCRIPT LOAD", script.source) == script.sha


async def test_a_fault_in_the_script_that_renews_is_an_outage_which_the_heartbeat_outlives(store):
    await store.do("SET", keys.LEASES, "not a sorted set")
    with closing(leases.Renewer(store.address, 60)) as renewer, pytest.raises(Unavailable, match="WRONGTYPE"):
        renewer.renew(["1"], None)
