"""Whether a worker's memory grows with the turns that it has run.

python -m bench.memory [--turns 100000] [--samples 20]

The worker is that of bench.turns, with everything on. Each batch is checked before its sample is kept.
"""

import argparse
import statistics

import psutil

from bench.contender import shared_setting
from bench.fleet_contender import Fleet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=20)
    options = parser.parse_args()
    each, sizes = options.turns // options.samples, {}
    with shared_setting(50, "always") as setting:
        setting.rig.provider.log = False
        fleet = Fleet(setting)
        worker = psutil.Process(fleet.pid)
        for total in range(each, options.turns + 1, each):
            fleet.run(each)
            fleet.settle(total)
            fleet.check(total)
            sizes[total] = worker.memory_info().rss
            print(
                f"{total:9,} turns {sizes[total] / 1e6:7.1f} MB",
                f"{worker.num_threads():4} threads {worker.num_fds():4} open files",
                flush=True,
            )
    slope = statistics.linear_regression(list(sizes), list(sizes.values())).slope
    print(f"The line through those rises {slope:.1f} bytes a turn.")


if __name__ == "__main__":
    main()
