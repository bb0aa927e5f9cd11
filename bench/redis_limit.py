"""The steps a second that one Redis commits when nothing else holds it back.

    python -m bench.redis_limit [--turns 4000] [--runs 3] [--in-flight 256] [--fsync always]

Fleet's engine runs one of the benchmark's turns, and its commits are recorded: sealed entries, holds, bills
and all. Then a batch of such jobs is claimed, and each is given those commits, one after another, through
the store's own functions. With no model, fold or sealing to do, one process can keep Redis busy.
Submitting is done beforehand, and nothing renews leases, exports spans or moves runs to history.
No figure is given unless the store shows every step, and every charge.
"""

import argparse
import asyncio
import gc
import os
import statistics
import sys
import tempfile
import time
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import uvloop

from bench.contender import Store as Server
from bench.contender import expect
from bench.fleet_contender import BUDGET, JOB, write_project
from bench.turns import cpu_seconds, positive, spread
from bench.workload import MODEL_CALLS, TOOL_CALLS, question
from fleet.core.events import ModelAnswered, ToolAnswered
from fleet.engine.engine import Engine
from fleet.engine.observer import Observer
from fleet.engine.publishing import declare_policy
from fleet.project.loading import load_project
from fleet.store import accounts, batches, leases, moving, outbox, tenants
from fleet.store.connection import Store
from fleet.store.journals import read_journal
from tests.support.rig import SECRET_KEY, Rig

STEPS = MODEL_CALLS + TOOL_CALLS
LEASE_SECONDS = 60
BUSY = 0.9  # the share of a core below which Redis's processor was not the limit


@dataclass(frozen=True)
class Recording:
    """What the engine asked of the store for one turn, and what that left there."""

    run_id: str
    claim: Any  # the arguments of each call, as `mock` keeps them
    commits: list[Any]
    journal: list[bytes]
    nanos: int


@dataclass(frozen=True)
class Run:
    steps_a_second: float
    redis_share: float
    generator_share: float
    redis_ms: float


async def record(rig: Rig, store: Store) -> Recording:
    async with aclosing(load_project(rig.project)) as project:
        await declare_policy(store, project)
        await moving.find_backlog(store)  # from now on, finished runs are queued for history
        run_id = rig.client.submit(question(0), **JOB).id
        observer = Observer(traces=True, trace_grace_ms=2000 * LEASE_SECONDS)
        engine = Engine(
            store, project, queues=["default"], slots=1, lease_seconds=LEASE_SECONDS, observer=observer
        )
        with (
            mock.patch.object(leases, "claim_next", wraps=leases.claim_next) as claims,
            mock.patch.object(leases, "commit_if_leased", wraps=leases.commit_if_leased) as commits,
        ):
            async with aclosing(engine):
                await engine.advance()
    events = [type(entry.event) for entry in await read_journal(store, run_id)]
    steps = events.count(ModelAnswered), events.count(ToolAnswered)
    expect("Steps of the recorded turn", steps, (MODEL_CALLS, TOOL_CALLS))
    journal, nanos = await leases.stored_journal(store, run_id), await accounts.spent_today(store)
    return Recording(run_id, claims.call_args, commits.call_args_list, journal, nanos)


async def replay(store: Store, recording: Recording, in_flight: int, run_number: int) -> None:
    """Until no job is left. As in a worker, a run's next commit waits for the answer to its last."""
    tokens = (f"bench-{run_number}-{number}" for number in count())
    _, _, queues = recording.claim.args
    options = recording.claim.kwargs | {"takes_suspect": False}  # which only one slot of a worker does

    async def slot() -> None:
        for token in tokens:
            claim, _ = await leases.claim_next(store, token, queues, **options)
            if claim is None:
                return
            for commit in recording.commits:
                _, _, _, number, happened, *rest = commit.args
                if happened.untraced:
                    item, due_ms = happened.untraced
                    item = item.replace(recording.run_id, claim.run_id)
                    happened = replace(happened, untraced=(item, due_ms))
                await leases.commit_if_leased(store, claim.run_id, token, number, happened, *rest)

    await asyncio.gather(*(slot() for _ in range(in_flight)))


async def check(store: Store, recording: Recording, batch: str, turns: int, total: int) -> None:
    """`total` counts every turn so far, the recorded one included."""
    whole = 0
    async for run_ids in batches.batch_runs(store, batch):
        for run_id in run_ids:  # only the first entry, which is the job, is the run's own
            whole += await leases.stored_journal(store, run_id, 1) == recording.journal[1:]
    expect("Journals that have every entry", whole, turns)
    expect("Jobs that succeeded", (await batches.read_batch(store, batch)).count("succeeded"), turns)
    tenant = await tenants.require_tenant(store, JOB["tenant"])
    expect("The tenant's budget", tenant.to_row()["budget"], BUDGET)
    balance = tenant.balance.spent_nanos, tenant.balance.held_nanos, tenant.balance.unconfirmed_nanos
    expect("Nanos spent, held and unconfirmed", balance, (total * recording.nanos, 0, 0))
    for topic in (outbox.TRACES, outbox.HISTORY):
        expect(f"Runs that wait for {topic}", await outbox.count(store, topic), total)


async def measure(rig: Rig, options: argparse.Namespace) -> list[Run]:
    def clocks() -> tuple[float, float, float]:
        return time.monotonic(), cpu_seconds(rig.redis.process.pid), time.process_time()

    runs, turns = list[Run](), options.turns
    async with aclosing(await Store(rig.redis.url, [SECRET_KEY]).open()) as store:
        recording = await record(rig, store)
        for number in range(1, options.runs + 1):
            batch = rig.client.submit_batch(map(question, range(turns)), **JOB)
            gc.freeze()  # as a worker does
            before = clocks()
            await replay(store, recording, options.in_flight, number)
            seconds, redis, generator = (end - start for start, end in zip(before, clocks(), strict=True))
            await check(store, recording, batch, turns, 1 + number * turns)
            rate = turns * STEPS / seconds
            runs.append(Run(rate, redis / seconds, generator / seconds, 1000 * redis / turns))
            print(f"Run {number}: {rate:,.0f} steps a second", file=sys.stderr)
    size = sum(map(len, recording.journal))
    print(
        f"A turn is {STEPS} steps: a claim, {len(recording.commits)} commits and {size:,} bytes of journal."
    )
    return runs


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--turns", type=positive, default=4000, help="in each run")
    parser.add_argument("--runs", type=positive, default=3)
    parser.add_argument("--in-flight", type=positive, default=256)
    parser.add_argument("--fsync", choices=("always", "everysec", "no"), default="always", help="of Redis")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), fsync=options.fsync) as rig:
        rig.provider.tool_calls = TOOL_CALLS
        write_project(rig)
        runs = uvloop.run(measure(rig, options))
        server = Server.of_redis(rig.redis).description

    print(
        f"Median (and range) of {options.runs} x {options.turns:,} turns, {options.in_flight} in flight,"
        f" on {os.cpu_count()} cores with {server}.\n"
    )
    print(f"Steps a second: {spread([run.steps_a_second for run in runs], 0)}")
    print(f"Redis's share of a core: {spread([run.redis_share for run in runs], 2)}")
    print(f"The generator's: {spread([run.generator_share for run in runs], 2)}")
    print(f"Redis's CPU a turn, ms: {spread([run.redis_ms for run in runs], 2)}")
    if statistics.median(run.redis_share for run in runs) < BUSY:
        print("\nRedis had time to spare: it waited for its disk, for the generator or for a core.")


if __name__ == "__main__":
    main()
