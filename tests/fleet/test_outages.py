"""A failure stays as small as its cause, with real workers: one row, one route or one key."""

import os
import time

import pytest

from tests.support.provider_server import Answer, ProviderServer
from tests.support.quick_rig import QuickRig
from tests.support.redis_server import until

OUTAGE_SECONDS = 60 if os.environ.get("FLEET_TEST_SCALE") == "full" else 1
SLOTS, JOBS = 12, 80
OUTAGES = {
    "503": Answer(error="overloaded"),
    "504": Answer(raw=b"<html>Gateway Time-out</html>", status=504),
    "cut": Answer(fault="drop"),
    "hang": Answer(fault="hang"),
}
FIREWALL = Answer(raw=b"<html><title>Blocked</title></html>", status=403)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with QuickRig(tmp_path_factory.mktemp("outages"), lease_seconds=30) as rig:
        rig.config(prices={model: {"input": 0, "output": 100} for model in ("small", "spare")})
        rig.agent("plain", max_tokens=100)  # so that a hold is one cent
        rig.agent("sibling", max_tokens=100, model="spare")
        rig.agent("hasty", max_tokens=100, model_timeout=3)
        rig.agent("hedged", max_tokens=100, fallback=[{"provider": "openai-responses", "model": "spare"}])
        rig.worker(SLOTS)
        yield rig
        rig.assert_at_rest()


def submit(rig, batch, inputs, **options):
    rig.client.submit_batch([{"input": f"{batch} {text}"} for text in inputs], batch=batch, **options)


def finished(rig, batch):
    until(
        lambda: (status := rig.client.status(batch))["succeeded"] + status["failed"] == status["total"],
        150,
        0.2,
    )
    return list(rig.client.results(batch))


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_in_mid_batch_fails_no_job_and_costs_the_calls_in_flight_and_a_few_probes(shared, outage):
    batch, calls, is_over, log = f"outage-{outage}", [], [], shared.workers[0].log

    def script(seen):
        calls.append(seen)
        return OUTAGES[outage] if len(calls) > 20 and not is_over else Answer("Done.", delay=0.05)

    shared.provider.script = script
    submit(shared, batch, range(JOBS), agent="hasty" if outage == "hang" else "plain")
    told = "Route openai-chat/small is down"
    until(lambda: told in str(shared.client.status(batch)["messages"]), every=0.1)
    assert told in shared.cli("status").stdout
    time.sleep(OUTAGE_SECONDS)
    assert not shared.client.status(batch)["waits_for_a_person"]
    is_over.append(True)

    assert [result.ok for result in finished(shared, batch)] == [True] * JOBS
    unconfirmed = shared.client.status(batch)["unconfirmed"]
    print(f"{outage}: {len(calls) - JOBS} failed calls, ${unconfirmed} unconfirmed")
    assert len(calls) - JOBS <= SLOTS + 10 and unconfirmed <= 0.01 * (SLOTS + 10)
    assert (unconfirmed > 0) == (outage != "503")
    until(lambda: all(event in shared.workers[0].log[len(log) :] for event in ("route.down", "route.up")))
    shared.cli("tenant", "credit", "--batch", batch)
    assert (
        shared.client.status(batch)["unconfirmed"]
        == shared.json("tenant", "show", "default")["unconfirmed"]
        == 0
    )


def test_whatever_one_row_provokes_only_that_row_fails(shared):
    usage = {"prompt_tokens": 70, "completion_tokens": 3}
    urls = {"type": "permission_error", "details": {"error_code": "organization_media_urls_disabled"}}
    provoked = {
        "firewall": (FIREWALL, 3),
        "urls": (Answer(raw={"error": urls}, status=403), 1),
        "timeout": (OUTAGES["504"], 4),
        "policy": (Answer(raw={"error": {"code": "bio_policy"}, "usage": usage}), 1),
    }

    def script(seen):
        return provoked.get(seen.first_user.split()[1], [Answer("Done.", delay=0.05)])[0]

    shared.provider.script = script
    submit(shared, "provoking", [*provoked, *range(30)], agent="hedged")
    submit(shared, "bystanders", range(30), agent="plain", tenant="other")
    results = finished(shared, "provoking")
    assert [result.ok for result in results] == [False] * 4 + [True] * 30
    assert all(result.ok for result in finished(shared, "bystanders"))
    for name, (_, most_calls) in provoked.items():
        assert 1 <= len(shared.asked(f"provoking {name}")) <= most_calls
    assert (results[3].usage.input_tokens, results[3].usage.cost) == (70, 0.0003)
    assert not shared.json("status")["messages"]


def test_a_key_that_is_denied_everything_is_paused_and_fails_no_row(shared):
    shared.provider.script = lambda seen: FIREWALL
    submit(shared, "denied", range(30), agent="plain")
    until(lambda: "fleet resume --provider" in str(shared.client.status("denied")["messages"]), every=0.1)
    shared.provider.script = lambda seen: "Done."
    shared.cli("resume", "--provider", "openai-chat")
    assert [result.ok for result in finished(shared, "denied")] == [True] * 30


def test_a_dead_account_behind_a_gateway_fails_no_row_and_stops_no_other_model(shared):
    relayed = {"code": 402, "message": "Provider returned error", "metadata": {"raw": "Insufficient Balance"}}
    refusal = Answer(raw={"error": relayed}, status=402)
    shared.provider.script = lambda seen: refusal if seen.model == "small" else "Done."
    submit(shared, "relayed", range(6), agent="plain")
    told = "Route openai-chat/small is down"
    until(lambda: told in str(shared.client.status("relayed")["messages"]), every=0.1)
    submit(shared, "beside", range(3), agent="sibling")
    assert all(result.ok for result in finished(shared, "beside"))
    shared.provider.script = lambda seen: "Done."
    assert [result.ok for result in finished(shared, "relayed")] == [True] * 6


def test_a_fallback_does_the_work_while_an_account_is_on_hold(shared):
    on_hold = {"type": "invalid_request_error", "details": {"error_code": "organization_on_hold"}}
    refusal = Answer(raw={"error": on_hold}, status=400)
    shared.provider.script = lambda seen: "Done." if seen.model == "spare" else refusal
    submit(shared, "held", range(40), agent="hedged")
    results = finished(shared, "held")
    assert [(result.ok, result.model) for result in results] == [(True, "spare")] * 40
    assert len(shared.asked("held")) <= 40 + SLOTS
    assert "to fallback 1" in shared.cli("show", results[-1].run_id).stdout
    shared.cli("resume", "--provider", "openai-chat")


def test_workers_with_a_new_key_do_the_work_beside_those_whose_key_is_revoked(shared):
    with ProviderServer(lambda seen: "Done.", api_key="the-new-key-0123") as renewed:
        shared.provider.script = lambda seen: Answer(error="bad_key")
        submit(shared, "before", range(20), agent="plain")
        until(lambda: shared.client.status("before")["waits_for_a_person"], every=0.1)
        config = (shared.project / "config.yaml").read_text()
        shared.write(
            "config.yaml",
            config.replace(shared.provider.url, renewed.url).replace(
                shared.provider.api_key, renewed.api_key
            ),
        )
        shared.worker(4)
        assert all(result.ok for result in finished(shared, "before"))
        submit(shared, "after", range(20), agent="plain")
        assert all(result.ok for result in finished(shared, "after"))
        assert not shared.json("status")["paused_providers"]
    shared.cli("resume", "--provider", "openai-chat")
