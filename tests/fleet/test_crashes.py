"""Workers die, freeze and stop, and Redis restarts. Every job still ends once, and no committed step runs again."""

import asyncio
import json
import signal
import threading
from collections import Counter

from tests.support.provider_server import Answer
from tests.support.redis_server import until
from tests.support.rig import Rig

TOOLS = '''
    import os, pathlib, time
    import fleet

    @fleet.tool(kind="read")
    def note(text: str) -> str:
        """Write down that it ran."""
        with open("notes.log", "a") as log:
            log.write(text + "\\n")
        return "noted"

    @fleet.tool(timeout=None)
    def linger() -> str:
        """Return once the test says so."""
        note("lingering")
        while not pathlib.Path("enough").exists():
            time.sleep(0.02)
        return "done"

    @fleet.tool(kind="read")
    def poison() -> str:
        """Take the worker down."""
        os._exit(1)
'''


class Gate:
    """A model that calls `note` once and then answers, and whose answers can be held back."""

    def __init__(self, rig):
        self.open, self.held = threading.Event(), 0
        rig.write("tools/notes.py", TOOLS)
        rig.agent("noter", tools=["note"])
        rig.provider.script = self.reply

    async def reply(self, seen):
        if not seen.tool_results:
            return Answer(tool_calls=[("note", {"text": seen.first_user})])
        self.held += 1
        while not self.open.is_set():
            await asyncio.sleep(0.01)
        return Answer("finished")


def notes(rig):
    log = rig.project / "notes.log"
    return log.read_text().splitlines() if log.exists() else []


def first_calls(rig):
    return Counter(
        request.seen.first_user for request in rig.provider.requests if not request.seen.tool_results
    )


def assert_each_ran_once(rig, batch, count):
    texts = [f"job {n}" for n in range(count)]
    assert [result.output for result in rig.client.results(batch, wait=True)] == ["finished"] * count
    assert first_calls(rig) == Counter(texts) == Counter(notes(rig))
    rig.assert_at_rest()


def submit(rig, count):
    return rig.client.submit_batch([f"job {n}" for n in range(count)], agent="noter")


def test_a_killed_workers_runs_are_taken_over_within_the_lease(rig):
    gate = Gate(rig)
    doomed = rig.worker(10)
    batch = submit(rig, 60)
    until(lambda: gate.held == 10)
    rig.worker(100)
    until(lambda: gate.held == 60)
    doomed.kill()
    lapse_ms = max(expiry for token, expiry in rig.redis.client.zrange("fleet:leases", 0, 9, withscores=True))
    gate.open.set()

    assert_each_ran_once(rig, batch, 60)
    assert gate.held == 70
    steps = [step for result in rig.client.results(batch) for step in rig.client.get(result.run_id).steps()]
    takeovers = [step.at.timestamp() * 1000 for step in steps if step.type == "model_failed"]
    assert len(takeovers) == 10 and max(takeovers) < lapse_ms + 5000


def test_a_frozen_worker_that_wakes_writes_nothing_and_starts_no_call(rig):
    Gate(rig)
    thawed, calls = threading.Event(), []

    async def reply(seen):
        calls.append(seen)
        if len(calls) > 1:
            return Answer("finished by the other")
        while not thawed.is_set():
            await asyncio.sleep(0.01)
        return Answer(tool_calls=[("note", {"text": "from the frozen worker"})])

    rig.provider.script = reply
    frozen = rig.worker(1)
    run = rig.client.submit("contested", agent="noter")
    until(lambda: calls)
    frozen.signal(signal.SIGSTOP)
    thawed.set()  # its reply is waiting when it wakes
    other = rig.worker(1)
    assert run.result(60).output == "finished by the other"
    journal = rig.redis.client.lrange(f"fleet:journal:{run.id}", 0, -1)
    other.stop()

    frozen.signal(signal.SIGCONT)
    assert rig.run(
        "afterwards", agent="noter"
    ).ok  # its one slot is free again, so it has dealt with the reply
    assert rig.redis.client.lrange(f"fleet:journal:{run.id}", 0, -1) == journal
    assert notes(rig) == [] and len(rig.asked("contested")) == 2
    rig.assert_at_rest()


def test_a_step_ten_times_longer_than_the_lease_runs_once(tmp_path):
    with Rig(tmp_path, lease_seconds=2) as rig:
        rig.write("tools/notes.py", TOOLS)
        rig.agent("slow", tools=["linger"])
        rig.worker(2)
        run = rig.client.submit("wait", agent="slow")
        until(lambda: notes(rig))
        [(_, first_expiry)] = rig.redis.client.zrange("fleet:leases", 0, 0, withscores=True)
        until(lambda: rig.redis.client.zcount("fleet:leases", first_expiry + 20_000, "+inf"), every=0.2)
        (rig.project / "enough").touch()
        assert run.result(60).ok and notes(rig) == ["lingering"]


def test_sigterm_finishes_the_steps_in_flight_and_hands_the_runs_back(rig):
    gate = Gate(rig)
    replying = threading.Event()

    async def reply(seen):
        while not replying.is_set():
            await asyncio.sleep(0.01)
        return await gate.reply(seen)

    rig.provider.script = reply
    leaving = rig.worker(5)
    batch = submit(rig, 8)
    until(lambda: len(rig.provider.requests) == 5)
    leaving.signal(signal.SIGTERM)
    until(lambda: json.loads(rig.redis.client.hvals("fleet:workers")[0])["draining"])
    replying.set()

    assert leaving.process.wait(60) == 0
    status = rig.client.status(batch)
    assert (status["queued"], status["held"], status["unconfirmed"], notes(rig)) == (8, 0, 0, [])
    assert status["cost"] > 0 and not rig.redis.keys("fleet:workers")
    gate.open.set()
    rig.worker(5)
    assert_each_ran_once(rig, batch, 8)


def test_workers_ride_out_a_restart_of_redis(tmp_path):
    with Rig(tmp_path, lease_seconds=30, fsync="always") as rig:
        gate = Gate(rig)
        rig.worker(10)
        batch = submit(rig, 30)
        until(lambda: gate.held == 10)
        rig.redis.kill()
        gate.open.set()
        until(lambda: all(request.outcome == "answered" for request in rig.provider.requests))
        rig.redis.start()
        assert_each_ran_once(rig, batch, 30)
        assert gate.held == 30
        assert rig.run("job after", agent="noter").ok  # Celery is listening again
        assert "DeprecationWarning" not in rig.workers[0].log


def test_a_job_that_always_kills_its_worker_ends_as_crashed_and_spares_the_others(tmp_path):
    with Rig(tmp_path, lease_seconds=2) as rig:
        rig.write("tools/notes.py", TOOLS)
        rig.agent("noter", tools=["note"], provider="mock")
        rig.agent("killer", tools=["poison"], provider="mock")
        noting = [
            {"tool_calls": [{"name": "note", "arguments": {"text": "x"}}], "delay_ms": 200},
            {"text": "ok"},
        ]
        rig.write(
            "mock.yaml", {"agents": {"noter": noting, "killer": [{"tool_calls": [{"name": "poison"}]}]}}
        )
        batch = rig.client.submit_batch([{"input": "x", "agent": "killer"}, *["y"] * 200], agent="noter")

        def supervise():
            if not rig.workers or rig.workers[-1].process.poll() is not None:
                rig.worker(50, wait=False)
            status = rig.client.status(batch)
            return status["succeeded"] + status["failed"] == 201

        until(supervise, seconds=150, every=0.2)
        assert [result.stop_reason for result in rig.client.results(batch)] == ["crashed"] + [
            "completed"
        ] * 200
        assert len(rig.workers) == 6
        rig.assert_at_rest()


def test_a_worker_that_lacks_a_tool_leaves_the_run_for_one_that_has_it(rig):
    gate = Gate(rig)
    gate.open.set()
    source = rig.project / "tools/notes.py"
    source.rename(rig.project / "later.txt")
    (rig.project / "agents/noter.agent.yaml").rename(rig.project / "agent.txt")
    rig.worker(5)
    (rig.project / "later.txt").rename(source)
    (rig.project / "agent.txt").rename(rig.project / "agents/noter.agent.yaml")

    batch = submit(rig, 10)
    until(lambda: any("tool note" in message for message in rig.client.status(batch)["messages"]))
    rig.worker(5)
    assert_each_ran_once(rig, batch, 10)
