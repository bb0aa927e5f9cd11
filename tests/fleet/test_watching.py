"""What `fleet status` and `fleet top` show when something is wrong, which is when they are looked at."""

import json


def test_the_fleets_status_names_a_queue_that_no_worker_serves(rig):
    rig.agent("heavy", queue="gpu")
    rig.worker()
    rig.client.submit("hello", agent="heavy")
    assert rig.json("status")["messages"] == [
        "No worker serves queue gpu. Start one with: fleet worker --queue gpu"
    ]


def test_top_outlasts_a_restart_of_redis(rig):
    rig.agent("plain")
    top = rig.start("top", "--json", "--interval", 0.1)
    assert json.loads(top.stdout.readline())["queued"] == 0
    rig.redis.kill()
    assert any("cannot be reached" in line for line in top.stderr)
    rig.redis.start()
    rig.client.submit("hello", agent="plain")
    assert any(json.loads(line)["queued"] == 1 for line in top.stdout)
