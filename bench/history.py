"""What history is for: a small Redis, a quick search, and results that are as quick to export.

python -m bench.history [feed] [search] [export] [backup]     by default, the first three

feed     `fleet run` of --rows, and of a tenth as many, on an embedded server with --memory
search   among --runs finished runs, in each --database
export   `fleet results` of --exported rows from history, from Redis, and by another checkout if --against names one
backup   of a fleet that has --runs finished runs and is at work on --rows short ones; its restore; a change of key

Rows are 2 kB and replies 1 kB, from the mock model.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import redis

from bench import seeding
from fleet.store.embedded import embedded_server
from tests.support.history import NO_HISTORY, OUTBOX, HistoryRig
from tests.support.postgres import running_postgres
from tests.support.redis_server import until
from tests.support.rig import SECRET_KEY

T = TypeVar("T")

ROW_BYTES, REPLY_BYTES = 2000, 1000
DATABASES = ["sqlite", "postgres"]
NEW_KEY = "the key that takes over"
_DICE = random.Random(1)
_WORDS = ["".join(_DICE.choices("etaoinshrdlucmf", k=_DICE.randint(2, 9))) for _ in range(5000)]


def text(size: int) -> str:
    return " ".join(_DICE.choices(_WORDS, k=size // 5))[:size]


def set_up(rig: HistoryRig, rows: int) -> None:
    rig.config(defaults={"provider": "mock"})
    rig.agent("plain")
    rig.write("mock.yaml", {"agents": {"plain": [text(REPLY_BYTES)]}})
    with (rig.project / "rows.jsonl").open("w") as file:
        for number in range(rows):
            file.write(json.dumps({"id": f"{number:07}", "input": text(ROW_BYTES)}) + "\n")


@contextmanager
def timed(label: str, rows: int) -> Iterator[None]:
    """The CPU is that of the commands which ended meanwhile, with their workers."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, cpu_before = time.monotonic(), cpu()
    yield
    seconds, load = time.monotonic() - started, os.getloadavg()[0]
    print(
        f"{label:<28}{seconds:8.2f} s {rows / seconds:8,.0f} rows/s",
        f"  CPU {cpu() - cpu_before:6.1f} s   load {load:.1f}",
        flush=True,
    )


@contextmanager
def watching(seconds: Callable[[], float], every: float, label: str) -> Iterator[None]:
    """Reports the most that a measure came to meanwhile."""
    stop = threading.Event()

    def find_longest() -> float:
        longest = 0.0
        while not stop.wait(every):
            longest = max(longest, seconds())
        return longest

    with ThreadPoolExecutor(1) as pool:
        longest = pool.submit(find_longest)
        try:
            yield
        finally:
            stop.set()
            print(f"  {label} for at most {longest.result():.2f} s.", flush=True)


def require_results(file: Path, rows: int) -> None:
    with file.open() as lines:
        found = [(row["id"], row["status"], len(row["output"])) for row in map(json.loads, lines)]
    assert [row[:2] for row in found] == [(f"{number:07}", "succeeded") for number in range(rows)]
    assert min(size for *_, size in found) >= REPLY_BYTES - 1


def feed(folder: Path, rows: int, memory: str) -> float:
    """Returns the seconds that the command took."""
    with HistoryRig(folder, embedded=True, lease_seconds=60) as rig:
        rig.env |= {"FLEET_MAX_MEMORY": memory, **NO_HISTORY}  # so the embedded server's own is used
        set_up(rig, rows)
        with embedded_server(rig.project, print) as server, redis.from_url(server.url) as client:
            started, lag = time.monotonic(), partial(longest_stay, client)
            with watching(lag, 1, "A finished job stayed in Redis"), timed(f"run {rows:,} rows", rows):
                command = rig.start("run", "rows.jsonl", "--agent", "plain", "--out", "results.jsonl")
                said = command.communicate()[1]
                seconds = time.monotonic() - started
            assert command.returncode == 0, said
            require_results(rig.project / "results.jsonl", rows)
            info = client.info()
            print(
                f"  Redis peaked at {info['used_memory_peak'] / 2**20:.0f} MB of {info['maxmemory'] / 2**20:.0f} MB,",
                f"and took {info['used_cpu_user'] + info['used_cpu_sys']:.1f} s of CPU.",
                "The file was fed." if "as others finish" in said else "The file fitted whole.",
            )
            worker = rig.start("worker")  # to move the last few seconds' work
            until(lambda: not client.exists(OUTBOX), seconds=3600, every=0.5)
            worker.terminate()
            worker.communicate()
        started = time.monotonic()
        assert rig.start("status").wait() == 0
        print(f"  A lone `fleet status` then took {time.monotonic() - started:.1f} s.")
        in_sqlite = sum(file.stat().st_size for file in rig.project.glob(".fleet/history.db*")) / rows
        print(
            f"  A finished job keeps {bytes_kept(rig) / rows:.0f} B in Redis, and {in_sqlite:,.0f} B in SQLite."
        )
        return seconds


def longest_stay(client: redis.Redis) -> float:
    """Seconds since the first of the jobs that are waiting to move, or are being moved, ended."""
    roots = client.zrange(OUTBOX, 0, 0) + client.zrange(OUTBOX, -1, -1)  # a lease puts a job last
    ends = [client.hget(b"fleet:run:" + root, "since") for root in roots]
    return max((time.time() - int(ended_ms) / 1000 for ended_ms in ends if ended_ms), default=0)


def bytes_kept(rig: HistoryRig) -> int:
    """All that the server holds, by what emptying it frees."""
    with embedded_server(rig.project, print) as server, redis.from_url(server.url) as client:
        before = client.info("memory")["used_memory"]
        client.execute_command("FLUSHALL", "SYNC")  # Valkey would free it in the background
        return int(before - client.info("memory")["used_memory"])


def search(folder: Path, runs: int, database: str) -> None:
    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres()) if database == "postgres" else None
        rig = stack.enter_context(HistoryRig(folder, postgres, lease_seconds=60))
        started = time.monotonic()
        seeding.seed(rig, runs)
        print(f"{database}: {runs:,} runs seeded in {time.monotonic() - started:.0f} s.", flush=True)
        customers = min(runs, seeding.CUSTOMERS)
        searches = {
            "job id": lambda: {"id": f"job-{_DICE.randrange(runs)}"},
            "metadata": lambda: {"meta": {"customer": f"c{_DICE.randrange(customers)}"}},
            "last hour's failures": lambda: {"since": "1h", "status": "failed"},
            "a tenant's last week": lambda: {"since": "7d", "tenant": "tenant-0"},
        }
        list(rig.client.runs(id="connects"))
        for label, filters in searches.items():
            times, cpu = [], time.process_time()
            for _ in range(20):
                started = time.monotonic()
                found = list(rig.client.runs(limit=100, **filters()))
                times.append(1000 * (time.monotonic() - started))
                assert found, label
            print(
                f"  {label:<22}{len(found):4} found",
                f"  median {statistics.median(times):6.1f} ms, slowest {max(times):6.1f} ms",
                f"  CPU {50 * (time.process_time() - cpu):5.1f} ms   load {os.getloadavg()[0]:.1f}",
                flush=True,
            )


def export(folder: Path, rows: int, against: Path | None) -> None:
    """Of two like batches, one is moved. The readers take turns, so that a noisy spell falls on all of them."""
    with HistoryRig(folder, lease_seconds=60) as rig:
        set_up(rig, rows)
        worker = rig.worker(100, env=NO_HISTORY)
        for batch in ("kept", "moved"):
            arguments = "rows.jsonl", "--agent", "plain", "--batch", batch, "--out", "results.jsonl"
            assert rig.start("run", *arguments).wait() == 0
        rig.workers.remove(worker)
        worker.stop()
        run_ids = [run_id.decode() for run_id in rig.redis.client.lrange("fleet:batch-runs:moved", 0, -1)]
        for start in range(0, rows, 1000):
            rig.move(*run_ids[start : start + 1000])
        assert len(rig.redis.keys("fleet:journal:*")) == rows

        def measure(label: str, batch: str, checkout: Path | None = None) -> None:
            path = {"PYTHONPATH": str(checkout.absolute())} if checkout else {}
            program = [sys.executable, "-c", "from fleet.cli import main; main()"]
            with timed(label, rows):
                command = [*program, "results", batch, "--out", "results.jsonl"]
                subprocess.run(command, cwd=rig.project, env=rig.env | path, capture_output=True, check=True)
            require_results(rig.project / "results.jsonl", rows)

        for _ in range(5):
            if against:
                measure(f"{against.name}, from Redis", "kept", against)
            measure("from Redis", "kept")
            measure("from history", "moved")


def watching_writes(client: redis.Redis) -> AbstractContextManager[None]:
    def write() -> float:
        started = time.monotonic()
        client.delete("bench:absent")
        return time.monotonic() - started

    return watching(write, 0.01, "A write waited")


def backup(folder: Path, runs: int, rows: int, database: str) -> None:
    file = folder / "backup"

    def command(rig: HistoryRig, *arguments: object) -> str:
        with timed(f"{database}: {arguments[0]}", runs + rows):
            process = rig.start(*arguments)
            printed, said = process.communicate()
        assert process.returncode == 0, said
        return str(printed)

    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres()) if database == "postgres" else None
        with HistoryRig(folder / "lost", postgres, lease_seconds=15) as rig:
            seeding.seed(rig, runs)
            set_up(rig, 0)
            rig.client.submit_batch((f"row {n}" for n in range(rows)), agent="plain", batch="busy")
            rig.worker(100)
            until(lambda: rig.client.status("busy")["succeeded"] > 500, every=0.5)
            before = rig.client.status("busy")["succeeded"]
            with watching_writes(rig.redis.client):
                command(rig, "backup", file)
            after = rig.client.status("busy")["succeeded"]
            print(
                f"  {after - before:,} jobs finished meanwhile. It has {file.stat().st_size / 1e6:,.0f} MB."
            )
        with HistoryRig(folder / "new", postgres) as rig:
            left = json.loads(command(rig, "restore", file, "--json"))["open_jobs"]
            assert left, "The batch ended before the backup did. Give it more --rows."
            assert before <= rig.client.status("busy")["succeeded"] == rows - left <= after
            assert rig.sql("SELECT count(*) FROM fleet_runs WHERE target = 'seeded'") == [(runs + 1,)]
            rig.env["FLEET_SECRET_KEY"] = f"{NEW_KEY},{SECRET_KEY}"
            with watching_writes(rig.redis.client):
                command(rig, "rekey")
            rig.env["FLEET_SECRET_KEY"] = NEW_KEY
            assert rig.json("runs", "--id", f"job-{runs // 2}")[0]["output"]


def in_scratch(part: Callable[..., T], *arguments: object) -> T:
    with tempfile.TemporaryDirectory() as name:
        return part(Path(name), *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["feed", "search", "export"], metavar="PART")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--memory", default="128MB")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--database", nargs="+", choices=DATABASES, default=DATABASES)
    parser.add_argument("--exported", type=int, default=20_000)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    if unknown := set(options.parts) - {"feed", "search", "export", "backup"}:
        parser.error(f"There is no part {unknown.pop()}.")
    if options.against and not (options.against / "fleet/cli").is_dir():
        parser.error(f"{options.against} is not a checkout of Fleet.")

    if "feed" in options.parts:
        few, all_ = (in_scratch(feed, rows, options.memory) for rows in (options.rows // 10, options.rows))
        print(f"Ten times the rows took {all_ / few:.1f} times as long.", flush=True)
    for database in options.database if "search" in options.parts else ():
        in_scratch(search, options.runs, database)
    if "export" in options.parts:
        in_scratch(export, options.exported, options.against)
    for database in options.database if "backup" in options.parts else ():
        in_scratch(backup, options.runs, options.rows, database)


if __name__ == "__main__":
    main()
