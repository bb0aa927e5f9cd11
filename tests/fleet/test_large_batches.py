"""A producer that dies part-way, a file that changes, and a Redis that runs out of room."""

import signal

import pytest

from tests.support.redis_server import until
from tests.support.rig import Rig


@pytest.mark.parametrize(("how", "options"), [(signal.SIGKILL, []), (signal.SIGINT, ["--fresh"])])
def test_a_producer_killed_while_submitting_is_finished_by_the_same_command(rig, how, options):
    rig.agent("plain")
    rows = 20_000
    file = rig.jobs([{"input": f"row {n % 50}"} for n in range(rows)])
    command = ("submit", file, "--agent", "plain", "--batch", "b", *options)
    producer = rig.start(*command)
    until(lambda: rig.redis.client.llen("fleet:batch-rows:b") > 250, every=0.001)
    producer.send_signal(how)
    assert ("To add the rest" in producer.communicate()[1]) == (how == signal.SIGINT)
    cut_short = rig.client.status("b")
    assert cut_short["submitting"] and 0 < cut_short["queued"] < rows

    assert rig.json(*command)["new"] == rows - cut_short["queued"]
    assert rig.client.status("b")["queued"] == len(rig.redis.keys("fleet:run:*")) == rows
    assert rig.json(*command, "--limit", 10)["new"] == (10 if options else 0)


def test_jobs_start_in_the_order_of_the_file_as_it_is_now(rig):
    def submit(*texts):
        rows = [{"input": text, "session": "s" if "turn" in text else None} for text in texts]
        rig.client.submit_batch(rows, agent="plain", batch="b")

    rig.agent("plain")
    turns, others = [f"turn {n}" for n in range(4)], [f"row {n}" for n in range(8)]
    submit("turn to be edited", *turns[1:], *others)
    submit("turn to be edited", *turns[1:])
    submit(turns[1], turns[0], *turns[2:], *others)
    submit(*turns, *others)
    rig.worker(1)
    assert all(result.ok for result in rig.client.results("b", wait=True))
    asked = [request.seen.entries[-1].text for request in rig.provider.requests]
    assert [text for text in asked if "turn" in text] == turns
    assert [text for text in asked if "row" in text] == others
    rig.assert_at_rest()


def test_keep_lets_no_turn_start_before_the_one_that_it_follows(rig):
    """The second turns are some chunks below the first, and a worker is at hand."""
    sessions = range(20)
    first, second = ([{"input": f"{turn} {n}", "session": f"s{n}"} for n in sessions] for turn in "ab")
    file = rig.jobs([*first, *[{"input": " "}] * 5000, *second])
    command = ("submit", file, "--agent", "plain", "--batch", "b", "--skip-invalid")
    rig.agent("plain")
    rig.cli(*command)
    rig.cli("pause", "b")
    rig.agent("plain", system_prompt="Changed.")
    rig.worker()
    rig.cli(*command, "--keep")
    until(lambda: rig.client.status("b")["succeeded"] == 2 * len(sessions))
    assert {request.seen.first_user[0] for request in rig.provider.requests} == {"a"}
    assert all(b"Changed." in request.raw for request in rig.provider.requests)
    rig.assert_at_rest()


def test_near_its_memory_limit_redis_takes_no_new_work_and_what_it_has_finishes(tmp_path):
    with Rig(tmp_path, redis_options=("--maxmemory", "40mb", "--maxmemory-policy", "noeviction")) as rig:
        rig.agent("plain")
        accepted = ("run", rig.jobs(100), "--agent", "plain")
        rig.cli("submit", *accepted[1:])
        ballast = int(0.82 * 40 * 2**20) - rig.redis.client.info("memory")["used_memory"]
        for number in range(ballast // 20_480):
            rig.redis.client.set(f"ballast:{number}", b"x" * 20_000)

        refusal = rig.cli("submit", rig.jobs(3), "--agent", "plain", status=2).stderr
        assert "Raise maxmemory" in refusal and "Nothing was submitted" in refusal
        assert len(rig.redis.keys("fleet:run:*")) == 100
        rig.worker()
        assert [row["status"] for row in rig.rows(*accepted)] == ["succeeded"] * 100

        # Quite full, it can still be read and cleared, and its workers go on once it has room.
        rig.redis.client.delete(*rig.redis.keys("ballast:*"))
        rig.redis.client.config_set("maxmemory", "1mb")
        [batch] = (row["batch"] for row in rig.json("status")["batches"])
        assert len(rig.rows("results", batch)) == 100
        assert "100 runs" in rig.cli("forget", batch).stderr
        rig.redis.client.config_set("maxmemory", "40mb")
        assert [result.ok for result in rig.client.map(["three"], agent="plain")] == [True]
