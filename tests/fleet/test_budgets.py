"""Budgets, caps and tenants' rights, judged by the provider's own bill."""

import asyncio
import csv
import os
import re
import threading
import time
from itertools import count

import pytest

from fleet.errors import Forbidden, OverCapacity
from tests.support.lossy_proxy import LossyProxy
from tests.support.provider_server import Answer, ProviderServer
from tests.support.redis_server import until
from tests.support.rig import Rig

FULL = os.environ.get("FLEET_TEST_SCALE") == "full"
SLOTS = 100 if FULL else 8
OUTAGE_SECONDS = 60 if FULL else 0
TENANTS = ("default", "racer", "patient", "stopper", "counter", "free", "narrow", "books", "slowed")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("budgets")) as rig, ProviderServer() as rig.flaky:
        named = {name: {} for name in TENANTS} | {"declared": {"budget": 7, "window": "day", "weight": 2}}
        providers = {"flaky": rig.flaky.config("openai-chat")}
        rig.config(providers=providers, tenants={"closed": True, "named": named})
        rig.agent("plain", max_tokens=100)
        rig.agent("stranded", max_tokens=100, provider="flaky", model="small")
        rig.agent("unpriced", model="home-made")
        rig.worker(SLOTS)
        with LossyProxy(rig.redis.port, 0, seed=3) as rig.proxy:
            yield rig


@pytest.fixture(autouse=True)
def plain_answers(rig):
    rig.provider.script = lambda _: Answer("Done.", output_tokens=100)


def three_workers(rig):
    """Returns the two that reach Redis through the proxy."""

    def proxied():
        return [worker for worker in rig.workers[1:] if worker.process.poll() is None]

    rig.start_workers(2 - len(proxied()), SLOTS, env={"FLEET_REDIS_URL": rig.proxy.url})
    return proxied()


def nanos(dollars):
    return round(dollars * 1e9)


def bill(requests):
    return sum(2000 * request.input_tokens + 10_000 * request.output_tokens for request in requests)


def submit(rig, tenant, jobs, agent="plain"):
    rows = [f"{tenant} {number:04}" for number in range(jobs)]
    return rig.client.submit_batch(rows, batch=tenant, tenant=tenant, agent=agent)


def finished(rig, batch):
    def all_have_ended():
        status = rig.client.status(batch)
        return not any(status[name] for name in ("queued", "running", "waiting"))

    until(all_have_ended, seconds=120, every=0.1)
    return list(rig.client.results(batch))


def test_one_429_slows_every_worker(rig):
    three_workers(rig)
    answers = iter([Answer(error="throttled", retry_after=3)])
    rig.provider.script = lambda _: next(answers, Answer("Done."))
    first = rig.client.submit("slowed first", agent="plain", tenant="slowed")
    until(lambda: first.status().stop_reason == "waiting_provider" or first.status().finished)
    assert all(result.ok for result in finished(rig, submit(rig, "slowed", 3 * SLOTS)))
    assert first.result(60).ok
    throttled, *rest = rig.asked("slowed")
    assert min(request.time for request in rest) >= throttled.time + 2.99


def test_workers_that_race_and_die_never_overspend_and_finish_after_a_top_up(rig):
    gate, numbers, serials = threading.Event(), count(), {}

    async def answer(seen):
        while not gate.is_set():
            await asyncio.sleep(0.02)
        serial = serials[id(seen)] = next(numbers)
        return Answer(str(serial), output_tokens=20 + serial * 37 % 80, delay=0.05)

    rig.provider.script, doomed, budget = answer, three_workers(rig), 3 * SLOTS * 2_500_000
    rig.cli("tenant", "set", "racer", "--budget", budget / 1e9)
    batch = submit(rig, "racer", 18 * SLOTS)
    until(lambda: rig.provider.in_flight == 3 * SLOTS)
    worst_case = nanos(rig.client.status(batch)["held"]) // (3 * SLOTS)
    rig.proxy.drop_rate = 0.05
    doomed[0].kill()
    gate.set()
    until(lambda: len(serials) > 4 * SLOTS and rig.proxy.dropped >= 3)
    doomed[1].kill()
    rig.proxy.drop_rate = 0

    def check_books(results):
        tenant, asked = rig.json("tenant", "show", "racer"), rig.asked("racer")
        heard = {result.output for result in results if result.ok}
        answered = [request for request in asked if str(serials[id(request.seen)]) in heard]
        assert tenant["held"] == 0
        assert nanos(tenant["spent"]) - nanos(tenant["unconfirmed"]) == bill(answered)
        assert bill(answered) < bill(asked) <= nanos(tenant["spent"]) <= nanos(tenant["budget"])
        return nanos(tenant["spent"])

    stuck = list(rig.client.results(batch, wait=True))
    assert "waiting_budget" in {result.stop_reason for result in stuck}
    assert budget - check_books(stuck) < worst_case
    [message] = rig.client.status(batch)["messages"]
    assert "Raise it: fleet tenant set racer --budget" in message

    rig.cli("tenant", "set", "racer", "--budget", 10)
    results = finished(rig, batch)
    assert all(result.ok for result in results)
    check_books(results)
    rig.assert_at_rest()


def test_a_provider_that_is_down_costs_nothing(rig):
    rig.cli("tenant", "set", "patient", "--budget", 0.01)
    assert rig.run("before", agent="stranded", tenant="patient").ok
    rig.flaky.stop()
    batch, back_at = submit(rig, "patient", 3, "stranded"), time.monotonic() + OUTAGE_SECONDS

    def each_has_failed_twice():
        runs = [rig.client.get(result.run_id) for result in rig.client.results(batch)]
        return all(sum(step.type == "model_failed" for step in run.steps()) >= 2 for run in runs)

    until(each_has_failed_twice, every=0.2)
    until(lambda: time.monotonic() >= back_at, seconds=OUTAGE_SECONDS + 1)
    assert rig.client.status(batch)["cost"] == 0
    rig.flaky.start()
    assert all(result.ok for result in finished(rig, batch))
    tenant = rig.json("tenant", "show", "patient")
    assert (nanos(tenant["spent"]), tenant["unconfirmed"]) == (bill(rig.flaky.requests), 0)


def test_on_empty_stop_ends_what_the_budget_cannot_cover(rig):
    rig.cli("tenant", "set", "stopper", "--budget", 0.004, "--on-empty", "stop")
    results = finished(rig, submit(rig, "stopper", 10))
    stopped = [result for result in results if not result.ok]
    assert (len(stopped), {result.stop_reason for result in stopped}) == (7, {"budget"})
    assert all(word in stopped[0].error for word in ("needs", "spent", "held", "of $0.0040"))
    assert bill(rig.asked("stopper")) <= 4_000_000


def test_a_token_budget_parks_work_until_it_is_raised(rig):
    rig.cli("tenant", "set", "counter", "--tokens", 700)
    batch = submit(rig, "counter", 6)
    assert "waiting_budget" in {result.stop_reason for result in rig.client.results(batch, wait=True)}
    assert 0 < sum(request.input_tokens + request.output_tokens for request in rig.asked("counter")) <= 700
    assert "fleet tenant set counter --tokens" in rig.client.status(batch)["messages"][0]
    assert rig.json("tenant", "set", "counter", "--tokens", "none")["tokens"] is None
    assert all(result.ok for result in finished(rig, batch))


def test_a_batch_parks_at_max_cost_and_a_higher_value_goes_on(rig):
    command = ("run", rig.jobs([{"input": f"capped {n}"} for n in range(10)]), "--agent", "plain")
    assert "again with --max-cost" in rig.cli(*command, "--max-cost", 0.004, status=3).stderr
    assert 0 < bill(rig.asked("capped")) <= 4_000_000
    assert rig.run("The tenant's other work goes on.", agent="plain").ok
    assert [row["status"] for row in rig.rows(*command, "--max-cost", 1)] == ["succeeded"] * 10
    assert len(rig.asked("capped")) == 10


def test_a_runs_max_cost_is_kept_before_the_call_that_could_pass_it(rig):
    result = rig.run("too dear", agent="plain", limits={"max_cost": 0.001})
    assert (result.status, result.stop_reason, rig.asked("too dear")) == ("failed", "max_cost", [])
    assert rig.run("affordable", agent="plain", limits={"max_cost": 0.002}).ok


def test_a_model_with_no_price_costs_null_and_is_refused_under_a_money_cap(rig):
    assert rig.run("no cap", agent="unpriced", tenant="free").usage.cost is None
    assert [row["cost"] for row in rig.client.usage() if row["tenant"] == "free"] == [None]
    command = ("submit", rig.jobs([{"input": "under a cap"}]), "--agent", "unpriced", "--max-cost", 1)
    refusals = [rig.cli(*command, status=2).stderr]
    # A client that goes by what workers have published has no prices, so the worker refuses.
    for capping in ({"tenant": "declared"}, {"limits": {"max_cost": 1}}):
        refusals.append(rig.run("under a cap", agent="unpriced", **capping).error)
    assert all(re.search(r"prices:\s+.*home-made", refusal) for refusal in refusals)
    assert not rig.asked("under a cap")


def test_a_tenant_submits_only_what_it_is_allowed(rig):
    with pytest.raises(Forbidden, match="fleet tenant set stranger"):
        rig.client.submit("hello", agent="plain", tenant="stranger")
    rig.cli("tenant", "set", "narrow", "--agents", "pl*,other", "--max-queued", 2)
    with pytest.raises(Forbidden, match=r"may run only pl\*, other"):
        rig.client.submit("hello", agent="stranded", tenant="narrow")
    with pytest.raises(OverCapacity, match="--max-queued 3"):
        submit(rig, "narrow", 3)
    assert [result.ok for result in finished(rig, submit(rig, "narrow", 2))] == [True, True]


def test_tenant_set_overrides_only_what_it_names(rig):
    rig.cli("tenant", "set", "declared", "--weight", 0.5)
    [row] = (row for row in rig.json("tenant", "list") if row["name"] == "declared")
    assert (row["budget"], row["window"], row["weight"]) == (7, "day", 0.5)
    assert "Give dollars" in rig.cli("tenant", "set", "declared", "--budget", "lots", status=2).stderr


def test_usage_is_the_providers_bill_and_a_credit_writes_off_the_unconfirmed_first(rig):
    answers = iter([Answer("Lost.", fault="drop")])
    rig.provider.script = lambda _: next(answers, Answer("Done."))
    assert rig.run("books", agent="plain", tenant="books").ok
    cost = bill(rig.asked("books")[1:])
    [row] = csv.DictReader(rig.cli("usage", "--tenant", "books", "--csv").stdout.splitlines())
    assert (row["model"], row["model_calls"], nanos(float(row["cost"]))) == ("small", "1", cost)
    assert float(row["unconfirmed"]) > 0
    rig.cli("tenant", "credit", "books", row["unconfirmed"])
    tenant = rig.json("tenant", "show", "books")
    assert (nanos(tenant["spent"]), tenant["unconfirmed"]) == (cost, 0)
    assert rig.client.usage(until="2020-01-01") == []
    assert "no tenant 'boks'" in rig.cli("usage", "--tenant", "boks", status=2).stderr


def test_a_dry_run_estimates_the_bill_and_neither_calls_nor_stores(rig):
    rows = [{"input": f"estimated {n} " + "and so on " * 50} for n in range(5)]
    batches = rig.redis.keys("fleet:batch:*")
    estimate = rig.json("run", rig.jobs(rows), "--agent", "plain", "--dry-run")
    assert (estimate["rows"], rig.asked("estimated"), rig.redis.keys("fleet:batch:*")) == (5, [], batches)
    finished(rig, rig.client.submit_batch(rows, agent="plain"))
    assert nanos(estimate["cost"]) == pytest.approx(bill(rig.asked("estimated")), rel=0.1)
