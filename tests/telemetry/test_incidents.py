"""Incidents, played on a real fleet under a real Prometheus. Each must fire its alert, and `status` and
`doctor` must name it. The rules are those that ship, with only their times cut short.
"""

import itertools
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import threading
from urllib.parse import urlsplit

import pytest
from celery import Celery
from celery.events.state import State

import fleet
from fleet import wakeups
from fleet.service.health import problems
from fleet.store.activity import HOUR_MS, MINUTE_MS
from fleet.store.address import Address
from tests.support.priced import QUICK
from tests.support.prometheus import RULES, Prometheus
from tests.support.provider_server import Answer
from tests.support.quick_rig import QuickRig
from tests.support.redis_server import free_port, until
from tests.support.rig import FLEET, PRICE
from tests.support.serving import Server
from tests.telemetry.scraping import get

SHORTER = {
    r"for: \d+m": "for: 1s",
    r":10m\]": ":1s]",
    r"\[5m": "[4s",
    r"(\[|offset )10m": r"\g<1>15s",
    r"(\[|offset )1h": r"\g<1>10s",
    r"offset 2h": "offset 12s",
    r"> 900": "> 1",
}
TOOLS = '''
    import os, time
    import fleet

    @fleet.tool(kind="read")
    def lookup(order: str) -> str:
        """Find an order."""
        if order.endswith(("0", "5")):
            raise ConnectionError("No route to the warehouse for ada@example.com")
        return "Shipped."

    @fleet.tool(approval=True)
    def refund(order: str) -> str:
        """Pay back."""
        return "Paid."

    @fleet.tool(kind="read")
    def wedge(order: str) -> str:
        """Block the worker's event loop, as a fault in a library might."""
        from fleet_tasks.worker import _loop_of
        _loop_of(os.getpid()).call_soon_threadsafe(time.sleep, 600)
        return "Done."
'''


def script(seen):
    asked = seen.first_user
    if seen.tools and not seen.tool_results:
        return Answer(tool_calls=[(seen.tools[0], {"order": asked})])
    if asked in ("hang", "bad"):
        return Answer(fault="hang") if asked == "hang" else Answer(error="bad_request")
    return Answer(
        "Done.", output_tokens=int(asked) if asked.isdecimal() else 260 if "at length" in seen.system else 100
    )


class Watched(QuickRig):
    def play(self, *alerts, by=lambda: None):
        """Repeats `by` until the alerts fire. Returns the problems of `status` that go with them."""
        for alert in alerts:
            until(lambda: self.has_fired(alert) or (by() and False), seconds=90, every=0.5)  # noqa: B023
        found = until(lambda: self._problems(alerts), every=0.5)
        assert set(alerts) <= {check["alert"] for check in self.json("doctor", status=None)["checks"]}
        return found

    def _problems(self, alerts):
        named = {problem["alert"]: problem for problem in self.json("status")["problems"]}
        return set(alerts) <= set(named) and [named[alert] for alert in alerts]

    def has_fired(self, alert):
        return self.prometheus.ask(f'last_over_time(ALERTS{{alertname="{alert}", alertstate="firing"}}[1h])')

    def follow(self, problem):
        """Runs the command with which its remedy ends."""
        return self.cli(*shlex.split(problem["remedy"].rpartition(": fleet ")[2]))

    def work(self, agent, count):
        return list(
            self.client.map(
                [f"order {n}" for n in range(count)], agent=agent, batch=f"b{next(self._names)}", keep=True
            )
        )

    def let_hours_pass(self):
        """For what `status` reads: all that has happened so far is moved three hours back."""
        redis = self.redis.client
        for key in self.redis.keys("fleet:activity:*"):
            *_, period, number = key.split(":")
            redis.rename(key, f"fleet:activity:{period}:{int(number) - 3 * HOUR_MS // int(period)}")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder, rules, port = tmp_path_factory.mktemp("incidents"), RULES.read_text(), free_port()
    for pattern, shorter in SHORTER.items():
        rules = re.sub(pattern, shorter, rules)
    (folder / "rules.yml").write_text(rules)
    with Watched(folder, lease_seconds=4) as rig:
        rig.provider.script = script
        prices = {"small": PRICE | {"input": 0}, "gold": PRICE | {"output": 1_000_000}}
        tenants = {"named": {"full": {"max_queued": 0}}}
        rig.config(prices=prices, tenants=tenants, providers={"anthropic": {"batch": QUICK}})
        rig.write("tools/shop.py", TOOLS)
        rig.agent("writer")
        rig.agent("lavish", model="gold")
        rig.agent("picky", provider="openai-responses")
        for wire in ("openai-chat", "anthropic"):
            rig.agent(f"warm-{wire}", provider=wire, temperature=0.5)
        rig.agent("tracker", tools=["lookup"])
        rig.agent("refunder", tools=["refund"], approval_timeout="60s")
        rig.agent("wedger", tools=["wedge"], queue="risky")
        rig.main = rig.worker(20, "--metrics-port", port, wait=False)
        with (
            Server(rig) as rig.server,
            Prometheus(folder, [port, rig.server.port], folder / "rules.yml") as rig.prometheus,
        ):
            until(lambda: rig.prometheus.ask("sum(up) == 2 and count(fleet_run_cost_usd_count)"), every=0.2)
            rig.work("writer", 2)
            until(lambda: rig.prometheus.ask("fleet_cost_usd_total"), every=0.2)
            rig.work("writer", 40)
            yield rig


def test_a_tool_that_fails_a_fifth_of_its_calls(rig):
    assert not rig.has_fired("FleetToolFailing") and not rig.json("status")["problems"]
    [problem] = rig.play("FleetToolFailing", by=lambda: rig.work("tracker", 10))
    assert problem["subject"] == "lookup" and "tracker" in rig.follow(problem).stdout
    [line] = (json.loads(line) for line in rig.main.log.splitlines() if "tool.failed" in line)
    assert (line["tool"], line["error"]) == ("lookup", "ConnectionError") and "ada@" not in rig.main.log

    alerts = until(lambda: rig.prometheus.ask("", "alerts")["alerts"] or (rig.work("tracker", 10) and None))
    link = urlsplit(alerts[0]["annotations"]["runbook_url"])
    assert (
        link.port == rig.prometheus.port and f"## {link.fragment}\n" in get(link.port, link.path)[1].lower()
    )


def test_model_calls_that_fail_for_a_reason_that_is_no_outage(rig):
    assert not rig.has_fired("FleetModelCallsFailing")
    [problem] = rig.play(
        "FleetModelCallsFailing", by=lambda: [rig.run("bad", agent="picky") for _ in range(3)]
    )
    assert problem["subject"] == "openai-responses/small" and "bad_request" in problem["cause"]
    assert "picky" in rig.follow(problem).stdout and "model.failed" in rig.main.log


def test_submissions_that_the_api_refuses(rig):
    key = rig.cli("tenant", "key", "full").stdout.strip()
    with fleet.Client(rig.server.url, api_key=key) as client:

        def be_refused():
            for _ in range(6):
                with pytest.raises(fleet.OverCapacity):
                    client.submit("hello", agent="writer")

        [problem] = rig.play("FleetSubmissionsRefused", by=be_refused)
    assert problem["subject"] == "full"
    line = next(json.loads(line) for line in rig.server.log.splitlines() if "api.refused" in line)
    assert (line["tenant"], line["route"], line["status"]) == ("full", "/v1/runs", 429)
    assert "may have 0 jobs queued" in line["why"]


@pytest.mark.parametrize(("agent", "sent"), [("warm-openai-chat", 0.5), ("warm-anthropic", None)])
def test_the_journal_and_so_a_span_has_a_temperature_only_if_it_was_sent(rig, agent, sent):
    run_id = rig.run(agent, agent=agent).run_id
    [answer] = (step for step in rig.client.get(run_id).steps() if step.type == "model_answered")
    assert answer.data.get("temperature") == rig.asked(agent)[0].body.get("temperature") == sent


def test_the_apis_reference_loads_nothing_from_another_host(rig):
    sources = re.findall(r'(?:src|href)="([^"]+)"', get(rig.server.port, "/docs")[1])
    assert sources and all(re.match(r"/\w", source) for source in sources)
    assert "SwaggerUIBundle" in get(rig.server.port, next(s for s in sources if s.endswith(".js")))[1]


def test_approvals_alert_with_most_of_their_time_left_and_can_be_read(rig):
    rows = [{"id": f"t-{n}", "input": f"{n}\nfake: line"} for n in range(40)]
    rig.client.submit_batch(rows, agent="refunder", batch="refunds")
    [problem] = rig.play("FleetDecisionsLate")
    cards = until(lambda: (text := rig.follow(problem).stdout).count("Run refund?") == 40 and text, every=0.5)
    assert re.search(
        r'Job t-7, of tenant default, in batch refunds. .* left.\n    order: "7\\nfake: line"', cards
    )
    rig.cli("cancel", "refunds")
    until(lambda: "FleetDecisionsLate" not in rig.cli("status").stdout, every=0.5)


def test_a_step_that_is_too_old(rig, monkeypatch):
    monkeypatch.setattr(problems, "_OLDEST_STEP_SECONDS", 1)
    run = rig.client.submit("hang", agent="writer")
    until(lambda: rig.asked("hang"))
    [problem] = rig.play("FleetStepTooOld")
    assert problem["control"] == {"action": "show_run", "arguments": {"run_id": run.id}}
    rig.follow(problem)
    assert run.result(60).status == "cancelled"


def test_a_provider_batch_near_its_deadline(rig):
    rig.provider.batches.holds = True
    rig.client.submit_batch(["overnight"], agent="warm-anthropic", batch="overnight", tier="batch")
    until(lambda: rig.provider.batches.open)
    [sent] = until(
        lambda: [s for s in rig.json("status")["provider_batches"] if s["state"] == "sent"], every=0.5
    )
    assert not rig.has_fired("FleetProviderBatchLate")
    rig.redis.client.hincrby(f"fleet:provider-batch:{sent['id']}", "began_ms", -21 * HOUR_MS)
    [problem] = rig.play("FleetProviderBatchLate")
    assert problem["subject"] == sent["provider_id"]
    assert [run.batch for run in rig.client.runs(**problem["control"]["arguments"])] == ["overnight"]
    rig.provider.batches.end()
    assert [result.ok for result in rig.client.results("overnight", wait=True)] == [True]


def test_a_new_prompt_that_costs_more_and_then_a_surge_of_spend(rig):
    until(lambda: rig.prometheus.ask('fleet_run_cost_usd_count{name="writer"} offset 16s >= 42'), every=0.5)
    assert not rig.has_fired("FleetCostPerRunUp") and not rig.has_fired("FleetSpendRateUp")
    rig.let_hours_pass()
    rig.agent("writer", system_prompt="You are writer. Answer at length.")
    rig.cli("run", rig.jobs(30), "--agent", "writer")
    [problem] = rig.play("FleetCostPerRunUp")
    assert problem["subject"] == "agent writer" and "2.6 times" in problem["cause"]
    assert re.search(r"^\+ .*Answer at length", rig.follow(problem).stdout, re.MULTILINE)

    dollars = (min(4000, 12 * 2**n) for n in itertools.count())
    [problem] = rig.play(
        "FleetSpendRateUp", by=lambda: rig.run(str(next(dollars)), agent="lavish", tenant="big")
    )
    rig.follow(problem)
    assert rig.json("tenant", "show", "big")["paused"]


def test_a_monitor_sees_the_worker_under_its_one_name_and_the_runs_of_each_task(rig):
    [name] = [worker["id"] for worker in rig.json("status")["workers"]]
    state, listening = State(), threading.Event()
    with Celery(set_as_current=False, fixups=[]) as app:
        app.conf.update(wakeups.celery_settings(Address.parse(rig.redis.url)))
        assert list(until(lambda: app.control.enable_events(reply=True, limit=1, timeout=10))[0]) == [name]
        with app.connection() as connection:
            receiver = app.events.Receiver(connection, handlers={"*": state.event})
            receiver.on_consume_ready = lambda *_, **__: listening.set()
            thread = threading.Thread(target=receiver.capture, kwargs={"wakeup": False})
            thread.start()
            try:
                assert listening.wait(60)
                run_id = rig.run("hello", agent="writer").run_id
                until(lambda: any(run_id in str(task.result) for task in list(state.tasks.values())))
            finally:
                receiver.should_stop = True
                thread.join()
                app.control.disable_events()
    assert list(state.workers) == [name]


def test_top_counts_single_jobs_and_quits_on_q(rig):
    keyboard, terminal = pty.openpty()
    command, env = [FLEET, "top", "--interval", "0.5"], rig.env | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, cwd=rig.project, env=env, stdin=terminal, stdout=terminal) as top:
        try:
            until(lambda: b"jobs/s" in os.read(keyboard, 65_536))
            for _ in range(10):
                rig.client.submit("hello", agent="writer")
            until(lambda: re.search(rb": (?!0\.0)[\d.]+ jobs/s succeeded", os.read(keyboard, 65_536)))
            os.write(keyboard, b"q")
            os.set_blocking(keyboard, False)
            with open(keyboard, "rb", closefd=False) as screen:
                until(lambda: (screen.read(), top.poll())[1] is not None)
        finally:
            top.kill()
            os.close(keyboard)
            os.close(terminal)
    assert top.returncode == 0


def test_a_history_that_is_away_and_a_worker_that_hangs(rig):
    worker = rig.worker(
        1, "--queue", "risky", env={"FLEET_HISTORY_URL": f"sqlite:///{rig.folder}/no/such.db"}
    )
    [problem] = rig.play("FleetHistoryBehind", by=lambda: rig.run("hello", agent="writer"))
    assert "FLEET_HISTORY_URL" in problem["remedy"]

    rig.client.submit("hello", agent="wedger")
    [stuck] = rig.play("FleetWorkerStuck")
    assert f"Kill process {worker.pid}" in stuck["remedy"]
    worker.signal(signal.SIGSTOP)
    until(
        lambda: rig.prometheus.ask(f'ALERTS{{alertname="FleetWorkerLost", worker="{stuck["subject"]}"}}'),
        every=0.5,
    )
    [lost] = rig.play("FleetWorkerLost")
    assert lost["subject"] == stuck["subject"]
    worker.kill()
    rig.follow(lost)
    assert rig.json("status")["lost_workers"] == []
    rig.cli("cancel", "--agent", "wedger", "--now")


def test_an_outage_of_every_provider(rig):
    rig.provider.stop()
    rig.client.submit_batch(["hello"] * 10, agent="writer", batch="stranded")
    [down] = rig.play("FleetRouteDown")
    assert "cannot be reached" in down["cause"] and "route.down" in rig.main.log
    assert not rig.json("doctor", status=1)["ok"]

    rig.let_hours_pass()
    minutes, now = f"fleet:activity:{MINUTE_MS}:", rig.redis.client.time()[0] // 60
    number = until(
        lambda: next((n for n in (now, now + 1) if rig.redis.client.exists(f"{minutes}{n}")), None)
    )
    for earlier in range(number - 11, number):  # the same, for ten minutes
        rig.redis.client.copy(f"{minutes}{number}", f"{minutes}{earlier}")
    rig.play("FleetNothingFinishing")
    rig.provider.start()
    rig.cli("cancel", "stranded")


def test_sigquit_stops_a_busy_worker_at_once_and_hands_its_runs_back(rig):
    asked = len(rig.asked("hang"))
    run = rig.client.submit("hang", agent="picky")
    until(lambda: len(rig.asked("hang")) > asked)
    rig.main.signal(signal.SIGQUIT)
    rig.main.process.wait(60)  # half of the drain
    assert "NotImplementedError" not in rig.main.log
    assert run.status().status in ("queued", "waiting") and rig.json("status")["lost_workers"] == []
