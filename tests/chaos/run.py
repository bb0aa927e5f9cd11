"""One run: waves of jobs, a fault with each wave, and then the verdict. Progress sets the pace."""

import time
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import redis

import fleet
from fleet.store.past import open_history
from tests.chaos import crew, workload
from tests.chaos.evidence import gather
from tests.chaos.faults import JOBS_IN_A_ROUND, KINDS, REQUIRED, Faults
from tests.chaos.judge import Judge
from tests.chaos.model import Model
from tests.chaos.mutants import mutate
from tests.chaos.on_call import OnCall
from tests.support.history import OUTBOX, HistoryRig
from tests.support.lossy_proxy import LossyProxy
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.postgres import running_postgres

SHARE_OF_REPLIES_LOST = 0.002
AWAY = fleet.Unavailable, redis.ConnectionError
PATIENCE_SECONDS = 60  # with no job ending
STARTING_SECONDS = 300  # for workers, whose imports can take minutes on a busy machine
KEEP_EVERY_WRITE = ("--auto-aof-rewrite-percentage", "0")  # so that all of them are searched for leaks


class Stuck(Exception):
    """Nothing is moving, and waiting longer would not help."""


@dataclass(frozen=True)
class Verdict:
    caused: Counter
    findings: dict[str, list[str]]
    excused: int = 0

    @property
    def never_caused(self):
        return [kind for kind in REQUIRED if not self.caused[kind]]

    @property
    def passed(self):
        return not self.findings and not self.never_caused


class Chaos:
    def __init__(self, rig, proxy, collector, seed, jobs, worker_env):
        self._rounds = max(1, jobs // JOBS_IN_A_ROUND)
        self._jobs, self._unfinished = workload.mixed_jobs(jobs, waves=1 + self._rounds * len(KINDS)), {}
        workload.write_project(rig, self._jobs)
        rig.with_store(open_history)  # which makes its tables
        self.rig, self.collector, self.caused = rig, collector, Counter()
        self.accepted, self.batches, self.mishaps = [], [], []
        self.model = rig.provider.script = Model(seed, self.caused)
        tracing = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
        }
        self.crew = crew.Crew(rig, {"FLEET_REDIS_URL": proxy.url} | tracing | worker_env)
        self.on_call = OnCall(rig, self.crew, jobs, self.caused)
        waits = self._while_there_is_work, self._until
        self.faults = Faults(rig, proxy, self.crew, self.model, self._jobs, seed, self.caused, *waits)

    def run(self):
        faults = [nullcontext, *self.faults.schedule(self._rounds)]
        waves = [list(wave) for _, wave in groupby(self._jobs, lambda job: job.batch)]
        try:
            self._until(lambda: len(self.crew.up) == crew.SIZE, "the workers to start", STARTING_SECONDS)
            for fault, wave in zip(faults, waves, strict=True):
                # One worker is always left standing.
                self._until(
                    lambda: self._backlog <= len(waves[0]) and len(self.crew.up) > 1, "a wave to pass"
                )
                self.crew.scrape()
                with fault():
                    self._submit(wave, is_capped=self.faults.loses_holds(fault))
            self._until(lambda: not self._backlog and self.faults.are_over, "the last jobs")
            self._until(lambda: len(self.crew.up) == crew.SIZE, "the workers to come back", STARTING_SECONDS)
            self._until(lambda: not self.rig.redis.client.exists("fleet:outbox:traces"), "the last spans")
            self._until(lambda: not self.rig.redis.client.exists(OUTBOX), "the last trees to move")
            self._until(lambda: not self.rig.strays(), "the fleet to come to rest", seconds=10)
        except Stuck as stuck:
            self.mishaps.append(str(stuck))
        self.crew.scrape()

    @property
    def _backlog(self):
        return sum(self._unfinished.values())

    def _submit(self, wave, is_capped):
        """Like any producer, it sends the same rows again until it hears that they were accepted."""
        batch = wave[0].batch
        submit = partial(self.on_call.submit, batch, [job.row for job in wave], is_capped=is_capped)
        self._until(submit, f"{batch} to be accepted")
        self.accepted += wave
        self.batches.append(batch)
        self._unfinished[batch] = len(wave)

    def _while_there_is_work(self, condition):
        self._until(lambda: condition() or not self._backlog, "a fault to strike")
        return condition()

    def _until(self, condition, what, seconds=PATIENCE_SECONDS):
        """Keeps the fleet going until the condition gives something, which it cannot while a store is away."""
        backlog, moved_at = self._backlog, time.monotonic()
        while True:
            with suppress(*AWAY):
                if found := condition():
                    return found
            time.sleep(0.1)
            self.faults.relent()
            with suppress(*AWAY):
                self.crew.replace_the_dead()
                self._look()
            if self._backlog != backlog:
                backlog, moved_at = self._backlog, time.monotonic()
            elif time.monotonic() > moved_at + seconds:
                raise Stuck(f"Waited {seconds} s for {what}, with {backlog} jobs unfinished")

    def _look(self):
        statuses = [self.rig.client.status(batch) for batch, left in self._unfinished.items() if left]
        # Rows that a submission has yet to reach, or to reach again, are in the total alone.
        self._unfinished = {s["batch"]: s["total"] - s["succeeded"] - s["failed"] for s in statuses}
        self.on_call.attend(statuses)


def run_chaos(folder, seed, jobs, without=None):
    worker_env = mutate(without, folder / "mutant") if without else {}
    with (
        OtlpReceiver(decodes=False) as collector,
        running_postgres() as postgres,
        HistoryRig(
            folder,
            postgres,
            lease_seconds=workload.LEASE_SECONDS,
            fsync="always",
            redis_options=KEEP_EVERY_WRITE,
        ) as rig,
        LossyProxy(rig.redis.port, SHARE_OF_REPLIES_LOST, seed) as proxy,
    ):
        chaos = Chaos(rig, proxy, collector, seed, jobs, worker_env)
        chaos.run()
        evidence = gather(chaos)
    judge = Judge(evidence)
    caused = chaos.caused + judge.witnessed() + Counter({"lost reply": proxy.dropped})
    verdict = Verdict(caused, judge.findings(), judge.excused())
    if not verdict.passed:
        records = (*evidence.caps.items(), *evidence.freezes, *judge.tries, *evidence.endings)
        (folder / "evidence.txt").write_text("".join(f"{record}\n" for record in records))
        lines = (f"{promise}: {line}\n" for promise, found in verdict.findings.items() for line in found)
        (folder / "findings.txt").write_text("".join(lines))
    return verdict
