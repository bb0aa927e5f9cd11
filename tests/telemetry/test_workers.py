"""Real workers, judged by their journals and by what the provider billed."""

import re
import signal
import threading
from collections import Counter

import pytest
from celery import Celery

from fleet.core import events as e
from fleet.store.address import Address
from fleet.telemetry.ids import trace_id
from fleet.wakeups import celery_settings
from tests.support.provider_server import Answer
from tests.support.redis_server import until
from tests.support.rig import Rig
from tests.telemetry import mixed
from tests.telemetry.scraping import Page, get, promtool

SUBMITTER = "00f067aa0ba902b7"
PARENT = f"00-4bf92f3577b34da6a3ce929d0e0e4736-{SUBMITTER}-01"


def wait_for_spans(rig):
    until(lambda: not rig.redis.client.exists("fleet:outbox:traces"))


def assert_complete(spans, journals):
    """One span for each step and each finish, in its tree's trace, under a parent that is there too."""
    expected = Counter()
    for run_id, events in journals.items():
        begun = set()
        for event in events:
            if isinstance(event, e.ModelCalled):
                expected[run_id, "chat"] += 1
            elif isinstance(event, e.ToolCalled):
                begun.add(event.call)
                expected[run_id, "execute"] += 1
            elif isinstance(event, e.ToolAnswered) and event.call not in begun:
                expected[run_id, "execute"] += 1  # refused, or left to children before a retry
            elif isinstance(event, e.Finished):
                begun.clear()
                expected[run_id, "invoke"] += 1
    found = Counter((span.attributes["fleet.run.id"], span.operation.split("_")[0]) for span in spans)
    assert {key: count for key, count in found.items() if key[1] not in ("spawn", "await")} == expected

    known = {(span.trace, span.id) for span in spans}
    for span in spans:
        run_id = span.attributes["fleet.run.id"]
        given = journals[run_id][0].job.traceparent
        assert span.trace == trace_id(run_id, given)
        if span.operation.startswith("invoke") and "." not in run_id:
            assert span.parent == (SUBMITTER if given else "")
        else:
            assert (span.trace, span.parent) in known


def test_for_a_mixed_batch_on_two_workers_spans_and_counters_equal_the_journals(rig, receiver):
    mixed.write_project(rig)
    workers = mixed.start_workers(
        rig,
        2,
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url,
        OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true",
        FLEET_LOG_LEVEL="debug",
    )
    asking = rig.client.submit(f"refund {mixed.PERSONAL}", agent="support", traceparent=PARENT)
    results = list(rig.client.map([row for label in "abc" for row in mixed.rows(label)], batch="mixed"))
    rig.client.approve(until(rig.client.waiting)[0].id)
    results.append(asking.result(60))
    assert Counter(result.status for result in results) == {"succeeded": 22, "failed": 3}
    wait_for_spans(rig)

    journals, spans = mixed.journals(rig), receiver.spans
    assert len(spans) == len(receiver.distinct)
    assert_complete(spans, journals)
    texts = [get(worker.port, "/metrics")[1] for worker in workers]
    page, operations = Page(*texts), Counter(span.operation for span in spans)
    assert all(Page(text).sum("fleet_model_calls_total") for text in texts)
    assert page.sum("fleet_model_calls_total") == operations["chat"] == len(rig.provider.requests)
    assert page.sum("fleet_tool_calls_total") == operations["execute_tool"]
    assert page.sum("fleet_runs_finished_total") == len(journals)
    assert operations["await_decision"] == 1
    assert page.values("tool") == {"lookup", "broken", "refund", "studio_run", "*unknown"}

    def on_spans(name):
        return sum(span.attributes.get(name, 0) for span in spans)

    used = [
        event.usage for events in journals.values() for event in events if isinstance(event, e.ModelAnswered)
    ]
    sent, written, cost = (
        sum(getattr(u, name) for u in used) for name in ("input_tokens", "output_tokens", "cost")
    )
    assert (sent, written) == (rig.provider.input_tokens, rig.provider.output_tokens)
    assert (sent, written) == (on_spans("gen_ai.usage.input_tokens"), on_spans("gen_ai.usage.output_tokens"))
    assert (sent + written, written) == (
        page.sum("fleet_tokens_total"),
        page.sum("fleet_tokens_total", kind="output"),
    )
    assert on_spans("fleet.cost_usd") == pytest.approx(cost) == page.sum("fleet_cost_usd_total")

    looked_up = [
        s for s in spans if s.name == "execute_tool lookup" and "gen_ai.tool.call.result" in s.attributes
    ]
    assert looked_up
    for span in looked_up:
        traceparent = f"00-{span.trace}-{span.id}-01"
        assert traceparent.translate(mixed.SPELT) in span.attributes["gen_ai.tool.call.result"]
    told = (
        b"".join(receiver.bodies).decode(errors="replace") + "".join(texts) + "".join(w.log for w in workers)
    )
    assert "<EMAIL_" in told and "run.finished" in told and "lovelace" not in told

    open_metrics = get(workers[0].port, "/metrics", Accept="application/openmetrics-text; version=1.0.0")[1]
    exemplars = set(re.findall(r'# \{trace_id="(\w+)"\}', open_metrics))
    assert exemplars and exemplars <= {span.trace for span in spans}
    promtool("check", "metrics", stdin=texts[0])


def test_after_a_killed_worker_a_collector_outage_and_a_retry_the_spans_are_complete(tmp_path, receiver):
    with Rig(tmp_path, lease_seconds=2) as rig:
        mixed.write_project(rig)
        usual, killed = rig.provider.script, threading.Event()
        rig.provider.script = lambda seen: (
            Answer(fault="hang") if seen.tool_results and not killed.is_set() else usual(seen)
        )
        receiver.status = 503
        doomed, survivor = mixed.start_workers(rig, 2, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url)
        batch = rig.client.submit_batch(mixed.rows() + mixed.rows("again"))
        until(lambda: sum(bool(r.seen and r.seen.tool_results) for r in rig.provider.requests) == 4)
        doomed.kill()
        killed.set()
        receiver.status = 200
        rig.cli("cancel", batch, "--now")
        list(rig.client.results(batch, wait=True))
        rig.cli("retry", batch)
        assert Counter(r.status for r in rig.client.results(batch, wait=True)) == {
            "succeeded": 14,
            "failed": 2,
        }
        wait_for_spans(rig)

        claimed = {run_id: events for run_id, events in mixed.journals(rig).items() if len(events) > 1}
        assert_complete(receiver.distinct, claimed)
        assert sum(span.attributes.get("error.type") == "lost" for span in receiver.distinct) == 4
        assert any(span.attributes.get("fleet.run.retried") for span in receiver.spans)
        assert Page(get(survivor.port, "/metrics")[1]).sum("fleet_lease_takeovers_total") == 2


def test_the_probes_tell_a_stuck_loop_a_deaf_consumer_a_missing_redis_and_a_drain(tmp_path):
    with Rig(tmp_path, lease_seconds=0.5) as rig:
        rig.write(
            "tools/stall.py",
            """
            import asyncio, os, time, fleet

            @fleet.tool(kind="read")
            async def stall(how: str) -> str:
                '''Wait for a file.'''
                while not os.path.exists(how):
                    time.sleep(0.02) if how == "blocking" else await asyncio.sleep(0.02)
                return "ok"

            # As a tool that is written to the protocol would, it runs on the worker's own loop.
            stall.call = lambda arguments, context: stall(**arguments)
            """,
        )
        rig.define("sequence", "stall", steps=[{"tool": "stall", "arguments": {"how": "{{input}}"}}])
        [worker] = mixed.start_workers(rig, 1)

        def says(path, status, words):
            return until(lambda: (reply := get(worker.port, path))[0] == status and words in reply[1])

        says("/readyz", 200, "ok")
        run = rig.client.submit("blocking", sequence="stall")
        says("/healthz", 503, "event loop has been blocked")
        (rig.project / "blocking").touch()
        assert run.result(60).ok and says("/readyz", 200, "ok")

        with Celery(set_as_current=False) as app:
            app.conf.update(celery_settings(Address.parse(rig.redis.url)))
            until(lambda: app.control.cancel_consumer("default", reply=True, limit=1))
            run = rig.client.submit("blocking", sequence="stall")
            says("/healthz", 503, "Ready runs have not been claimed")
            app.control.add_consumer("default")
        assert run.result(60).ok and says("/healthz", 200, "ok")

        rig.redis.process.send_signal(signal.SIGSTOP)
        says("/readyz", 503, "No heartbeat has reached Redis")
        assert get(worker.port, "/healthz")[0] == 200
        rig.redis.process.send_signal(signal.SIGCONT)
        says("/readyz", 200, "ok")

        run = rig.client.submit("politely", sequence="stall")
        until(lambda: run.status().status == "running" and len(run.steps()) > 1)
        worker.signal(signal.SIGTERM)
        says("/readyz", 503, "draining")
        assert get(worker.port, "/healthz")[0] == 200


def test_a_worker_refuses_a_metrics_port_that_is_taken(rig, receiver):
    refusal = rig.cli("worker", "--metrics-port", receiver.server_port, status=2).stderr
    assert f"Cannot serve metrics on 127.0.0.1:{receiver.server_port}" in refusal
