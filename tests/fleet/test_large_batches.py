"""A producer that dies part-way, and a Redis that runs out of room."""

from tests.support.redis_server import until
from tests.support.rig import Rig


def test_a_producer_killed_while_submitting_is_finished_by_the_same_command(rig):
    rig.agent("plain")
    rows = 20_000
    command = (
        "submit",
        rig.jobs([{"input": f"row {n % 50}"} for n in range(rows)]),
        "--agent",
        "plain",
        "--batch",
        "b",
    )
    producer = rig.start(*command)
    until(lambda: rig.redis.client.llen("fleet:batch-rows:b"), every=0.001)
    producer.kill()
    producer.wait()
    cut_short = rig.client.status("b")
    assert cut_short["submitting"] and 0 < cut_short["queued"] < rows

    assert rig.json(*command)["new"] == rows - cut_short["queued"]
    assert rig.client.status("b")["queued"] == len(rig.redis.keys("fleet:run:*")) == rows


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
