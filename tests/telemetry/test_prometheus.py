"""A real Prometheus scrapes a running fleet, and is asked everything that the dashboards and alerts ask."""

import asyncio
import json
import math
import re
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import yaml

from fleet.store.connection import Store
from fleet.telemetry import gauges
from grafana import build
from tests.support.programs import program
from tests.support.provider_server import Answer
from tests.support.redis_server import free_port, until
from tests.support.rig import SECRET_KEY
from tests.telemetry import mixed
from tests.telemetry.scraping import get

RULES = build.FOLDER.parent / "alerts.yml"


@contextmanager
def serving_gauges(rig, port):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, content_type = runner.run(gauges.render(store))
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

    with asyncio.Runner() as runner, HTTPServer(("127.0.0.1", port), Handler) as server:
        store = runner.run(Store(rig.redis.url, [SECRET_KEY]).open())
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            runner.run(store.aclose())


@contextmanager
def prometheus(folder, ports):
    config = {
        "global": {"scrape_interval": "250ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [
            {"job_name": "fleet", "static_configs": [{"targets": [f"127.0.0.1:{p}" for p in ports]}]}
        ],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    port = free_port()
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
    options += [f"--web.listen-address=127.0.0.1:{port}", "--enable-feature=exemplar-storage"]

    def ask(query, endpoint="query"):
        query = query.replace("$__rate_interval", "1m").replace("$__range", "1m")
        with suppress(OSError):
            status, text = get(port, f"/api/v1/{endpoint}?{urlencode({'query': query})}")
            assert status in (200, 503), f"{query}: {text}"
            data = json.loads(text)["data"] if status == 200 else []
            return data["result"] if isinstance(data, dict) else data
        return []

    process = subprocess.Popen([program("prometheus"), *options])
    try:
        yield ask
    finally:
        process.kill()
        process.wait()


def test_every_panel_has_data_and_every_alert_reads_metrics_that_exist(rig, receiver):
    mixed.write_project(rig)
    usual = rig.provider.script
    rig.provider.script = lambda seen: Answer(error="bad_key") if "locked" in seen.system else usual(seen)
    rig.agent("locked", provider="openai-responses")
    rig.config(tenants={"named": {"t0": {"budget": 50}, "poor": {"budget": 0.000001}}})
    worker_port, serve_port = free_port(), free_port()
    panels = [panel for text in build.files().values() for panel in json.loads(text)["panels"]]
    queries = {target["expr"] for panel in panels for target in panel.get("targets", ())}
    assert len(queries) > 45

    with serving_gauges(rig, serve_port), prometheus(rig.folder, [worker_port, serve_port]) as ask:
        rig.worker(10, "--metrics-port", worker_port, env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url})
        rig.client.submit("plain", agent="support", tenant="poor")
        rig.client.submit("plain", agent="locked")
        list(rig.client.map(mixed.rows("first")))
        until(lambda: ask("sum(up) == 2") and ask("fleet_runs_finished_total"))
        list(rig.client.map(mixed.rows("second")))  # so that every counter is seen to rise

        def without_data():
            return [q for q in queries if not any(math.isfinite(float(r["value"][1])) for r in ask(q))]

        with suppress(AssertionError):
            until(lambda: not without_data(), seconds=20, every=0.25)
        assert without_data() == []

        rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
        read = {name for rule in rules for name in re.findall(r"fleet_\w+", rule["expr"])}
        assert [name for name in read if not ask(name)] == []
        [paused] = ask(next(rule["expr"] for rule in rules if rule["alert"] == "FleetProviderPaused"))
        assert paused["metric"] == {"provider": "openai-responses"}
        assert ask("fleet_model_call_duration_seconds_bucket", "query_exemplars")
