"""A file larger than Redis is fed as work finishes, and what Redis has accepted finishes however full it is."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

import pytest

import fleet
from fleet.errors import OverCapacity, Unavailable
from fleet.service.batches.resubmitting import Corrections
from fleet.store.address import Address
from fleet.store.room import MARKER_BYTES
from fleet.wakeups import Wakeups
from tests.fleet.test_controls import set_up
from tests.history.conftest import FAILING_TOOL
from tests.support.history import HistoryRig
from tests.support.provider_server import Answer
from tests.support.redis_server import RedisServer, until
from tests.support.rig import FLEET, Rig

ROWS, ROW_BYTES, LIMIT = 64, 100_000, 8 * 2**20


def large_rows(name, rows=ROWS):
    """The model is not sent their bulk."""
    return [
        {"id": f"{name}{n}", "input": f"{name} {n}.", "metadata": {"bulk": "x" * ROW_BYTES}}
        for n in range(rows)
    ]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with HistoryRig(tmp_path_factory.mktemp("room"), redis_options=("--maxmemory", str(LIMIT))) as rig:
        set_up(rig)
        rig.write("tools/broken.py", FAILING_TOOL)
        rig.agent("unlucky", tools=["broken"])
        rig.worker()
        with hurrying(rig):
            yield rig


@contextmanager
def hurrying(rig):
    """Finished trees move at once, and not after a few seconds."""
    stop = threading.Event()

    def hurry():
        while not stop.wait(0.1):
            rig.hurry()

    thread = threading.Thread(target=hurry)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def calls(rig, name):
    return sorted(request.seen.first_user for request in rig.asked(f"{name} "))


def once_each(name, rows=ROWS):
    return sorted(f"{name} {n}." for n in range(rows))


def test_a_file_larger_than_redis_is_refused_by_submit_and_fed_by_run(rig):
    command = (rig.jobs(large_rows("whole")), "--agent", "plain", "--batch", "whole")
    refusal = rig.cli("submit", *command, status=2).stderr
    assert "use fleet run" in refusal and "Nothing was submitted" in refusal
    done = rig.cli("run", *command)
    assert "as others finish" in done.stderr and "submitted before" not in done.stderr
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [f"whole{n}" for n in range(ROWS)]
    assert calls(rig, "whole") == once_each("whole")
    assert not rig.client.status("whole")["submitting"]


def test_both_maps_feed(rig):
    results = list(rig.client.map(large_rows("client"), agent="plain"))
    with mock.patch.dict(os.environ, rig.env, clear=True):
        results += fleet.map(large_rows("call"), agent="plain", project=rig.project, progress=False)
    assert [result.output for result in results] == [
        f"Done: {name} {n}." for name in ("client", "call") for n in range(ROWS)
    ]


def test_a_feed_that_only_a_person_can_move_stops_and_the_same_command_goes_on(rig):
    rows = large_rows("capped")
    options = ("--agent", "plain", "--batch", "capped")
    said = rig.cli("run", rig.jobs(rows), *options, "--max-cost", "0.000001", status=3).stderr
    assert "submitting it again adds the rest" in said and not calls(rig, "capped")
    with pytest.raises(OverCapacity, match="adds the rest"):
        list(rig.client.map(rows, agent="plain", batch="capped"))

    # Its first rows fill Redis. This file has lost some of them, and has new ones above the others.
    rig.cli("pause", "capped")
    changed = rows[:9:-1]
    results = rig.rows("run", rig.jobs(changed), *options, "--max-cost", 50, "--keep")
    assert [row["id"] for row in results] == [row["id"] for row in changed]
    assert calls(rig, "capped") == sorted(row["input"] for row in changed)


def test_a_corrected_file_is_fed_too_and_an_outage_meanwhile_has_no_row_paid_for_again(rig, monkeypatch):
    apply, chunks = Corrections.apply, count()

    async def away_once(corrections, runs):
        if next(chunks) == 5:
            raise Unavailable("The history is away.")
        await apply(corrections, runs)

    rows = large_rows("mended")
    assert all(
        result.ok
        for result in rig.client.map([row | {"metadata": {}} for row in rows], agent="plain", batch="mended")
    )
    monkeypatch.setattr(Corrections, "apply", away_once)
    said = rig.cli("run", rig.jobs(rows), "--agent", "plain", "--batch", "mended").stderr
    assert "as others finish" in said and "The history is away" in said
    assert calls(rig, "mended") == once_each("mended")


def test_moved_rows_that_are_to_run_again_take_room_again(rig):
    rig.provider.script.refused.add("anew")
    command = ("run", rig.jobs(large_rows("anew")), "--agent", "unlucky", "--batch", "anew")
    rig.cli(*command, status=1)
    rig.wait_until_moved()
    rig.provider.script.refused.clear()
    rig.cli("pause", "anew")  # so that none finishes before Redis is full
    assert "as others finish" in rig.cli(*command, "--model", "other", "--keep").stderr
    assert rig.client.status("anew")["succeeded"] == ROWS


def test_a_capped_feed_that_has_queued_enough_stops_although_others_are_busy(rig, monkeypatch):
    monkeypatch.setattr("fleet.service.batches.feeding._ENOUGH_QUEUED", 1)
    rig.provider.script.held.add("another's")
    other = rig.client.submit("another's", agent="plain")
    with pytest.raises(OverCapacity, match="adds the rest"):
        list(rig.client.map(large_rows("stuck"), agent="plain", batch="stuck", max_cost=0.000001))
    rig.provider.script.held.clear()
    rig.client.cancel("stuck")
    assert other.result(60).ok


def test_cancelling_a_batch_stops_its_feed(rig):
    def cancel():
        until(lambda: rig.asked("halted"))
        client.cancel("halted", now=True)

    client = rig.client
    rig.provider.script.held.add("halted")
    with ThreadPoolExecutor(1) as pool:
        cancelling = pool.submit(cancel)
        file = rig.jobs(large_rows("halted", 100))
        said = rig.cli("run", file, "--agent", "plain", "--batch", "halted", status=1).stderr
        cancelling.result()
    rig.provider.script.held.clear()
    status = client.status("halted")
    assert "has been cancelled" in said
    assert 0 < status["cancelled"] < 100 and status["queued"] + status["succeeded"] == 0


def test_a_file_whose_markers_alone_would_not_fit_is_refused_at_once(rig):
    rows = LIMIT // MARKER_BYTES
    with pytest.raises(OverCapacity, match="even finished"):
        list(rig.client.map(["row"] * rows, agent="plain"))


def test_a_finished_job_keeps_only_a_small_marker(rig):
    rows = [{"id": f"row-{n}", "input": f"marker {n}", "metadata": {"n": n}} for n in range(20)]
    results = list(rig.client.map(rows, agent="plain", batch="a-batch-with-a-usual-name"))
    until(lambda: all(rig.has_moved(result.run_id) for result in results))
    own = [key for result in results for key in rig.redis.keys(f"*{result.run_id}*")]
    lists = rig.redis.keys("fleet:batch-r*:a-batch-with-a-usual-name")
    assert len(own) == len(rows)
    assert sum(map(rig.redis.client.memory_usage, own + lists)) <= MARKER_BYTES * len(rows)


def test_an_interrupted_feed_on_the_embedded_server_goes_on_and_leaves_little_to_load(tmp_path):
    with HistoryRig(tmp_path / "50% of it?", embedded=True) as rig:
        del rig.env["FLEET_HISTORY_URL"]  # it has its own, with nothing set up
        set_up(rig)
        rig.env["FLEET_MAX_MEMORY"] = "8MB"
        rig.provider.script.held.add("own 3.")
        command = ("run", rig.jobs(large_rows("own")), "--agent", "plain")
        first = rig.start(*command)
        until(lambda: rig.asked("own 3."))
        first.send_signal(signal.SIGINT)
        rig.provider.script.held.clear()
        assert "Not every row has been sent" in first.communicate(timeout=120)[1]

        rows = rig.start(*command).communicate(timeout=150)[0].splitlines()
        assert [json.loads(row)["status"] for row in rows] == ["succeeded"] * ROWS
        assert calls(rig, "own") == once_each("own")
        stored = sum(file.stat().st_size for file in rig.project.glob(".fleet/appendonlydir/*.aof"))
        assert stored < ROWS * ROW_BYTES
        assert (rig.project / ".fleet/history.db").exists()
        rig.env["FLEET_MAX_MEMORY"] = "512"
        assert "such as 512MB" in rig.cli("status", status=2).stderr


def test_a_wake_up_reaches_a_full_redis_through_a_socket_as_the_embedded_server_has():
    with tempfile.TemporaryDirectory() as folder:  # whose path is short enough for a socket
        options = ("--unixsocket", f"{folder}/socket", "--maxmemory", "1")
        wakeups = Wakeups(Address.parse(f"unix://{folder}/socket"))
        with RedisServer(Path(folder), options=options) as server, closing(wakeups):
            wakeups.wake({"default": 1})
            until(lambda: server.client.llen("fleet:celery:default"))


def test_accepted_work_finishes_on_a_redis_that_is_full_and_status_names_memory(tmp_path):
    with HistoryRig(tmp_path) as rig:
        del rig.env["FLEET_HISTORY_URL"]
        answers = iter([Answer(error="rate_limit")])  # so the slots go idle, and need waking
        rig.provider.script = lambda seen: next(answers, "Done.")
        rig.agent("plain")
        rig.client.submit_batch([f"row {n}" for n in range(30)], agent="plain", batch="b")
        rig.redis.client.delete(*rig.redis.keys("fleet:celery:*"), "no such key")
        rig.redis.client.config_set("maxmemory", "1")

        said = rig.cli("status").stdout
        assert "of its maxmemory" in said and "FLEET_HISTORY_URL" in said
        rig.worker(1)
        assert [result.ok for result in rig.client.results("b", wait=True)] == [True] * 30
        with pytest.raises(OverCapacity):
            rig.client.submit("one more", agent="plain")


ON_A_SMALL_DISK = """
mount -t tmpfs -o size=6m none .fleet || exit 77
"$@" >/dev/null; echo "exit $?"
mount -o remount,size=100m .fleet && "$@"
"""


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs a mount namespace")
def test_a_full_disk_is_named_at_once_and_loses_nothing(tmp_path):
    with Rig(tmp_path, embedded=True) as rig:
        rig.provider.script = lambda seen: "word " * 20_000
        rig.agent("plain", max_tokens=30_000)
        (rig.project / ".fleet").mkdir()
        run = [FLEET, "run", rig.jobs(40), "--agent", "plain", "--concurrency", "2"]
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh", *run]
        done = subprocess.run(
            command, cwd=rig.project, env=rig.env, capture_output=True, text=True, timeout=110
        )
        if done.returncode == 77 or done.stderr.startswith("unshare:"):
            pytest.skip("This user may not mount a small disk.")
        assert "is full" in done.stderr and "Traceback" not in done.stderr, done.stderr
        ending, *rows = done.stdout.splitlines()
        assert ending == "exit 2" and [json.loads(row)["status"] for row in rows] == ["succeeded"] * 40
