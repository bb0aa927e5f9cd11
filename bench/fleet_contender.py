"""Fleet on a real Celery worker, with a sealed journal, a budget, masking, history and telemetry all on."""

from collections import Counter
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from bench.contender import PATIENCE_SECONDS, Contender, Setting, Store, expect
from bench.workload import ANSWER, MODEL_CALLS, SYSTEM, TOOL, TOOL_CALLS, question
from fleet.core.events import ModelAnswered, ToolAnswered
from fleet.store.codec import key_id_of
from fleet.store.journals import read_journal
from tests.support.history import OUTBOX
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.redis_server import free_port, until
from tests.support.rig import PRICE

BUDGET = 100_000
SPANS_A_TURN = 1 + MODEL_CALLS + TOOL_CALLS
JOB = {"agent": "support", "tenant": "acme"}


def write_project(rig) -> None:
    limits = {"max_steps": 200, "max_tool_calls": 200}
    rig.config(tenants={"named": {"acme": {"budget": BUDGET}}}, limits=limits)
    rig.write("tools/orders.py", TOOL)
    rig.agent("support", system_prompt=SYSTEM, tools=["lookup_order"], anonymize=True)


class Fleet(Contender):
    title = "Fleet"
    durable = "The queue, and each step before the next"
    masks = True

    def __init__(self, setting: Setting) -> None:
        self._rig = rig = setting.rig
        self._collector = setting.closing.enter_context(OtlpReceiver())
        self._metrics_port, self._span_ids = free_port(), set[str]()
        self._billed = 0
        write_project(rig)
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": self._collector.url}
        self.pid = rig.worker(setting.in_flight, "--metrics-port", self._metrics_port, env=tracing).pid
        self.store = Store.of_redis(rig.redis)
        self.history = Store(rig.postgres.pid, rig.postgres.describe())

    def run(self, turns: int) -> None:
        client, billed = self._rig.client, self._provider_bill()
        self._batch = client.submit_batch(map(question, range(turns)), **JOB)

        def all_succeeded() -> bool:
            status = client.status(self._batch)
            expect("Fleet's failed turns", status["failed"], 0)
            return status["succeeded"] == turns

        until(all_succeeded, PATIENCE_SECONDS, every=0.1)
        self._billed += self._provider_bill() - billed

    def settle(self, total: int) -> None:
        def every_span_arrived() -> bool:
            while self._collector.spans:
                self._span_ids.add(self._collector.spans.pop().id)
            return len(self._span_ids) >= total * SPANS_A_TURN

        until(every_span_arrived)
        until(lambda: not self._rig.redis.client.exists(OUTBOX), PATIENCE_SECONDS, every=0.1)

    def check(self, total: int) -> None:
        results = list(self._rig.client.results(self._batch))
        expect("Fleet's answers", {result.output for result in results}, {ANSWER})
        expect("Fleet's journals that are still in Redis", self._rig.redis.keys("fleet:journal:*"), [])
        expect("Fleet's turns in history", self._rig.sql("SELECT count(*) FROM fleet_runs"), [(total,)])

        async def stored_events(store):
            return [entry.event for result in results for entry in await read_journal(store, result.run_id)]

        events = Counter(map(type, self._rig.with_store(stored_events)))
        stored = events[ModelAnswered], events[ToolAnswered]
        expect("Steps that Fleet stored", stored, (len(results) * MODEL_CALLS, len(results) * TOOL_CALLS))
        [(last,)] = self._rig.sql("SELECT last FROM fleet_runs LIMIT 1")
        expect("Fleet's journal is sealed", key_id_of(last) is not None, True)
        tenant = self._rig.json("tenant", "show", "acme")
        expect("Fleet's budget", tenant["budget"], BUDGET)
        expect("Millionths of a dollar that Fleet charged", round(tenant["spent"] * 1e6), self._billed)
        expect("Fleet's spans", len(self._span_ids), total * SPANS_A_TURN)
        expect("Fleet's metric of model calls", self._metric("fleet_model_calls_total"), total * MODEL_CALLS)
        expect("Fleet's metric of masked values", self._metric("fleet_masked_values_total"), total)

    def _provider_bill(self) -> int:
        """In millionths of a dollar, for all contenders so far."""
        provider = self._rig.provider
        return provider.input_tokens * PRICE["input"] + provider.output_tokens * PRICE["output"]

    def _metric(self, name: str) -> float:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self._metrics_port}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)
