"""What is done to the workers, to Redis, to history, to the provider and to the network between them.

Each fault is a context manager around the submission of a wave of jobs, so it always has work to hit.
Most lie in wait for a step and strike in the middle of it. One is counted only when it has taken effect.
"""

import random
import time
from contextlib import closing, contextmanager

import psycopg

from tests.chaos import model
from tests.chaos.workload import LEASE_SECONDS
from tests.support.history import OUTBOX

WAKEUPS = "fleet:celery:default"
JOBS_IN_A_ROUND = 1600
KINDS = (  # methods of Faults
    *("kill_in_a_call", "kill_in_a_tool", "freeze", "freeze_in_a_summary", "kill_redis"),
    *("lose_replies", "cut_connections", "delete_messages", "double_messages"),
    *("kill_history", "retry_in_a_move", "outage", "lose_creates"),
)
# A run in which one of these never happened has proved nothing about it.
REQUIRED = (
    *(
        "kill in a call",
        "kill in a tool",
        "freeze past a lease",
        "Redis kill",
        "lost reply",
        "cut connection",
    ),
    *("deleted message", "doubled message", *model.FAILURES, "empty budget", "unknown outcome", "question"),
    *("history kill", "retry in a move", "open breaker", "lost create"),
    *("freeze in a summary", "cache hit", "batch at its cap", "tree at its cap"),
)


class Faults:
    def __init__(self, rig, proxy, crew, model, jobs, seed, caused, wait, insist):
        """`wait(condition)` keeps the fleet going until the condition holds or the work runs out.

        `insist(condition, what)` does so whether or not there is work.
        """
        self._rig, self._proxy, self._crew, self._model = rig, proxy, crew, model
        self._dice, self._caused, self._wait = random.Random(seed), caused, wait
        self.retried = []  # jobs
        self._batch_of = {job.name: job.batch for root in jobs for job in (root, *root.children)}
        self._insist, self._frozen, self._redis_back_at = insist, [], 0

    def schedule(self, rounds):
        """Rounds of every kind, each in an order of its own."""
        return [getattr(self, name) for _ in range(rounds) for name in self._dice.sample(KINDS, len(KINDS))]

    def loses_holds(self, fault):
        """Whether it aims at the settling of calls, which is when a cap is hardest to keep."""
        return fault in (self.kill_in_a_call, self.kill_redis, self.lose_replies)

    @property
    def are_over(self):
        return not self._frozen and self._rig.redis.process.poll() is None

    def relent(self):
        """Ends the outages and freezes whose time has come. Until then, other faults fall on top of them."""
        if self._rig.redis.process.poll() is not None and time.monotonic() > self._redis_back_at:
            self._rig.redis.client.close()
            self._rig.redis.start()
        self._frozen = [freeze for freeze in self._frozen if next(freeze, False)]

    @contextmanager
    def kill_in_a_call(self):
        with self._ambush(lambda member, _: member.worker.kill()) as struck:
            yield
        self._caused["kill in a call"] += len(struck)

    @contextmanager
    def kill_in_a_tool(self):
        """The next worker to send a letter dies before it can say so."""
        trap = self._rig.write("trap", "")
        yield
        self._caused["kill in a tool"] += self._wait(lambda: not trap.exists())
        trap.unlink(missing_ok=True)

    @contextmanager
    def freeze(self, kind="freeze past a lease", step=None):
        with self._ambush(lambda member, _: self._crew.freeze(member), step) as struck:
            yield
        self._frozen += [self._stay_frozen(kind, *victim, self._dice.uniform(0, 2)) for victim in struck]

    def freeze_in_a_summary(self):
        return self.freeze("freeze in a summary", "summary")

    def _stay_frozen(self, kind, member, job, seconds_more):
        """Until another worker has taken over the job whose reply waits unread in this one's socket."""
        give_up_at = time.monotonic() + 10 * LEASE_SECONDS
        while self._model.last_caller[job] == member.name and time.monotonic() < give_up_at:
            yield True
        self._caused[kind] += self._model.last_caller[job] != member.name
        wake_at = time.monotonic() + seconds_more
        while time.monotonic() < wake_at:
            yield True
        self._crew.thaw(member)

    @contextmanager
    def kill_redis(self):
        """One outage in three outlasts every lease."""
        seconds = self._dice.choice([0, 0.5, LEASE_SECONDS + 0.5])

        def kill(*_):
            self._redis_back_at = time.monotonic() + seconds
            self._rig.redis.process.kill()
            self._rig.redis.process.wait()

        with self._ambush(kill) as struck:
            yield
        self._wait(lambda: self._rig.redis.process.poll() is None)
        self._caused["Redis kill"] += len(struck)

    @contextmanager
    def lose_replies(self):
        """Those to claims and to commits that settle a hold, beside the proxy's steady loss of any reply."""
        self._proxy.doomed = [b'"settles"', b'"takes_suspect"'] * 4
        yield
        self._wait(lambda: not self._proxy.doomed)

    @contextmanager
    def cut_connections(self):
        with self._ambush(lambda *_: self._caused.update({"cut connection": self._proxy.cut()})):
            yield

    @contextmanager
    def delete_messages(self):
        with self._proxy.stalled():
            yield
            self._let_messages_pile_up()
            found, _ = self._rig.redis.client.pipeline().llen(WAKEUPS).delete(WAKEUPS).execute()
        self._caused["deleted message"] += found

    @contextmanager
    def double_messages(self):
        with self._proxy.stalled():
            yield
            self._let_messages_pile_up()
            if messages := self._rig.redis.client.lrange(WAKEUPS, 0, -1):
                self._rig.redis.client.lpush(WAKEUPS, *messages)
        self._caused["doubled message"] += len(messages)

    @contextmanager
    def kill_history(self):
        """While a worker is writing trees to it."""
        with self._writes_held() as is_writing:
            yield
            self._insist(is_writing, "a move to begin")
            self._rig.postgres.kill()
        self._caused["history kill"] += 1
        back_at = time.monotonic() + self._dice.uniform(0, 2)
        self._wait(lambda: time.monotonic() > back_at)
        self._rig.postgres.start()

    @contextmanager
    def retry_in_a_move(self):
        """A job fails, and is retried and ends again while a worker is writing its failure to history."""
        self._model.refusal = []
        yield
        [job] = self._insist(lambda: self._model.refusal, "a job to be refused")
        # On a busy machine its failure may have moved already, and then it is made to fail again.
        self._caused["retry in a move"] += any(self._retry_while_moving(job, left) for left in (3, 2, 1, 0))

    def _retry_while_moving(self, job, chances_left):
        client, has_moved = self._rig.client, self._rig.has_moved
        root = self._insist(lambda: self._failed_run(job), "the job to fail").run_id
        self.retried.append(job)
        with self._writes_held() as is_writing:
            self._insist(
                lambda: has_moved(root) or (self._is_taken(root) and is_writing()), "its move to begin"
            )
            if not has_moved(root):
                self._model.refusal = None
                self._insist(lambda: client.retry(root) >= 0, "the retry")
                return self._insist(lambda: client.get(root).status().ok, "the job to end again")
        if not chances_left:
            self._model.refusal = None
        self._insist(lambda: client.retry(root) >= 0, "the retry")
        return False

    def _failed_run(self, job):
        runs = self._rig.client.runs(batch=self._batch_of[job], status="failed")
        return next((run for run in list(runs) if run.id == job), None)

    def _is_taken(self, root):
        """By a worker, for history. That is otherwise due some seconds after it ends."""
        redis = self._rig.redis.client
        if redis.hmget(f"fleet:run:{root}", "copied", "moved") != [None, None]:
            return True
        redis.zadd(OUTBOX, {root: 0}, xx=True)
        return False

    @contextmanager
    def _writes_held(self):
        """History can be read, but writes wait. Gives a function that says whether one is waiting."""
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
        # A frozen worker may be in a transaction, and nothing would thaw it while the lock is waited for.
        self._insist(lambda: not self._frozen, "frozen workers to wake")
        with closing(psycopg.connect(self._rig.history_url)) as holder:
            holder.execute("LOCK TABLE fleet_runs IN SHARE MODE")
            yield lambda: holder.execute(waiting).fetchone()

    @contextmanager
    def outage(self):
        """The provider fails every call, until the fleet has seen that it is down."""
        self._model.is_down = True
        yield
        routes = self._rig.redis.client.hvals
        self._insist(
            lambda: any(b"opened_ms" in r for r in routes("fleet:limit:routes")), "a breaker to open"
        )
        self._model.is_down = False
        self._caused["open breaker"] += 1

    @contextmanager
    def lose_creates(self):
        """The provider makes each of the next two batches, and hangs up before it can say so."""
        doomed = ["drop"] * 2
        self._rig.provider.batches.at = lambda moment: moment == "created" and doomed and doomed.pop()
        yield
        self._wait(lambda: not doomed)
        self._caused["lost create"] += 2 - len(doomed)
        doomed.clear()

    def _let_messages_pile_up(self):
        """The workers are cut off meanwhile, or they would take the wave's messages first."""
        waiting, give_up_at = 0, time.monotonic() + 10 * LEASE_SECONDS
        while time.monotonic() < give_up_at:
            before, waiting = waiting, self._rig.redis.client.llen(WAKEUPS)
            if waiting and waiting == before:
                return
            time.sleep(0.05)

    @contextmanager
    def _ambush(self, strike, only_step=None):
        """Strikes while the provider has one of the next few calls in hand, or the very next of that step."""
        struck, spared = [], iter(range(0 if only_step else self._dice.randrange(20)))

        def spring(worker, job, step):
            if only_step not in (None, step) or job not in self._batch_of:
                return
            if not struck and next(spared, None) is None and (member := self._crew.up.get(worker)):
                strike(member, job)
                struck.append((member, job))

        self._model.ambush = spring
        yield struck
        self._wait(lambda: bool(struck))
        self._model.ambush = None
