"""What each kind of provider failure does to a run, and to the queue behind it."""

import pytest

from tests.support.provider_server import Answer
from tests.support.quick_rig import QuickRig
from tests.support.redis_server import until


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with QuickRig(tmp_path_factory.mktemp("failures"), lease_seconds=15) as rig:
        rig.agent("plain")
        rig.agent("hedged", fallback=[{"provider": "anthropic", "model": "spare"}])
        rig.worker(4)
        yield rig
        rig.assert_at_rest()


def failing(rig, times, **failure):
    seen_so_far = []

    def script(seen):
        seen_so_far.append(seen)
        return Answer(**failure) if len(seen_so_far) <= times else Answer("fine")

    rig.provider.script = script


def test_throttling_waits_as_long_as_the_provider_asks(shared):
    failing(shared, 1, error="throttled", retry_after=2)
    result = shared.run("throttled", agent="plain")
    first, second = shared.asked("throttled")
    assert (result.output, result.usage.model_calls) == ("fine", 1)
    assert second.time - first.time >= 2


@pytest.mark.parametrize(
    "failure", [{"error": "overloaded"}, {"fault": "drop"}], ids=["overloaded", "dropped"]
)
def test_a_passing_fault_is_tried_again(shared, failure):
    failing(shared, 2, **failure)
    assert shared.run(f"passing {failure}", agent="plain").output == "fine"
    assert len(shared.asked(f"passing {failure}")) == 3


def test_a_waiting_run_holds_no_slot_and_says_why(shared):
    failing(shared, 1, error="overloaded", retry_after=600, message="Too busy for patient.")
    run = shared.client.submit("patient", agent="plain")
    waiting = until(lambda: (status := run.status()).stop_reason == "waiting_provider" and status)
    assert "Too busy for patient." in waiting.error and not shared.redis.keys("fleet:leases")
    assert b"patient" not in shared.redis.client.hget("fleet:notes", run.id)
    run.cancel()
    assert run.result(60).status == "cancelled"


def test_the_fallback_takes_over_after_three_failures(shared):
    shared.provider.script = lambda seen: (
        Answer("spare") if seen.model == "spare" else Answer(error="overloaded")
    )
    result = shared.run("hedged", agent="hedged")
    assert (result.output, result.model, result.usage.cost) == ("spare", "spare", None)
    assert [request.wire for request in shared.asked("hedged")] == ["openai-chat"] * 3 + ["anthropic"]


def test_calls_that_may_have_been_billed_are_not_tried_for_ever(shared):
    failing(shared, 100, fault="drop")
    result = shared.run("always cut", agent="plain", tenant="cut")
    assert (result.stop_reason, len(shared.asked("always cut"))) == ("error", 4)
    account = shared.json("tenant", "show", "cut")
    assert account["spent"] == account["unconfirmed"] > 0


def test_a_summary_says_why_a_batch_spent_more_than_its_rows_cost(shared):
    failing(shared, 1, fault="drop")
    done = shared.cli("run", shared.jobs([{"input": "cut once"}]), "--agent", "plain")
    assert "of its spend is unconfirmed" in done.stderr


@pytest.mark.parametrize("kind", ["bad_key", "no_credit"])
def test_a_bad_key_or_no_credit_pauses_the_provider_and_fails_no_job(shared, kind):
    failing(shared, 10_000, error=kind)
    jobs = shared.jobs([{"input": f"{kind} {n}"} for n in range(100)])
    done = shared.cli("run", jobs, "--agent", "plain", "--batch", kind, status=3)

    assert "fleet resume --provider openai-chat" in done.stderr
    assert done.stdout.count('"stop_reason":"waiting_provider"') == 100
    assert len(shared.asked(kind)) <= 4  # those that were in flight
    failing(shared, 0)
    shared.cli("resume", "--provider", "openai-chat")
    assert [result.ok for result in shared.client.results(kind, wait=True)] == [True] * 100


def test_a_batch_whose_jobs_all_fail_pauses_itself(shared):
    failing(shared, 10_000, error="bad_request")
    done = shared.cli("run", shared.jobs(300), "--agent", "plain", "--batch", "doomed", status=3)
    assert (
        "100 jobs failed in a row" in done.stderr and 100 <= shared.client.status("doomed")["failed"] <= 104
    )
    shared.cli("cancel", "doomed")
