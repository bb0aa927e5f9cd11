"""CPU per turn: Fleet beside a bare loop, plain Celery, LangGraph, and Pydantic AI on DBOS.

    python -m bench.turns [--turns 1000] [--runs 3] [--in-flight 50] [--fsync always] [--only fleet bare]

A turn is 3 model calls and 2 tool calls over Chat Completions, against one local provider that answers at
once. Each contender is started and warmed up once, and then they run one after another, round by round, so
that a noisy spell falls on all of them. CPU is user and system time, read from outside, children included.
No figure is kept unless the provider's count and the contender's store show that the work was done.
"""

import argparse
import os
import platform
import statistics
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from bench.contender import Contender, expect, shared_setting
from bench.fleet_contender import Fleet
from bench.peer_contenders import (
    PEERS_PYTHON,
    BareLoop,
    LangGraph,
    Peer,
    PlainCelery,
    PydanticAiOnDbos,
    TunedLoop,
)
from bench.workload import MODEL_CALLS, SYSTEM
from tests.support.provider_server import ProviderServer

WARM_UP = 200
CONTENDERS = {
    "fleet": Fleet,
    "bare": BareLoop,
    "tuned": TunedLoop,
    "celery": PlainCelery,
    "langgraph": LangGraph,
    "dbos": PydanticAiOnDbos,
}


@dataclass(frozen=True)
class Run:
    worker_ms: float
    store_ms: float
    history_ms: float
    turns_a_second: float


def cpu_seconds(pid: int) -> float:
    """Of a process and all its descendants, living or ended."""
    root, seconds = psutil.Process(pid), 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def measure(contender: Contender, provider: ProviderServer, turns: int, earlier_turns: int) -> Run:
    def cpu() -> list[float]:
        return [cpu_seconds(one.pid) if one else 0 for one in (contender, contender.store, contender.history)]

    provider.outcomes.clear()
    before, started = cpu(), time.monotonic()
    contender.run(turns)
    seconds = time.monotonic() - started
    contender.settle(earlier_turns + turns)
    worker_ms, store_ms, history_ms = (
        1000 * (end - start) / turns for start, end in zip(before, cpu(), strict=True)
    )
    expect(f"Model calls of {contender.title}", dict(provider.outcomes), {"answered": turns * MODEL_CALLS})
    contender.check(earlier_turns + turns)
    return Run(worker_ms, store_ms, history_ms, turns / seconds)


def warm_up(contender: Contender, provider: ProviderServer, turns: int) -> None:
    """The provider keeps requests only now, to show that every contender asks the same."""
    provider.log = True
    measure(contender, provider, turns, 0)
    provider.log = False
    for request in provider.requests:
        asked = (request.wire, SYSTEM.encode() in request.raw, list(request.seen.tools))
        expect(f"Wire, prompt and tools of {contender.title}", asked, ("openai-chat", True, ["lookup_order"]))
        expect(f"{contender.title} hid the address", b"@example.com" not in request.raw, contender.masks)
    provider.requests.clear()


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(runs: dict[Contender, list[Run]]) -> None:
    rows = [
        ("Contender", "Worker CPU a turn, ms", "Turns a second", "Store CPU a turn, ms", "Store", "Durable")
    ]
    for contender, own in runs.items():
        store = contender.store
        rows.append(
            (
                contender.title,
                spread([run.worker_ms for run in own], 1),
                spread([run.turns_a_second for run in own], 0),
                spread([run.store_ms for run in own], 1) if store else "",
                store.description if store else "",
                contender.durable,
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def print_ratios(runs: dict[Contender, list[Run]]) -> None:
    medians = {type(one): statistics.median(run.worker_ms for run in own) for one, own in runs.items()}
    for peer in (BareLoop, LangGraph):
        if Fleet in medians and peer in medians:
            print(f"Worker CPU, Fleet to {peer.title}: {medians[Fleet] / medians[peer]:.2f}")
    for contender, own in runs.items():
        if contender.history and BareLoop in medians:
            store_ms = statistics.median(run.store_ms for run in own)
            print(
                f"Store CPU, {contender.title} to {BareLoop.title}'s worker: {store_ms / medians[BareLoop]:.2f}"
            )
        if contender.history:
            history_ms = spread([run.history_ms for run in own], 1)
            print(f"History's CPU a turn, ms: {history_ms}, in {contender.history.description}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--turns", type=positive, default=1000, help="in each run")
    parser.add_argument("--runs", type=positive, default=3)
    parser.add_argument("--in-flight", type=positive, default=50)
    parser.add_argument("--fsync", choices=("always", "everysec", "no"), default="always", help="of Redis")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    if set(options.only) - {"fleet", "bare", "tuned"} and not PEERS_PYTHON.exists():
        parser.error("the peers are not installed. Run `make bench`, or pass --only fleet bare.")
    return options


def main() -> None:
    options = parse_options()
    turns, warm_up_turns = options.turns, min(WARM_UP, options.turns)
    with shared_setting(options.in_flight, options.fsync) as setting:
        rig = setting.rig
        runs = {kind(setting): list[Run]() for name, kind in CONTENDERS.items() if name in options.only}
        for contender in runs:
            print(f"Warming up {contender.title}", file=sys.stderr)
            warm_up(contender, rig.provider, warm_up_turns)
        for number in range(options.runs):
            for contender, own in runs.items():
                own.append(measure(contender, rig.provider, turns, warm_up_turns + number * turns))
                print(f"Run {number + 1}, {contender.title}: {own[-1].worker_ms:.1f} ms", file=sys.stderr)

    print(
        f"\nMedian (and range) of {options.runs} x {turns:,} turns, {options.in_flight} in flight,"
        f" on {os.cpu_count()} cores with Python {platform.python_version()}.\n"
    )
    print_table(runs)
    print()
    print_ratios(runs)
    for contender in runs:
        if isinstance(contender, Peer):
            print(f"{contender.title}: {contender.versions()}")


if __name__ == "__main__":
    main()
