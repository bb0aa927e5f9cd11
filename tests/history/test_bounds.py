"""What is read or stored at once does not grow with a run, a session or a batch, and nobody polls."""

import asyncio
import random

import pytest
import sqlalchemy as sa

import fleet
from fleet.core.messages import Message, Text
from fleet.core.shared_state import PastTurn
from fleet.errors import Unavailable
from fleet.history import queries
from fleet.history.database import migrate
from fleet.history.rows import Query
from fleet.service import results
from fleet.service.caller import Caller, connect
from fleet.service.inspecting.events import follow_events
from fleet.service.people.inbox import read_inbox
from fleet.settings import Settings
from fleet.store import journals, keys, leases, runs, shared_state
from tests.fleet.test_controls import set_up
from tests.support.history import NO_HISTORY, HistoryRig
from tests.support.redis_server import until
from tests.support.rig import SECRET_KEY
from tests.support.serving import Server

SHIPPING = '''
    import asyncio
    import fleet

    @fleet.tool(timeout=0.05, on_unknown="ask")
    async def ship(text: str) -> str:
        """Never says whether it did."""
        await asyncio.sleep(60)
'''


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with HistoryRig(tmp_path_factory.mktemp("bounds")) as rig:
        set_up(rig)
        rig.write("tools/shipping.py", SHIPPING)
        rig.agent("shipper", tools=["ship"])
        rig.agent("elsewhere", queue="elsewhere")
        rig.agent("wordy", max_tokens=100_000)
        rig.worker(env=NO_HISTORY)
        yield rig


def with_caller(rig, work):
    async def opened():
        settings = Settings(rig.project, rig.redis.url, (SECRET_KEY,), history_url=rig.history_url)
        opened = await connect(settings, print)
        async with opened.closing:
            return await work(Caller(opened, "tester"))

    return asyncio.run(opened())


def test_the_inbox_reads_one_page_of_calls_and_still_finds_a_late_unknown_outcome(rig, monkeypatch):
    def page(**filters):
        read.clear()
        inbox = with_caller(rig, lambda caller: read_inbox(caller, filters, None, 2))
        shown = [briefing.call for briefing in (*inbox.unknown, *inbox.asked)]
        return shown, inbox.total, inbox.is_whole, len(read)

    def noting(store, records):
        read.extend(records)
        return read_questions(store, records)

    rig.client.submit_batch([f"order {n}" for n in range(7)], agent="careful", batch="asking")
    until(lambda: len(rig.client.waiting()) == 7)
    shipped = rig.client.submit("a parcel", agent="shipper")
    until(lambda: shipped.status().stop_reason == "unknown_outcome")
    *approvals, unknown = rig.client.waiting()
    read, read_questions = [], journals.read_questions
    monkeypatch.setattr(journals, "read_questions", noting)
    monkeypatch.setattr(runs, "CHUNK", 2)

    assert page() == ([unknown, *approvals[:2]], 8, True, 3)
    assert page(agent="careful") == (approvals[:2], 2, False, 2)
    assert page(tool="ship")[:3] == ([unknown], 1, True)
    rig.client.cancel(shipped)
    rig.client.cancel("asking")


def test_history_stores_a_reply_once(rig):
    reply = random.Random(1).randbytes(8000).hex()
    run_id = rig.run(reply, agent="wordy").run_id
    before = rig.client.get(run_id).steps()
    rig.move(run_id)
    [(last, rest)] = rig.sql("SELECT length(last), length(rest) FROM fleet_runs WHERE id = ?", run_id)
    assert last > 8000 > 4 * rest
    assert rig.client.get(run_id).steps() == before


@pytest.mark.parametrize(
    ("query", "arguments", "index"),
    [
        (queries.single_runs, (Query(), None), "single"),
        (queries.single_runs, (Query("acme", status="failed"), (1, "a")), "single"),
        (queries.single_runs_ended_by, (1,), "single (created_ms<?)"),
        (queries.search, (Query(batch="b", status="succeeded"), None), "batch (batch=?)"),
        (queries.search, (Query("acme", status="failed", since_ms=1), None), "status (status=? AND at_ms>?)"),
    ],
)
def test_sqlite_walks_the_right_index_and_does_not_sort_all_that_it_finds(query, arguments, index):
    with sa.create_engine("sqlite://").connect() as connection:
        migrate(connection)
        asked = []
        sa.event.listen(connection, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
        query(connection, *arguments, 10)
        statement, parameters = asked[0]
        plan = str(connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).all())
    assert f"fleet_runs_{index}" in plan and "B-TREE FOR ORDER BY" not in plan


def test_a_claim_gets_a_long_journal_whole_but_not_from_the_script(rig):
    run = rig.client.submit("long", agent="elsewhere")
    rig.redis.client.rpush(keys.JOURNAL + run.id, *(b"%d" % n for n in range(200)))

    async def claim(store):
        call, sizes = store.call, []

        async def measured(*arguments):
            answer, lists = await call(*arguments)
            sizes.append(len(lists[0]))
            return answer, lists

        store.call = measured
        found, _ = await leases.claim_next(
            store, "t", ["elsewhere"], lease_ms=3_600_000, takes_suspect=False, looks_ahead=False
        )
        return found.journal, sizes

    journal, [size] = rig.with_store(claim)
    assert journal == rig.redis.client.lrange(keys.JOURNAL + run.id, 0, -1) and size < 20


def test_a_turn_decodes_only_the_past_turns_that_it_may_be_sent(rig):
    turns = [
        PastTurn((Message("user", (Text(f"{n:010}"),)),), None, "secret" if n == 3 else None)
        for n in range(100)
    ]

    async def read(store):
        await store.do("RPUSH", keys.HISTORY + "s1", *map(store.codec.encode, turns))
        found = [await shared_state.history(store, "s1", most) for most in (0, 150, 170, 10_000)]
        return found, await shared_state.classifications(store, "s1")

    assert rig.with_store(read) == ([turns[-16:], turns[-16:], turns[-32:], turns], ["secret"])


def test_large_results_are_moved_and_read_a_few_at_a_time(rig, monkeypatch):
    write, written = queries.write_if_later, []
    monkeypatch.setattr(queries, "write_if_later", lambda *both: written.append(len(both[1])) or write(*both))
    list(rig.client.map([f"{n} " + "x" * 150_000 for n in range(24)], agent="wordy", batch="large"))

    async def chunks(caller):
        found = results.results_with_inputs(caller, "large", with_input=False)
        return [[result.id for result, _ in chunk] async for chunk in found]

    in_redis = with_caller(rig, chunks)
    rig.move(*(run.run_id for run in rig.client.runs(batch="large")))
    assert sum(written) == 24 and max(written) * 150_000 <= 1_000_000
    assert with_caller(rig, chunks) == in_redis
    assert [row for chunk in in_redis for row in chunk] == [str(n + 1) for n in range(24)]
    assert max(map(len, in_redis)) * 150_000 <= 1_000_000


def test_an_idle_stream_asks_redis_nothing_and_outlives_its_connection(rig):
    run = rig.client.submit("idle", agent="careful")
    [question] = until(rig.client.waiting)

    async def follow(caller):
        store, looks = caller.store, []
        call = store.call
        store.call = lambda *arguments: looks.append(arguments) or call(*arguments)
        following = asyncio.gather(*(_all(follow_events(caller, run.id)) for _ in range(5)))
        for _ in range(20):  # until a stretch longer than any poll has passed in silence
            looks.clear()
            await asyncio.sleep(1.5)
            if not looks and rig.redis.client.pubsub_numsub(keys.LIVE_CHANNEL + run.id)[0][1]:
                break
        assert not looks
        # Every notice is missed, since the loop is held up until the run has ended.
        rig.redis.client.client_kill_filter(_type="pubsub")
        rig.client.approve(question.id)
        until(lambda: run.status().finished)
        return await asyncio.wait_for(following, 30)

    assert {events[-1].type for events in with_caller(rig, follow)} == {run.steps()[-1].type}


async def _all(events):
    return [event async for event in events]


def test_an_idempotency_key_gives_one_run_although_the_server_has_outlived_redis_s_data(tmp_path):
    with HistoryRig(tmp_path) as rig:
        rig.agent("plain")
        with Server(rig) as server:
            rig.redis.client.flushall()
            key = rig.cli("tenant", "key", "acme").stdout.strip()

            def submit():
                with fleet.Client(server.url, api_key=key) as client:
                    return client.submit("pay", agent="plain", idempotency_key="new").id

            with pytest.raises(Unavailable, match="Try again"):
                submit()
            first = submit()
            server.stop()
            server.start()
            assert submit() == first
        assert rig.redis.keys("fleet:run:*") == [f"fleet:run:{first}"]


def test_a_redis_that_refuses_scripts_is_named_by_doctor_and_by_run(rig):
    rig.redis.client.execute_command(
        "ACL SETUSER", "timid", "on", ">word", "~*", "&*", "+@all", "-@scripting"
    )
    usual = rig.env["FLEET_REDIS_URL"]
    rig.env["FLEET_REDIS_URL"] = usual.replace("//", "//timid:word@")
    try:
        [finding] = (each for each in rig.json("doctor", status=1)["checks"] if each["check"] == "redis")
        assert finding["status"] == "failure" and "will not run Fleet's scripts" in finding["message"]
        assert "will not run" in rig.cli("run", rig.jobs(1), "--agent", "plain", status=2).stderr
    finally:
        rig.env["FLEET_REDIS_URL"] = usual
