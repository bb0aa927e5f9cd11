"""CPU per row of a job with one model call and no tools: `fleet.map` beside Curator and a bare loop.

    python -m bench.rows [--rows 2000] [--runs 3] [--in-flight 50] [--only fleet bare]

Each is one process that is given a list of questions and gives back a list of answers, so Fleet's figure
has submitting, the worker, history and reading the results in it. Otherwise the method is that of bench.turns.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import redis

from bench.contender import Setting, Store, expect
from bench.peer_contenders import ROOT, BareLoop, Peer
from bench.turns import cpu_seconds, positive, spread
from bench.workload import ROW_ANSWER, SYSTEM
from fleet.store.embedded import embedded_server
from tests.support.provider_server import ProviderServer
from tests.support.rig import Rig


class FleetMap(Peer):
    title = "fleet.map"
    durable = "The queue, and each answer, sealed and synced"
    python = Path(sys.executable)
    packages = ("turnfleet", "openai")

    def __init__(self, setting: Setting) -> None:
        self._rig = rig = setting.rig
        # Held open from here, the server outlives each call, so that its CPU can be read.
        server = setting.closing.enter_context(embedded_server(rig.project, print))
        with redis.Redis.from_url(server.url) as client:
            self.store = Store(client.info("server")["process_id"], "The embedded server")
        self.start(setting, "bench.peers.fleet_rows", FLEET_PROJECT=str(rig.project))

    def check(self, total: int) -> None:
        succeeded = sum(batch["succeeded"] for batch in self._rig.json("batches"))
        expect("Rows that Fleet stored", succeeded, total)


class BareRows(BareLoop):
    module = "bench.peers.bare_rows"


class Curator(Peer):
    title = "Curator"
    durable = "The rows and each answer, in files that are not synced"
    python = ROOT / ".venv-curator/bin/python"
    packages = ("bespokelabs-curator", "litellm", "aiohttp")

    def __init__(self, setting: Setting) -> None:
        self._home = setting.rig.folder / "curator"
        self._home.mkdir()
        self.start(setting, "bench.peers.curator_rows", HOME=str(self._home))

    def check(self, total: int) -> None:
        lines = (
            line for file in self._home.rglob("responses_*.jsonl") for line in file.read_text().splitlines()
        )
        stored = [json.loads(line)["response_message"] for line in lines]
        expect("Answers that Curator stored", stored.count(ROW_ANSWER), total)


CONTENDERS = {"fleet": FleetMap, "bare": BareRows, "curator": Curator}


def measure(peer: Peer, provider: ProviderServer, rows: int, earlier_rows: int) -> tuple[float, float, float]:
    """Its own CPU a row and its store's, in milliseconds, and rows a second."""

    def clocks() -> tuple[float, float, float]:
        return cpu_seconds(peer.pid), cpu_seconds(peer.store.pid) if peer.store else 0, time.monotonic()

    provider.outcomes.clear()
    before = clocks()
    peer.run(rows)
    own, store, seconds = (end - start for start, end in zip(before, clocks(), strict=True))
    expect(f"Model calls of {peer.title}", provider.outcomes["answered"], rows)
    peer.check(earlier_rows + rows)
    return 1000 * own / rows, 1000 * store / rows, rows / seconds


def warm_up(peer: Peer, provider: ProviderServer, rows: int) -> None:
    """With as many rows as a run has, since each call of `fleet.map` moves the last one's to history."""
    provider.log = True
    measure(peer, provider, rows, 0)
    provider.log = False
    for request in provider.requests:
        if request.seen:  # Curator begins with an empty request, to read the rate limits from its refusal
            asked = (request.wire, SYSTEM.encode() in request.raw, list(request.seen.tools))
            expect(f"Wire, prompt and tools of {peer.title}", asked, ("openai-chat", True, []))
    provider.requests.clear()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=positive, default=2000, help="in each run")
    parser.add_argument("--runs", type=positive, default=3)
    parser.add_argument("--in-flight", type=positive, default=50)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    if "curator" in options.only and not Curator.python.exists():
        parser.error("Curator is not installed. Run `make bench`, or pass --only fleet bare.")
    return options


def main() -> None:
    options = parse_options()
    with ExitStack() as closing:
        folder = Path(closing.enter_context(tempfile.TemporaryDirectory()))
        rig = closing.enter_context(Rig(folder, embedded=True))
        setting = Setting(rig, options.in_flight, "always", closing)
        runs = {kind(setting): [] for name, kind in CONTENDERS.items() if name in options.only}
        for peer in runs:
            print(f"Warming up {peer.title}", file=sys.stderr)
            warm_up(peer, rig.provider, options.rows)
        for number in range(1, options.runs + 1):
            for peer, own in runs.items():
                own.append(measure(peer, rig.provider, options.rows, number * options.rows))
                print(f"Run {number}, {peer.title}: {own[-1][0]:.1f} ms", file=sys.stderr)

    print(
        f"\nMedian (and range) of {options.runs} x {options.rows:,} rows, {options.in_flight} in flight,"
        f" on {os.cpu_count()} cores.\n"
    )
    print(
        "| Contender | CPU a row, ms | Store CPU a row, ms | Rows a second | Durable |\n|---|---|---|---|---|"
    )
    for peer, own in runs.items():
        own_ms, store_ms, rates = zip(*own, strict=True)
        figures = spread(own_ms, 1), spread(store_ms, 1) if peer.store else "", spread(rates, 0)
        print("|", " | ".join((peer.title, *figures, peer.durable)), "|")
    print()
    for peer in runs:
        print(f"{peer.title}: {peer.versions()}")


if __name__ == "__main__":
    main()
