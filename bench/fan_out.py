"""How the cost of a map grows with its length.

python -m bench.fan_out [--items 1000 10000] [--concurrency 50]

Each size gets a new Redis and a new worker. An item is a pipeline of one sequence stage, whose one tool
does nothing, so it is two runs and what is measured is Fleet's own work.
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.trees import TreeRig

COLUMNS = ("wall s", "worker CPU s", "Redis CPU s", "Redis keys MB", "Redis peak MB")


def cpu_seconds(pid):
    process = psutil.Process(pid)
    return sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True)))


def bytes_in_keys(redis):
    asking = redis.client.pipeline(transaction=False)
    for key in redis.keys():  # noqa: SIM118
        asking.memory_usage(key, samples=0)
    return sum(filter(None, asking.execute()))


def measure(items, concurrency):
    with tempfile.TemporaryDirectory() as folder, TreeRig(Path(folder), lease_seconds=30) as rig:
        rig.define("sequence", "echo", steps=[{"tool": "echo", "arguments": {"text": "{{input}}"}}])
        rig.pipeline("item", {"name": "echo", "sequence": "echo"})
        rig.pipeline(
            "all", {"map": "each", "over": "input.items", "pipeline": "item", "concurrency": concurrency}
        )
        worker = rig.worker(concurrency, env={"FLEET_LOG_LEVEL": "error"})

        def run(count):
            texts = [f"item {n}" for n in range(count)]
            result = rig.client.submit({"items": texts}, pipeline="all").result(1800)
            assert result.ok, result.error
            assert result.output["outputs"] == [{"echo": text} for text in texts]

        def clocks():
            return time.monotonic(), cpu_seconds(worker.pid), cpu_seconds(rig.redis.process.pid)

        run(concurrency)  # so that imports, threads and connections are not counted
        kept, used = bytes_in_keys(rig.redis), rig.redis.client.info("memory")["used_memory"]
        started = clocks()
        run(items)
        seconds = [end - start for start, end in zip(started, clocks(), strict=True)]
        peak = rig.redis.client.info("memory")["used_memory_peak"]
        rig.assert_at_rest()
        return [*seconds, (bytes_in_keys(rig.redis) - kept) / 1e6, (peak - used) / 1e6]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, nargs=2, default=(1000, 10_000))
    parser.add_argument("--concurrency", type=int, default=50)
    options = parser.parse_args()

    small, large = (measure(items, options.concurrency) for items in options.items)
    ratios = [big / little for little, big in zip(small, large, strict=True)]
    print(f"{'items':>8}", *(f"{name:>14}" for name in COLUMNS))
    for label, figures in zip((*options.items, "ratio"), (small, large, ratios), strict=True):
        print(f"{label:>8}", *(f"{figure:14.2f}" for figure in figures))


if __name__ == "__main__":
    main()
