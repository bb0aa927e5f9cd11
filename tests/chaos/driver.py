"""Runs mixed jobs on three workers while everything around them fails, then judges by the provider's and tools' logs.

python -m tests.chaos.driver --seed 1 --jobs 10000
"""

import argparse
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import redis

import fleet
from tests.support.lossy_proxy import LossyProxy
from tests.support.provider_server import WIRES, Answer
from tests.support.rig import Rig

LEASE_SECONDS = 3
CHILDREN = 3
PLANTED = re.compile(rb"planted\d+@example\.com")
TOOLS = '''
    import time
    import fleet

    @fleet.tool
    def send(job: str, to: str) -> str:
        """Has an effect, which must not be repeated unasked."""
        with open("sent.log", "a") as log:
            log.write(f"{job} {to}\\n")
        time.sleep(0.02)
        return f"sent to {to}"
'''


class Chaos:
    def __init__(self, rig, proxy, seed, jobs):
        self.rig, self.jobs, self.dice = rig, jobs, random.Random(seed)
        self.env = {"FLEET_REDIS_URL": proxy.url, "FLEET_LOG_LEVEL": "warning"}
        self.faults, self.allowed_again, self.frozen = Counter(), Counter(), {}
        self.budget, self.overspent = 0.0, []
        self._provider_dice = random.Random(seed)
        rig.provider.script = self.reply
        rig.config(limits={"model_timeout": 2})
        rig.write("tools/post.py", TOOLS)
        for wire in WIRES:
            rig.agent(wire, provider=wire, tools=["send"], anonymize=True, max_tokens=100)
        rig.agent("boss", tools=["studio_run"], anonymize=True, max_tokens=200)
        rig.define("pipeline", "post", stages=[{"name": "send", "agent": "openai-chat"}])

    def reply(self, seen):
        roll = self._provider_dice.random()
        for chance, failure in ((0.002, {"error": "throttled"}), (0.012, {"error": "overloaded"})):
            if roll < chance:
                return Answer(**failure, retry_after=0.1)
        if roll < 0.02:
            return Answer(fault=self._provider_dice.choice(["cut", "drop", "hang"]))
        last_asked = max(
            i for i, entry in enumerate(seen.entries) if entry.role == "user" and entry.kind == "text"
        )
        job, to = seen.entries[last_asked].text.split()
        if any(entry.role == "assistant" for entry in seen.entries[last_asked:]):
            return Answer(f"{job} {to}", delay=0.05)
        if "send" in seen.tools:
            return Answer(tool_calls=[("send", {"job": job, "to": to})], delay=0.05)
        inputs = [f"{job}/{child} {to}" for child in range(CHILDREN)]
        return Answer(tool_calls=[("studio_run", {"pipeline": "post", "inputs": inputs})])

    def rows(self):
        for n in range(self.jobs):
            row = {"id": f"j{n}", "input": f"j{n} planted{n}@example.com", "agent": WIRES[n % 3]}
            yield row | (
                {"agent": "boss"} if n % 10 == 0 else {"session": f"s{n // 30}"} if n % 10 == 1 else {}
            )

    def run(self):
        rig = self.rig
        self.top_up()
        self.workers = rig.start_workers(3, 30, env=self.env)
        rig.client.submit_batch(self.rows(), tenant="acme", batch="chaos")
        faults = [self.kill, self.freeze, self.restart_redis, self.drop_wakeups, self.double_wakeups]
        next_fault, deadline = time.monotonic() + 0.5, time.monotonic() + 120 + self.jobs / 5
        while time.monotonic() < deadline:
            with suppress(fleet.Unavailable, redis.RedisError):
                status = rig.client.status("chaos")
                if status["succeeded"] + status["failed"] == self.jobs:
                    break
                self.attend(status)
            self.thaw(time.monotonic())
            if time.monotonic() > next_fault:
                faults.append(fault := faults.pop(self.dice.randrange(2)))
                fault()
                self.faults[fault.__name__] += 1
                next_fault = time.monotonic() + self.dice.uniform(1, 3)
            time.sleep(0.1)
        self.thaw(float("inf"))

    def attend(self, status):
        """What the person on call does: tops the budget up, and settles unknown outcomes by the tool's own log."""
        if any("fleet tenant set" in message for message in status["messages"]):
            self.top_up()
        for call in self.rig.client.waiting():
            job = call.arguments["job"]
            if job in self.sent():
                self.rig.client.approve(call.id, result="sent")
            else:
                self.allowed_again[job] += 1
                self.rig.client.approve(call.id)

    def top_up(self):
        if self.billed() > round(self.budget * 1e9):
            self.overspent.append(f"{self.billed() / 1e9} was billed against a budget of {self.budget}")
        self.budget = round(self.budget + 0.0005 * self.jobs, 6)
        self.faults["top_up"] += 1
        self.rig.cli("tenant", "set", "acme", "--budget", self.budget)

    def kill(self):
        slot = self.dice.randrange(3)
        self.frozen.pop(self.workers[slot], None)
        self.workers[slot].kill()
        self.workers[slot] = self.rig.worker(30, env=self.env, wait=False)

    def freeze(self):
        worker = self.dice.choice(self.workers)
        worker.signal(signal.SIGSTOP)
        self.frozen[worker] = time.monotonic() + self.dice.uniform(1, 2) * LEASE_SECONDS

    def thaw(self, now):
        for worker in [worker for worker, until in self.frozen.items() if until <= now]:
            worker.signal(signal.SIGCONT)
            del self.frozen[worker]
        for slot, worker in enumerate(self.workers):
            if worker.process.poll() is not None:  # it was starting while Redis was away
                self.workers[slot] = self.rig.worker(30, env=self.env, wait=False)

    def restart_redis(self):
        self.rig.redis.kill()
        self.rig.redis.start()

    def drop_wakeups(self):
        self.rig.redis.client.delete("fleet:celery:default")

    def double_wakeups(self):
        for message in self.rig.redis.client.lrange("fleet:celery:default", 0, -1):
            self.rig.redis.client.lpush("fleet:celery:default", message)

    def sent(self):
        log = self.rig.project / "sent.log"
        return (
            Counter(line.split()[0] for line in log.read_text().splitlines()) if log.exists() else Counter()
        )

    def billed(self):
        return 2000 * self.rig.provider.input_tokens + 10_000 * self.rig.provider.output_tokens

    def findings(self):
        rig, sent = self.rig, self.sent()
        results, intents, spent = list(rig.client.results("chaos")), 0, 0
        for n, result in enumerate(results):
            if result.output != f"j{n} planted{n}@example.com":
                yield f"{result.id} is {result.status} ({result.stop_reason}): {result.error or result.output}"
            spent += result.usage.cost_nanos
            is_boss = n % 10 == 0
            stages = (
                [f"{result.run_id}.{child}.1" for child in range(1, CHILDREN + 1)]
                if is_boss and result.ok
                else []
            )
            for run_id in (result.run_id, *stages):
                steps = Counter(step.type for step in rig.client.get(run_id).steps())
                intents += steps["model_called"]
                if result.ok and (steps["finished"], steps["model_answered"], steps["tool_answered"]) != (
                    1,
                    2,
                    1,
                ):
                    yield f"{run_id} has the steps {dict(steps)}"
            for job in [f"j{n}/{child}" for child in range(CHILDREN)] if is_boss else [f"j{n}"]:
                if not 1 <= sent[job] <= 1 + self.allowed_again[job]:
                    yield f"The effect of {job} happened {sent[job]} times"
        if len(rig.provider.requests) > intents:
            yield f"The provider saw {len(rig.provider.requests)} calls, and the journals have {intents} intents"

        account = rig.json("tenant", "show", "acme")
        confirmed = round(account["spent"] * 1e9) - round(account["unconfirmed"] * 1e9)
        if (
            not confirmed
            == spent
            <= self.billed()
            <= round(account["spent"] * 1e9)
            <= round(self.budget * 1e9)
        ):
            yield f"The provider billed {self.billed()}, the results cost {spent}, and the account is {account}"
        yield from self.overspent
        yield from (f"The provider rejected a request: {reason}" for reason in rig.provider.rejected)

        places = {"a request": b"".join(request.raw for request in rig.provider.requests)}
        places |= {
            f.name: f.read_bytes() for f in (*rig.redis.folder.rglob("*.aof"), *rig.folder.glob("*.log"))
        }
        yield from (
            f"A planted value is in {place}" for place, data in places.items() if PLANTED.search(data)
        )
        try:
            rig.assert_at_rest()
        except AssertionError as strays:
            yield str(strays)


def run_chaos(folder, seed, jobs):
    """Returns the faults that were caused, and what went wrong."""
    with (
        Rig(folder, lease_seconds=LEASE_SECONDS, fsync="always") as rig,
        LossyProxy(rig.redis.port, 0.002, seed) as proxy,
    ):
        chaos = Chaos(rig, proxy, seed, jobs)
        chaos.run()
        return chaos.faults + Counter(dropped_reply=proxy.dropped), list(chaos.findings())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        caused, found = run_chaos(Path(scratch), options.seed, options.jobs)
    print(*found[:30], f"{dict(caused)}", f"{options.jobs:,} jobs, {len(found)} findings.", sep="\n")
    sys.exit(bool(found))
