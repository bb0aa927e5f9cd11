"""What the judge is given: plain records, taken from the provider, the tools, the collector and the disk."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace

import fleet
from fleet.store.journals import read_journal, read_snapshots
from fleet.store.past import Contents, read_past
from fleet.store.runs import CHUNK
from tests.chaos import model
from tests.chaos.workload import NEIGHBOUR, TENANT
from tests.support.otlp_receiver import decode
from tests.support.rig import PRICE

_ERROR = re.compile(r'"level":"(error|critical)"|^Traceback')


@dataclass(frozen=True)
class Try:
    """A request that the provider received, or an effect that a tool had."""

    time: float
    worker: str
    job: str  # or the question, since the provider cannot tell who asks that
    step: str  # one of the job's
    mark: str  # of its reply or result
    shown: tuple[str, ...] = ()  # the marks of the earlier steps that it was given
    nanos: int = 0  # billed
    address: str = ""  # given to a tool
    key: str = ""  # a tool's idempotency key


@dataclass(frozen=True)
class Ending:
    """A row of the results."""

    job: str
    status: str
    text: str  # the output, or else the error
    nanos: int
    time: float = math.inf  # of its last commit, by Redis's clock
    submitted: float = 0
    stop_reason: str | None = None


@dataclass
class Evidence:
    jobs: list  # those that Fleet accepted
    tries: list[Try]
    endings: list[Ending]
    caps: dict[str, list[tuple[float, int]]]  # by account, each with the time from which it held
    repeats: list[str]
    freezes: list
    places: dict[str, list[bytes]]  # where no planted value may be
    spans: dict[str, int]  # by job, the different spans that say that it ended
    # These are Fleet's own word, which is held against the rest.
    journals: dict[str, list[str]]  # by job, the names of its events
    accounts: dict[str, tuple[int, int]]  # the nanos spent, and how many of those are unconfirmed
    unheard: list[Ending] = field(default_factory=list)  # of children whose parent was stopped by its cap
    retried: list[str] = field(default_factory=list)  # jobs, each after one failure
    strays: list[str] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)


class EffectsLog:
    """The tools' own record."""

    def __init__(self, rig):
        self._file, self._position = rig.project / "effects.log", 0
        self._file.touch()

    def read_on(self):
        """The effects since the last call."""
        with self._file.open() as log:
            log.seek(self._position)
            lines = log.read().split("\n")[:-1]
        self._position += sum(len(line) + 1 for line in lines)
        return [
            Try(float(time), worker, job, step, receipt, (mark,), address=address, key=key)
            for time, worker, job, step, receipt, mark, address, key in (line.split(",", 7) for line in lines)
        ]


def read_calls(provider, calls):
    for request in provider.requests:
        if seen := request.seen:
            shown = dict.fromkeys(model.MARK.findall(" ".join(entry.text for entry in seen.entries)))
            nanos = 1000 * (PRICE["input"] * request.input_tokens + PRICE["output"] * request.output_tokens)
            nanos //= 2 if request.in_batch else 1
            yield Try(request.time, *calls[id(seen)], tuple(shown), nanos)


def read_endings(rig, results):
    snapshots = rig.with_store(lambda store: read_snapshots(store, [r.run_id for r in results]))
    return [_ending(r.id, r, snapshot.record) for r, snapshot in zip(results, snapshots, strict=True)]


def read_children(rig, run_ids):
    """With each one's input, which shows that its parent's plan was committed even if it never made a call."""
    pipelines = [run_id.removesuffix(".1") for run_id in run_ids.values()]
    snapshots = rig.with_store(lambda store: read_snapshots(store, pipelines, with_jobs=True))
    return [
        replace(_ending(job, s.result, s.record), text=f"{s.job.input} {s.result.output}")
        for job, s in zip(run_ids, snapshots, strict=True)
        if s
    ]


def _ending(job, result, record):
    time = (record.changed_ms + 1) / 1000 if result.ok else math.inf
    text, nanos = str(result.output or result.error), result.usage.cost_nanos or 0
    return Ending(job, result.status, text, nanos, time, (record.created_ms or 0) / 1000, result.stop_reason)


async def read_journals(store, run_ids, keys_in_redis):
    """By job, the names of its events. History is read in bulk, since by now it should have them all."""
    journals, jobs = {}, list(run_ids)
    for chunk in (jobs[start : start + CHUNK] for start in range(0, len(jobs), CHUNK)):
        past = await read_past(store, {run_ids[job]: 0 for job in chunk}, 3)
        for job in chunk:
            if (run_id := run_ids[job]) in past and f"fleet:journal:{run_id}" not in keys_in_redis:
                entries = map(store.codec.decode_entry, Contents.unpack(past[run_id], store.codec).journal)
            else:
                entries = await read_journal(store, run_id)
            journals[job] = [type(entry.event).__name__ for entry in entries]
    return journals


def read_accounts(rig, batches):
    tenants = {name: rig.json("tenant", "show", name) for name in (TENANT, NEIGHBOUR)}
    dollars = {f"tenant {name}": (shown["spent"], shown["unconfirmed"]) for name, shown in tenants.items()}
    dollars |= {f"batch {s['batch']}": (s["cost"], s["unconfirmed"]) for s in map(rig.client.status, batches)}
    return {name: (round(spent * 1e9), round(doubt * 1e9)) for name, (spent, doubt) in dollars.items()}


def logged_errors(rig):
    """Celery is right to complain while Redis is away. Any other error is a fault in Fleet."""
    for number, worker in enumerate(rig.workers):
        for line in worker.log.splitlines():
            if _ERROR.search(line) and "consumer: Cannot connect" not in line:
                yield f"worker-{number} logged {line[:600]}"


def gather(chaos):
    rig, crew, results, mishaps = chaos.rig, chaos.crew, [], list(chaos.mishaps)
    for batch in chaos.batches:
        try:
            results += rig.client.results(batch)
        except fleet.FleetError as error:
            mishaps.append(f"The results of {batch} cannot be read: {error}")
    run_ids = {result.id: result.run_id for result in results}
    for job in (job for job in chaos.accepted if job.name in run_ids):
        # A child is a pipeline, whose one stage is the turn.
        run_ids |= {child.name: f"{run_ids[job.name]}.{n}.1" for n, child in enumerate(job.children, 1)}
    spans = (span for body in chaos.collector.bodies for span in decode(body, named="invoke_agent"))
    ended = Counter({span.id: span.attributes["fleet.run.id"] for span in spans}.values())
    in_redis = rig.redis.keys("fleet:journal:*")
    journals = rig.with_store(lambda store: read_journals(store, run_ids, set(in_redis)))
    capped = {child.name for job in chaos.accepted if job.is_capped for child in job.children}
    return Evidence(
        jobs=chaos.accepted,
        tries=[
            *read_calls(rig.provider, chaos.model.calls),
            *EffectsLog(rig).read_on(),
            *chaos.on_call.answers.values(),
        ],
        endings=read_endings(rig, results),
        caps=chaos.on_call.caps,
        repeats=chaos.on_call.repeats,
        freezes=crew.freezes,
        places={
            "requests": [request.raw for request in rig.provider.requests],
            "uploads": rig.provider.batches.uploads,
            "history's files": [rig.database_bytes()],
            "workers' logs": [worker.log.encode() for worker in rig.workers],
            "traces": chaos.collector.bodies,
            "metrics": crew.metrics_pages,
            "Redis's files": [file.read_bytes() for file in rig.redis.folder.rglob("*") if file.is_file()],
        },
        spans={job: ended[run_id] for job, run_id in run_ids.items()},
        journals=journals,
        accounts=read_accounts(rig, chaos.batches),
        unheard=read_children(rig, {job: run_ids[job] for job in capped & run_ids.keys()}),
        retried=chaos.faults.retried,
        strays=[*rig.strays(), *in_redis, *rig.provider.batches.left_behind],
        mishaps=[
            *mishaps,
            *crew.exits,
            *logged_errors(rig),
            *(f"The provider rejected a request: {reason}" for reason in rig.provider.rejected),
        ],
    )
