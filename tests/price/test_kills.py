"""Workers that are killed around a provider batch, and commands that are stopped while the provider works."""

import asyncio
import json
import os
import signal

import pytest

from tests.support.priced import billed_nanos, booked_nanos, held_open, priced_rig, reset, results, submit
from tests.support.provider_batches import Batch
from tests.support.redis_server import until
from tests.support.rig import Rig

# Each is where the provider is when its caller dies, and whether the request then takes effect.
MOMENTS = {
    "uploading": ("upload", None),
    "before_create": ("create", "drop"),
    "during_create": ("create", None),
    "after_create": ("created", None),
    "reading_results": ("results", None),
}
ALL = [(wire, moment) for wire in ("anthropic", "openai-chat") for moment in MOMENTS][1:]
SOME = [("anthropic", "before_create"), ("anthropic", "during_create"), ("openai-chat", "reading_results")]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with priced_rig(
        tmp_path_factory.mktemp("kills"), {"gather": "300ms", "poll": "250ms"}, lease_seconds=3
    ) as rig:
        rig.worker()
        yield rig


@pytest.mark.parametrize(("wire", "moment"), ALL if os.environ.get("FLEET_TEST_SCALE") == "full" else SOME)
def test_a_killed_worker_bills_nothing_twice_and_spares_another_programs_batch(rig, wire, moment):
    reset(rig)
    apis, (place, verdict), others = rig.provider.batches, MOMENTS[moment], []

    def kill_once(now):
        if now != place or others:
            return None
        rig.workers[-1].kill()
        key = max(
            rig.redis.keys("fleet:provider-batch:*"), key=lambda each: rig.redis.client.hget(each, "began_ms")
        )
        size = int(rig.redis.client.hget(key, "size"))
        given = {"input_file_id": "file-theirs"}
        others.append(Batch("theirs", wire, {f"theirs-{n}": {} for n in range(size)}, given=given))
        apis.all += others
        return verdict

    apis.at, apis.fate = kill_once, lambda body: None if body else "expired"
    jobs = 420 if moment == "reading_results" else 6  # so that some replies are delivered before the kill
    batch = submit(rig, jobs, "--tier", "batch", "--provider", wire)
    until(lambda: others, seconds=90)
    rig.worker()
    if (wire, moment) == (
        "anthropic",
        "before_create",
    ):  # theirs may be ours, until its results say otherwise
        until(
            lambda: any(
                rig.redis.client.hget(k, "candidates") for k in rig.redis.keys("fleet:provider-batch:*")
            )
        )
        apis.end(*others)

    assert len(results(rig, batch)) == len(rig.provider.requests) == jobs
    assert booked_nanos(rig, batch) == billed_nanos(rig.provider)
    rig.assert_at_rest()
    assert not (others[0].was_cancelled or others[0].is_deleted)
    assert set(apis.left_behind) <= {"theirs", *others[0].files.values()}


def test_an_upload_that_lands_after_its_batch_was_taken_over_is_deleted(rig):
    reset(rig)
    apis, redis, late, second = rig.provider.batches, rig.redis.client, {}, rig.worker()

    async def land_late(now):
        if now == "upload" and not late:
            late.update([apis.files.popitem()])
            [key] = rig.redis.keys("fleet:provider-batch:*")
            redis.hset(key, "token", "another worker's")
            while redis.exists(key):
                await asyncio.sleep(0.05)
            apis.files.update(late)

    apis.at = land_late
    batch = submit(rig, 3, "--tier", "batch", "--provider", "openai-chat")
    assert len(results(rig, batch)) == len(rig.provider.requests) == 3
    rig.assert_at_rest()
    rig.workers.remove(second)
    second.stop()
    until(lambda: late and not apis.left_behind, seconds=30)


def test_a_command_that_was_stopped_collects_its_replies_when_it_is_run_again(tmp_path):
    with priced_rig(tmp_path, embedded=True) as rig:
        apis, arguments = rig.provider.batches, ("run", rig.jobs(3), "--agent", "plain", "--tier", "batch")
        apis.holds = True
        command = rig.start(*arguments)
        until(lambda: sum(len(batch.requests) for batch in apis.open) == 3, seconds=90)
        command.send_signal(signal.SIGINT)
        assert "is not sent again" in command.communicate(timeout=90)[1]
        apis.end()

        rows = Rig.cli(rig, *arguments).stdout.splitlines()  # in a process of its own, as it starts a worker
        assert [json.loads(row)["status"] for row in rows] == ["succeeded"] * 3
        assert len(rig.provider.requests) == 3
        assert not apis.left_behind


def test_cancelling_with_no_worker_still_tells_the_provider(rig):
    reset(rig)
    rig.provider.batches.holds = True
    batch = submit(rig, 3, "--tier", "batch")
    held_open(rig, 3)
    rig.workers[-1].stop()
    rig.cli("cancel", batch)
    assert all(each.was_cancelled for each in rig.provider.batches.all)
    # Cancelling takes a provider some time, so it is a later command that learns the calls' outcomes.
    until(lambda: rig.cli("cancel", batch) and rig.json("status", batch)["cancelled"] == 3)
    assert not rig.strays()
