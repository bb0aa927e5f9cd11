"""Worker CPU per turn, beside a bare loop on the OpenAI SDK.

    python -m bench.turns [--turns 2000] [--runs 3] [--in-flight 50] [--fsync always]

A turn is 3 model calls and 2 tool calls over Chat Completions, against a local provider that answers
at once. Fleet runs it on a real Celery worker with a sealed journal, a tenant's budget, masking, metrics
and traces all on. The two take turns, and CPU is each process's own, user and system, after a warm-up.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench.workload import SYSTEM, TOOL, question
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.provider_server import API_KEY
from tests.support.redis_server import free_port, until
from tests.support.rig import Rig

WARM_UP = 200


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


async def bare_loop(url: str, turns: int, in_flight: int) -> float:
    """The SDK as it comes, with nothing stored. Returns CPU seconds a turn."""
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, api_key=API_KEY)
    parameters = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
    function = {"name": "lookup_order", "description": "Find an order by its id.", "parameters": parameters}
    tools = [{"type": "function", "function": function}]

    async def slot(numbers: range) -> None:
        for number in numbers:
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question(number)}]
            while True:
                reply = await client.chat.completions.create(model="small", messages=messages, tools=tools)
                message = reply.choices[0].message
                if not message.tool_calls:
                    break
                messages.append(message.model_dump(exclude_none=True))
                for call in message.tool_calls:
                    found = json.loads(call.function.arguments) | {"status": "shipped", "carrier": "DHL"}
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(found)})

    async def run(count: int) -> None:
        await asyncio.gather(*(slot(range(first, count, in_flight)) for first in range(in_flight)))

    await run(WARM_UP)
    started = time.process_time()
    await run(turns)
    return (time.process_time() - started) / turns


def measure_bare(rig: Rig, options: argparse.Namespace) -> float:
    url = rig.provider.config("openai-chat")["base_url"]
    command = [sys.executable, "-m", "bench.turns", "--bare", url, "--turns", str(options.turns)]
    return float(subprocess.check_output([*command, "--in-flight", str(options.in_flight)]))


def run_batch(rig: Rig, turns: int) -> None:
    batch = rig.client.submit_batch(map(question, range(turns)), agent="support", tenant="acme")
    until(lambda: rig.client.status(batch)["succeeded"] == turns, seconds=900, every=0.25)
    assert next(iter(rig.client.results(batch))).usage.model_calls == 3


def measure_fleet(rig: Rig, options: argparse.Namespace) -> tuple[float, float]:
    """The worker's and Redis's CPU seconds a turn."""
    pids = (rig.workers[0].pid, rig.redis.process.pid)
    before = [cpu_seconds(pid) for pid in pids]
    run_batch(rig, options.turns)
    worker, redis = (
        (cpu_seconds(pid) - start) / options.turns for pid, start in zip(pids, before, strict=True)
    )
    return worker, redis


def first_request_ms(rig: Rig) -> float:
    """From `submit` to the provider's first sight of the job, on an idle fleet."""
    rig.provider.log, waits = True, []
    for number in range(40):
        seen, started = len(rig.provider.requests), time.time()
        rig.client.submit(question(number), agent="support", tenant="acme").result(60)
        waits.append(rig.provider.requests[seen].time - started)
    return 1000 * statistics.median(waits)


def journal_bytes(rig: Rig, steps: int) -> int:
    rig.provider.tool_calls = steps - 1
    result = rig.run(question(0), agent="support", tenant="acme")
    assert result.usage.model_calls == steps
    return sum(map(len, rig.redis.client.lrange(f"fleet:journal:{result.run_id}", 0, -1)))


def command_seconds(rig: Rig, *arguments: str) -> float:
    def once() -> float:
        started = time.monotonic()
        rig.cli(*arguments)
        return time.monotonic() - started

    return statistics.median(once() for _ in range(5))


def report(label: str, seconds: list[float]) -> None:
    each = ", ".join(f"{1000 * one:.1f}" for one in seconds)
    print(f"{label:<22}{1000 * statistics.median(seconds):6.2f} ms of CPU a turn   ({each})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--in-flight", type=int, default=50)
    parser.add_argument("--fsync", default="always")
    parser.add_argument("--bare", metavar="URL", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.bare:
        print(asyncio.run(bare_loop(options.bare, options.turns, options.in_flight)))
        return

    with (
        tempfile.TemporaryDirectory() as folder,
        OtlpReceiver() as collector,
        Rig(Path(folder), lease_seconds=15, fsync=options.fsync) as rig,
    ):
        rig.provider.tool_calls, rig.provider.log = 2, False
        rig.config(
            tenants={"named": {"acme": {"budget": 100_000}}}, limits={"max_steps": 200, "max_tool_calls": 200}
        )
        rig.write("tools/orders.py", TOOL)
        rig.agent("support", system_prompt=SYSTEM, tools=["lookup_order"], anonymize=True)
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        rig.worker(options.in_flight, "--metrics-port", free_port(), env=tracing)
        run_batch(rig, WARM_UP)
        pairs = [(measure_bare(rig, options), *measure_fleet(rig, options)) for _ in range(options.runs)]
        bare, worker, redis = map(list, zip(*pairs, strict=True))
        report("Bare loop", bare)
        report("Fleet worker", worker)
        report(f"Redis, fsync {options.fsync}", redis)
        print(
            f"Fleet's worker takes {statistics.median(worker) / statistics.median(bare):.2f} times the bare loop."
        )
        print(f"Submit to first model request: {first_request_ms(rig):.1f} ms")
        short, long = journal_bytes(rig, 20), journal_bytes(rig, 200)
        print(
            f"A turn of 20 model calls stores {short:,} bytes, and one of 200 {long / short:.1f} times as many."
        )
        for command in ("--help", "status"):
            print(f"fleet {command}: {command_seconds(rig, command):.2f} s")
        rig.workers.pop().stop()


if __name__ == "__main__":
    main()
