"""What one job or command takes on an idle fleet: the wait for the first request, journal bytes, start-up.

python -m bench.idle [--fsync always]
"""

import argparse
import statistics
import time

from bench.contender import expect, shared_setting
from bench.fleet_contender import JOB, Fleet
from bench.workload import question
from tests.support.rig import Rig


def first_request_ms(rig: Rig) -> float:
    """From `submit` to the provider's first sight of the job."""
    waits = []
    for number in range(40):
        seen, started = len(rig.provider.requests), time.time()
        rig.run(question(number), **JOB)
        waits.append(rig.provider.requests[seen].time - started)
    return 1000 * statistics.median(waits)


def journal_bytes(rig: Rig, steps: int) -> int:
    rig.provider.tool_calls = steps - 1
    result = rig.run(question(0), **JOB)
    assert result.usage.model_calls == steps
    return sum(map(len, rig.redis.client.lrange(f"fleet:journal:{result.run_id}", 0, -1)))


def command_seconds(rig: Rig, *arguments: str) -> float:
    def once() -> float:
        started = time.monotonic()
        command = rig.start(*arguments)
        command.communicate()
        expect(f"The exit status of fleet {arguments[0]}", command.returncode, 0)
        return time.monotonic() - started

    return statistics.median(once() for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fsync", default="always")
    fsync = parser.parse_args().fsync
    with shared_setting(50, fsync) as setting:
        rig, fleet = setting.rig, Fleet(setting)
        fleet.run(200)  # to warm it up
        fleet.settle(200)
        print(f"Submit to first model request: {first_request_ms(rig):.1f} ms")
        short, long = journal_bytes(rig, 20), journal_bytes(rig, 200)
        print(
            f"A turn of 20 model calls stores {short:,} bytes, and one of 200 {long / short:.1f} times as many."
        )
        for command in ("--help", "status"):
            print(f"fleet {command}: {command_seconds(rig, command):.2f} s")


if __name__ == "__main__":
    main()
