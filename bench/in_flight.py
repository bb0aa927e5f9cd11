"""One worker with very many turns in flight against a slow model: its memory, and its share of the ideal rate.

python -m bench.in_flight [--slots 2000] [--delay 10] [--seconds 60] [--new-history]

The worker is that of bench.turns, with everything on. The ideal is one answer a slot in each delay.
"""

import argparse
import time

import psutil

from bench.contender import expect, shared_setting
from bench.fleet_contender import JOB, Fleet
from bench.workload import MODEL_CALLS, question
from fleet.store.past import open_history
from tests.support.redis_server import until

SETTLING_DELAYS = MODEL_CALLS  # so that turns are ending and beginning before the count starts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=2000)
    parser.add_argument("--delay", type=float, default=10)
    parser.add_argument("--seconds", type=int, default=60, help="a multiple of the delay")
    parser.add_argument("--new-history", action="store_true", help="the worker also creates the tables")
    options = parser.parse_args()
    slots, delay, seconds = options.slots, options.delay, options.seconds
    with shared_setting(slots, "always") as setting:
        rig = setting.rig
        rig.provider.delay, rig.provider.log = delay, False
        if not options.new_history:
            rig.with_store(open_history)
        worker, started = psutil.Process(Fleet(setting).pid), time.monotonic()
        turns = round(slots * (3 + (SETTLING_DELAYS + seconds / delay) / MODEL_CALLS))
        batch = rig.client.submit_batch(map(question, range(turns)), **JOB)
        until(lambda: rig.client.status(batch)["running"] == slots, seconds=120, every=0.2)
        print(f"All {slots:,} slots were full after {time.monotonic() - started:.1f} s.")

        time.sleep(SETTLING_DELAYS * delay)
        answered, counting_since, peak = rig.provider.outcomes["answered"], time.monotonic(), 0
        while (elapsed := time.monotonic() - counting_since) < seconds:
            peak = max(peak, worker.memory_info().rss)
            time.sleep(0.25)
        share = (rig.provider.outcomes["answered"] - answered) / (slots * elapsed / delay)
        status = rig.client.status(batch)
        expect("Turns that failed or wait", status["failed"] + status["waiting"], 0)
        expect("Turns are ending", status["succeeded"] >= slots, True)
        print(f"{share:.1%} of the ideal rate, in at most {peak / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
