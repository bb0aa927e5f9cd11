"""A very large batch: submitting, status, exporting, cancelling and expiring it.

python -m bench.batches [--rows 1000000]

Rows are 500 bytes, sealed, on `appendfsync everysec`. No worker runs until the batch is to expire.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from tests.support.redis_server import until
from tests.support.rig import Rig

ROW_BYTES = 500


def measure(rig: Rig, label: str, rows: int, *arguments: str) -> None:
    rig.redis.client.slowlog_reset()
    redis_before, started = rig.redis.client.info("cpu"), time.monotonic()
    _, status, usage = os.wait4(rig.start(*arguments).pid, 0)
    seconds, redis = time.monotonic() - started, rig.redis.client.info("cpu")
    assert os.waitstatus_to_exitcode(status) in (0, 1), label
    redis_cpu = sum(redis[name] - redis_before[name] for name in ("used_cpu_user", "used_cpu_sys"))
    print(
        f"{label:<10}{seconds:7.2f} s {rows / seconds:10,.0f} rows/s   CPU {usage.ru_utime + usage.ru_stime:6.1f} s, "
        f"Redis {redis_cpu:6.1f} s   peak {usage.ru_maxrss / 1024:4.0f} MB   {slowest(rig)}"
    )


def slowest(rig: Rig) -> str:
    microseconds = max((entry["duration"] for entry in rig.redis.client.slowlog_get(10_000)), default=None)
    return f"slowest command {microseconds / 1000:.0f} ms" if microseconds else "no command over 10 ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    options = ("--slowlog-max-len", "10000")
    with (
        tempfile.TemporaryDirectory() as folder,
        Rig(Path(folder), fsync="everysec", redis_options=options) as rig,
    ):
        rig.agent("plain")
        with (rig.project / "rows.jsonl").open("w") as file:
            for number in range(rows):
                file.write(
                    json.dumps({"id": f"{number:07}", "input": f"{number} ".ljust(ROW_BYTES - 31, "x")})
                    + "\n"
                )
        submit = ("submit", "rows.jsonl", "--agent", "plain", "--batch", "large")
        measure(rig, "submit", rows, *submit)
        beyond = rig.redis.client.info("memory")["used_memory"] / rows - ROW_BYTES
        print(f"Redis holds {beyond:,.0f} bytes a row beyond the payload.")
        measure(rig, "status", rows, "status", "large")
        measure(rig, "export", rows, "results", "large", "--out", "results.jsonl")
        measure(rig, "cancel", rows, "cancel", "large")

        worker = rig.worker()
        rig.redis.client.slowlog_reset()
        started = time.monotonic()
        rig.redis.client.zadd("fleet:expiries", {"batch|large": 0}, xx=True)
        until(lambda: rig.redis.client.dbsize() < 100, seconds=1800, every=0.5)
        print(f"{'expire':<10}{time.monotonic() - started:7.2f} s   {slowest(rig)}")
        rig.workers.remove(worker)
        worker.stop()


if __name__ == "__main__":
    main()
