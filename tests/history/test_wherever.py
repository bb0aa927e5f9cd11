"""A run behaves the same in history as in Redis, on both databases."""

from datetime import UTC, datetime, timedelta

import pytest

import fleet
from fleet.errors import Conflict, NotFound, Refused
from fleet.service.finding import search
from fleet.store import indexes, runs
from tests.history.databases import on_both
from tests.support.redis_server import until
from tests.support.serving import Server

EMAIL = "ada@example.org"


def is_only_a_marker(rig, root):
    return rig.has_moved(root) and rig.redis.keys(f"fleet:*:{root}*") == [f"fleet:run:{root}"]


def test_all_that_can_be_read_of_a_tree_is_the_same_after_it_moves(rig):
    run = rig.client.submit(f"Write to {EMAIL}", pipeline="nested", anonymize=True, limits={"max_cost": 1})
    assert run.result(60).ok
    grandchild = rig.client.get(f"{run.id}.2.2")

    def everything():
        return (
            [
                run.status(),
                run.steps(),
                run.tree(),
                list(run.events()),
                grandchild.status(),
                grandchild.transcript(),
            ],
            [rig.cli(command, run.id).stdout for command in ("show", "audit")],
            list(rig.client.runs(agent="nested")),
        )

    before = everything()
    rig.move()
    until(lambda: is_only_a_marker(rig, run.id))
    assert everything() == before
    assert len(rig.stored_runs(run.id)) == 5
    for absent in (f"{run.id}.9", f"{run.id}.\0"):
        with pytest.raises(NotFound):
            rig.client.get(absent).status()


@on_both
def test_a_retry_brings_the_tree_back_and_repeats_only_what_failed(rig):
    rig.provider.script.refused.add("stubborn")
    run = rig.client.submit(f"stubborn {EMAIL}", pipeline="nested", anonymize=True, limits={"max_cost": 1})
    assert not run.result(60).ok

    def kept():
        client, keys = rig.redis.client, rig.redis.keys(f"fleet:*:{run.id}*")
        lists = {key: client.llen(key) for key in keys if client.type(key) == b"list"}
        return lists, {key: client.hgetall(key) for key in keys if key.startswith("fleet:account")}

    before, calls = kept(), len(rig.asked("stubborn"))
    rig.move()
    assert rig.with_store(lambda store: fleet.store.moving.bring_back(store, [run.id])) == [run.id]
    assert kept() == before and all(before)
    rig.move()
    rig.provider.script.refused.clear()
    assert rig.client.retry(run) == 1
    assert EMAIL in run.result(60).output
    assert len(rig.asked("stubborn")) == calls + 1
    assert (rig.folder / "effects").read_text().count("stubborn") == 1
    rig.move()
    assert rig.has_moved(run.id) and run.status().ok


def test_a_key_a_file_and_a_revision_find_their_moved_runs(rig):
    keyed = rig.client.submit("keyed", agent="plain", idempotency_key="k")
    rows = [{"id": "a", "input": "again a"}, {"id": "b", "input": "again b"}, {"input": ""}]
    options = {"agent": "plain", "batch": "again", "skip_invalid": True}
    results, first = list(rig.client.map(rows, **options)), keyed.result(60)
    rig.move()
    assert all(rig.has_moved(run.run_id) for run in (first, *rig.client.runs(batch="again")))

    assert rig.client.submit("keyed", agent="plain", idempotency_key="k").result(60) == first
    with pytest.raises(Conflict):
        rig.client.submit("another", agent="plain", idempotency_key="k")
    assert list(rig.client.map(rows, **options)) == results
    assert rig.client.status("again")["succeeded"] == len(rig.asked("again")) == 2
    assert rig.client.rework(keyed.id, "Shorter.").result(60).run_id == f"{keyed.id}-r2"
    rig.move()
    assert rig.client.forget(keyed.id) == 2


def test_moved_rows_are_replaced_or_reopened_by_a_resubmission(rig):
    rig.provider.script.refused.add("picky")
    [failed] = rig.client.map(["picky"], agent="unlucky", batch="picky")
    rig.move()
    rig.provider.script.refused.clear()
    [mended] = rig.client.map(["picky"], agent="unlucky", model="other", batch="picky", keep=True)
    assert (failed.status, mended.status, mended.run_id) == ("failed", "succeeded", failed.run_id)
    rig.move()
    assert list(rig.client.results("picky")) == [mended]

    rig.cli("tenant", "set", "idle", "--budget", 0)
    options = {"agent": "plain", "batch": "shrinks", "tenant": "idle"}
    rig.client.submit_batch(["kept", "dropped"], **options)
    dropped = list(rig.client.results("shrinks"))[1].run_id
    rig.client.submit_batch(["kept"], **options)
    assert rig.client.get(dropped).result(60).status == "cancelled"
    rig.move()
    assert rig.has_moved(dropped)
    rig.cli("tenant", "set", "idle", "--budget", 5)
    assert [result.ok for result in rig.client.map(["kept", "dropped"], **options)] == [True, True]


@on_both
def test_the_files_hold_nothing_in_the_clear_and_forget_reaches_them(rig):
    job = {"id": "job-id-zebra", "metadata": {"customer": "meta-value-okapi"}, "session": "session-name-gnu"}
    run = rig.client.submit(f"planted-text-ibex {EMAIL}", pipeline="two", anonymize=True, **job)
    assert run.result(60).ok
    rig.move()
    stored = rig.database_bytes()
    assert run.id.encode() in stored
    for planted in ("zebra", "okapi", "name-gnu", "ibex", EMAIL):
        assert planted.encode() not in stored
    sealed = [
        bytes(row[0])[-40:] for row in rig.sql("SELECT last FROM fleet_runs WHERE ? IN (id, root)", run.id)
    ]
    assert len(sealed) == 3 and all(payload in stored for payload in sealed)

    assert rig.client.forget(meta={"customer": "meta-value-okapi"}) == 1
    assert rig.stored_runs(run.id) == [run.id] and rig.has_moved(run.id)
    assert (run.status().status, run.status().output) == ("succeeded", None)
    assert not list(rig.client.runs(meta={"customer": "meta-value-okapi"}))
    if not rig.postgres:  # which marks the space as free, and leaves its bytes until they are written over
        assert not any(payload in rig.database_bytes() for payload in sealed)


@on_both
def test_every_filter_finds_the_same_runs_in_either_place_and_through_http(rig):
    start = datetime.now(UTC) - timedelta(milliseconds=5)
    rows = [
        {"id": "s1", "input": "s", "agent": "plain", "metadata": {"order": {"id": 7}, "tags": ["a", "b"]}},
        {"id": "s2", "input": "s", "agent": "unlucky", "metadata": {"order": {"id": 8.0}, "tags": ["a"]}},
        {"id": "s3", "input": "sour", "agent": "unlucky"},
    ]
    rig.provider.script.refused.add("sour")
    results = list(rig.client.map(rows, batch="search", tenant="seeker"))
    rig.run("s", id="s4", pipeline="two", tenant="seeker", metadata={"vip": True})
    rig.run("s", id="s1", agent="plain", tenant="stranger", metadata={"tags": ["a"]})
    asking = rig.client.submit("s", id="s5", agent="careful", tenant="seeker", metadata={"tags": ["b"]})
    until(rig.client.waiting)
    expected = [
        ({"id": "s1"}, "s1"),
        ({"id": "S1"}, ""),
        ({"meta": {"order.id": 7}}, "s1"),
        ({"meta": {"order.id": 8}}, "s2"),
        ({"meta": {"order.id": 8.0}}, "s2"),
        ({"meta": ["tags=a"]}, "s1 s2"),
        ({"meta": ["tags=a", "tags=b"]}, "s1"),
        ({"meta": {"tags": "b"}}, "s1 s5"),
        ({"meta": {"vip": True}}, "s4"),
        ({"agent": "two"}, "s4"),
        ({"agent": "unlucky", "status": "succeeded"}, "s2"),
        ({"definition": results[0].definition}, "s1"),
        ({"tool_errors": True}, "s2 s3"),
        ({"tool_errors": False, "batch": "search"}, "s1"),
        ({"since": "1h", "status": "failed"}, "s3"),
        ({"since": start, "reason": "waiting_approval"}, "s5"),
        ({"since": timedelta(hours=1)}, "s1 s2 s3 s4 s5"),
        ({"until": start}, ""),
        ({"status": "succeeded"}, "s1 s2 s4"),
    ]

    def check(client):
        for filters, ids in expected:
            assert sorted(run.id for run in client.runs(tenant="seeker", **filters)) == ids.split(), filters

    if rig.postgres:  # the rest does not depend on the database
        rig.move()
        check(rig.client)
        rig.client.cancel(asking)
        assert asking.result(60).status == "cancelled"
        return
    check(rig.client)
    rig.move(results[0].run_id)
    check(rig.client)
    rig.move()
    check(rig.client)
    key = rig.cli("tenant", "key", "seeker").stdout.strip()
    with Server(rig) as server, fleet.Client(server.url, api_key=key) as remote:
        check(remote)
        assert list(remote.runs(id="s1")) == list(rig.client.runs(id="s1", tenant="seeker"))

    assert f"{results[1].run_id}" in rig.cli("show", "s2").stdout
    assert [row["tenant"] for row in rig.json("show", "s1")] == ["stranger", "seeker"]
    assert "columns are input" in rig.cli("runs", "--meta", "column=1").stderr
    assert rig.json("waiting", "--meta", "tags=a") == [] != rig.json("waiting", "--meta", "tags=b")
    assert "Cancelled 1 run" in rig.cli("cancel", "--meta", "tags=b", "--since", "1h").stderr
    assert asking.result(60).status == "cancelled"
    rig.provider.script.refused.clear()
    assert rig.client.retry(tool_errors=True, tenant="seeker") == 1
    assert rig.client.get(results[2].run_id).result(60).ok


@on_both
@pytest.mark.parametrize("filters", [{}, {"agent": "plain"}])
def test_pages_give_each_run_once_while_runs_move_between_them(rig, filters, monkeypatch):
    for module in (runs, indexes, search):
        monkeypatch.setattr(module, "CHUNK", 3)
    tenant = f"pager{len(filters)}"
    ids = [rig.run(f"page {n}", agent="plain", tenant=tenant).run_id for n in range(8)]
    rig.move(*ids[::3])
    monkeypatch.setattr("fleet.views.pages.MAX_PAGE_SIZE", 2)
    listed = []
    for run in rig.client.runs(tenant=tenant, **filters):
        listed.append(run.run_id)
        rig.move(ids[len(listed) - 1])
    assert listed == ids[::-1]


@pytest.mark.parametrize(
    ("filters", "said"),
    [
        ({"since": "yesterday"}, "such as 90m or 7d"),
        ({"since": "24"}, "such as 90m or 7d"),
        ({"since": "1h", "until": "2h"}, "earlier than until"),
        ({"meta": {}}, "KEY=VALUE"),
        ({"meta": ["order"]}, "KEY=VALUE"),
        ({"meta": {"order": {"id": 1}}}, "with dots"),
        ({"definition": "abc"}, "8 digits"),
        ({"agent": "a\0"}, "not the name"),
    ],
)
def test_a_filter_that_is_unclear_is_refused_and_erases_nothing(rig, filters, said):
    with pytest.raises(Refused, match=said):
        rig.client.forget(**filters)


@on_both
def test_purge_removes_finished_work_from_both_places_and_leaves_the_rest(rig):
    rig.provider.script.held.add("slow")
    rig.client.submit_batch(["quick", "slow"], agent="plain", batch="open")
    until(lambda: rig.client.status("open")["succeeded"])
    list(rig.client.map(["gone"], pipeline="two", batch="gone"))
    moved = rig.run("gone", agent="actor")
    rig.move()
    unmoved = rig.run("gone", agent="plain")
    assert "Removed 0 finished" in rig.cli("purge", "--older-than", "1h").stderr
    assert "with a unit" in rig.cli("purge", "--older-than", "7", status=2).stderr

    rig.cli("purge", "--older-than", "1ms")
    assert [run.batch for run in rig.client.runs(since="1d")] == ["open"] * 2
    assert rig.sql("SELECT batch FROM fleet_runs") == [("open",)]
    assert len(rig.sql("SELECT * FROM fleet_labels")) == 1
    assert not rig.redis.keys(f"*{moved.run_id}*") + rig.redis.keys(f"*{unmoved.run_id}*")
    assert not list(rig.project.rglob(f"*{moved.run_id}*"))
    rig.provider.script.held.clear()
    assert [result.ok for result in rig.client.results("open", wait=True)] == [True, True]


def test_status_loads_neither_history_nor_what_submits_and_runs_jobs(rig):
    """Importing is nearly all of its time, which is to stay under half a second."""
    rig.move(rig.run("hello", agent="plain").run_id)
    shown, said = rig.start("status", env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert shown.startswith("Runs:") and "fleet.store.connection" in loaded
    assert not loaded & {"sqlalchemy", "celery", "rich", "opentelemetry.context"}
    assert not loaded & {"fleet.core.events", "fleet.providers"}
