"""One worker with very many turns in flight against a slow model: its memory, and its share of the ideal rate.

python -m bench.in_flight [--slots 2000] [--delay 10] [--seconds 60]
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from bench.workload import SYSTEM, TOOL, question
from tests.support.redis_server import until
from tests.support.rig import Rig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=2000)
    parser.add_argument("--delay", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=60, help="a multiple of the delay")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), lease_seconds=15, fsync="always") as rig:
        rig.provider.tool_calls, rig.provider.delay, rig.provider.log = 2, options.delay, False
        rig.write("tools/orders.py", TOOL)
        rig.agent("support", system_prompt=SYSTEM, tools=["lookup_order"], anonymize=True)
        worker, started = rig.worker(options.slots, env={"FLEET_LOG_LEVEL": "warning"}), time.monotonic()
        turns = round(options.slots * (3 + options.seconds / options.delay / 3))
        batch = rig.client.submit_batch(map(question, range(turns)), agent="support")
        until(lambda: rig.client.status(batch)["running"] == options.slots, every=0.2)
        print(f"All {options.slots:,} slots were full after {time.monotonic() - started:.1f} s.")

        time.sleep(options.delay)
        before = rig.provider.outcomes["answered"]
        time.sleep(options.seconds)
        share = (rig.provider.outcomes["answered"] - before) / (
            options.slots * options.seconds / options.delay
        )
        print(
            f"{share:.0%} of the ideal rate, in {psutil.Process(worker.pid).memory_info().rss / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    main()
