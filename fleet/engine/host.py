"""A leased run's link to Redis: what has happened since its last commit, and the commit that stores it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Literal, TypeVar

from fleet.core import fold
from fleet.core.events import Entry, Event, Finished, ModelAnswered, ModelFailed
from fleet.core.jobs import Result
from fleet.core.lineage import parent_id
from fleet.core.policy import RateLimit
from fleet.core.shared_state import Memo, PastTurn
from fleet.core.state import RunState, TurnState
from fleet.engine import bookkeeping
from fleet.engine.lease import Lease, LeaseLost
from fleet.engine.observer import ClaimedRun, Observer
from fleet.engine.records import RedisRecords
from fleet.engine.shared import Broadcast, SharedVault, VaultCache
from fleet.errors import Unavailable
from fleet.history.rows import HistoryAway
from fleet.perform.step import DeltaKind, Lacking
from fleet.privacy.vault import Vault
from fleet.store import leases, routes, shared_state
from fleet.store.codec import serialise
from fleet.store.connection import Store
from fleet.store.journals import read_snapshots
from fleet.store.leases import Begin, Claim, Committed, End, Happened, Wait
from fleet.store.routes import Credentials

T = TypeVar("T")


class RedisHost:
    parks_calls = True

    def __init__(
        self,
        store: Store,
        vaults: VaultCache,
        observer: Observer,
        lease: Lease,
        claim: Claim,
        run: RunState,
        journal: list[Entry],
        credentials: Credentials,
    ) -> None:
        self.signals = claim.signals
        self.watched = False
        self.happened = Happened()
        self.claimed = ClaimedRun(run, journal, len(journal), claim.batch, claim.waited_ms)
        self._store, self._observer, self._lease = store, observer, lease
        self._run, self._journal, self._scope = run, journal, claim.scope
        self._clock_offset_ms = claim.now_ms - monotonic() * 1000
        self._uncommitted: list[Entry] = []
        self._commits, self._credentials = 0, credentials
        self._history: Sequence[PastTurn] | None = None if run.job.session else ()
        self._labels: Sequence[str] | None = None if run.job.session else ()
        self._vault = SharedVault(
            store, vaults, claim.scope, may_have_entries=claim.scope != run.id or run.length > 1
        )
        self._broadcast = Broadcast(store, run.id)

    @property
    def records(self) -> RedisRecords:
        return RedisRecords(self._store, self._run.job.tenant, self._run.id, self.patiently)

    def record(self, events: Sequence[Event]) -> None:
        for event in events:
            entry = fold.place(self._run, event, self.now_ms())
            payload = self._store.codec.encode_entry(entry)
            bookkeeping.note(self.happened, self._run, event)
            fold.apply(self._run, entry)  # first, so that an entry which cannot be folded is never stored
            self.happened.entries.append(payload)
            self._uncommitted.append(entry)

    async def with_blame(self, event: Event) -> Event:
        """Tells the fleet of a failure that may be the route's or the key's, and adds what the fleet makes of it."""
        if not isinstance(event, ModelFailed) or event.kind in ("bad_request", "lost"):
            return event
        run = self._run
        assert isinstance(run, TurnState)
        if event.kind == "unanswered" or (run.has_parked_call and event.kind not in ("bad_key", "no_credit")):
            return event  # which says nothing of how the route answers direct calls
        report = partial(
            routes.report_failure, self._store, run.id, self._lease.token, self._credentials, event
        )
        verdict = await self.patiently(
            lambda: report(position=run.model_called_at, is_repeat=bool(run.failures))
        )
        if verdict.news:
            self._observer.route_changed(str(run.route), verdict.news)
        return replace(event, blame=verdict.blame)

    def place(self, intent: Sequence[Event]) -> list[Entry]:
        """Entries for events that become part of the run only if the store accepts them."""
        run, now_ms, worker = self._run, self.now_ms(), self._lease.worker
        return [
            fold.place(run, event, now_ms, None if isinstance(event, Finished) else worker)
            for event in intent
        ]

    async def commit(self, move: Begin | Wait | End | None, intent: Sequence[Entry] = ()) -> Committed:
        happened, self.happened, self._commits = self.happened, Happened(), self._commits + 1
        happened.vault = self._vault.take_new()
        if self._observer.traces and (self._commits == 1 or not isinstance(move, Begin)):
            happened.untraced = self.claimed.name, self._observer.trace_grace_ms
        await self._broadcast.flush()
        run_id, token, number = self._run.id, self._lease.token, self._commits
        committed = await self.patiently(
            lambda: leases.commit_if_leased(
                self._store, run_id, token, number, happened, move, self._credentials
            )
        )
        if committed.outcome == "lost":
            raise LeaseLost

        start = len(self._journal)
        self._journal += self._uncommitted
        self._uncommitted = []
        for entry in intent if committed.outcome in ("begun", "finished") else ():
            fold.apply(self._run, entry)
            self._journal.append(entry)
        self.signals, self.watched = committed.signals, committed.watched
        self._observer.committed(self.claimed, start)
        if committed.recovered:
            self._observer.route_changed(committed.recovered, "up")
        return committed

    async def patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Ride out a Redis that is away, for as long as the lease lasts."""
        while True:
            self._lease.check()
            try:
                return await call()
            except Unavailable:
                await asyncio.sleep(0.1)

    def now_ms(self) -> int:
        """By Redis's clock, as it was at the claim."""
        return int(monotonic() * 1000 + self._clock_offset_ms)

    def show(self, kind: DeltaKind, text: str) -> None:
        if self.watched:
            self._broadcast.send(kind, text, self._run.length - 1)

    def digest(self, data: bytes) -> str:
        return self._store.digest("memo", self._scope.encode() + data).hex()

    def cache_key(self, request: bytes) -> str:
        return self._store.digest("cache", request, 16).hex()

    async def cached(self, key: str) -> ModelAnswered | None:
        return await self.patiently(lambda: shared_state.cached_reply(self._store, key))

    def traceparent(self, position: int) -> str | None:
        return self._observer.traceparent(self._run, position)

    def found(self, kind: Literal["masked", "injection"], counts: dict[str, int]) -> None:
        self._observer.found(kind, counts)

    def metered(self, advertised: RateLimit | None, uncounted_tokens: int) -> None:
        self.happened.advertised = serialise(advertised).decode() if advertised else None
        self.happened.uncounted_tokens = uncounted_tokens

    async def save(self) -> None:
        if self._uncommitted:
            await self.commit(None)

    async def vault(self) -> Vault:
        has_kin = self._run.family.size > 0 or parent_id(self._run.id) is not None
        return await self.patiently(lambda: self._vault.get(has_kin=has_kin))

    async def history(self) -> Sequence[PastTurn]:
        if self._history is None:
            most = self._run.plan.max_history_bytes if isinstance(self._run, TurnState) else 0
            self._history = await self.patiently(lambda: shared_state.history(self._store, self._scope, most))
        return self._history

    async def classifications(self) -> Sequence[str]:
        if self._labels is None:
            self._labels = await self.patiently(
                lambda: shared_state.classifications(self._store, self._scope)
            )
        return self._labels

    async def recall(self, name: str) -> Memo | None:
        return await self.patiently(lambda: shared_state.memo(self._store, self._scope, name))

    def remember(self, name: str, memo: Memo | None) -> None:
        self.happened.memos[name] = self._store.codec.encode(memo) if memo else b""

    async def earlier_success(self) -> Result | None:
        name = shared_state.reuse_name(self._store, self._run.submitted)
        run_id = await self.patiently(lambda: shared_state.reusable_run(self._store, name))
        return await self.patiently(lambda: self._success_of(run_id)) if run_id else None

    async def _success_of(self, run_id: str) -> Result | None:
        try:
            [snapshot] = await read_snapshots(self._store, [run_id])
        except HistoryAway as away:  # the run waits, holding no slot, rather than pay for the work again
            raise Lacking(f"It has an earlier result to reuse. {away}") from None
        return snapshot.result if snapshot and snapshot.result.ok else None
