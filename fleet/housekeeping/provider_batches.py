"""Sends gathered model calls in provider batches, and brings their outcomes back.

The protocol is a write-ahead intent: neither maker's create call is idempotent, so `creating` is stored first, and
whoever finds that state with nobody tending it searches the provider before anything is sent again.
store/lua/provider_batches.lua has the invariants.

    filling -> creating -> sent -> done
       |          |  \\       ^      ^
       |          |   lost --+------|    found, or shown not to exist
       +----------+-----------------+    never sent, or refused

Any worker that has the provider's key may take any step, and any step may be cut short and taken again.
"""

import asyncio
import logging
import secrets
from collections.abc import Coroutine, Mapping
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from fleet.errors import FleetError, Refused
from fleet.providers.directory import Providers
from fleet.providers.protocol import BatchOutcome, ProviderError
from fleet.providers.settings import BatchSettings
from fleet.store import provider_batches
from fleet.store.connection import Store
from fleet.store.provider_batches import CHUNK, CHUNK_BYTES, Destination, Gathering, Tending

if TYPE_CHECKING:
    from fleet.providers.batch_api import BatchApi, RemoteBatch

_AT_ONCE = 4
# For a create that was cut off to land and be listed, a cancel to take effect, or results to turn up.
_SETTLING_POLLS = 4
_LONGEST_SECONDS = 3600  # for one visit, so that a connection which hangs does not keep a batch for good
_LAST_SECONDS = 20  # for what is under way when the worker stops, or loses a batch
_KEPT_MS = 30 * 24 * 3600_000  # by the providers
_log = logging.getLogger("fleet.provider_batches")


class Tender:
    """The housekeeping job. `credentials` has a digest of each usable provider's key."""

    def __init__(
        self, store: Store, providers: Providers, credentials: Mapping[str, str], lease_seconds: float
    ) -> None:
        self._store, self._providers, self._credentials = store, providers, credentials
        self._lease_seconds = lease_seconds
        self._visits: dict[str, asyncio.Task[None]] = {}
        self._sending = ""  # one batch at a time, since it is held in memory

    async def round(self, *, sends: bool = True) -> float:
        gatherings, due = await provider_batches.survey(self._store, self._credentials)
        pause = min([1.0, *(settings.poll_seconds / 2 for settings in self._providers.batch_settings())])
        for batch_id, destination in due.items():
            if len(self._visits) < _AT_ONCE and batch_id not in self._visits and self._serves(destination):
                self._start(batch_id, self._visit(batch_id, destination))
        ripe = [each for each in gatherings if self._serves(each.destination) and self._is_ripe(each)]
        if ripe and sends and self._sending not in self._visits:
            oldest, self._sending = (
                max(ripe, key=lambda each: each.waited_ms),
                f"fleet-{secrets.token_hex(8)}",
            )
            self._start(self._sending, self._visit(self._sending, oldest.destination, oldest))
        return min(pause, 0.1) if due and self._visits else pause

    async def aclose(self) -> None:
        """What is due is seen to first, so that a command which has all its replies leaves no file behind."""
        with suppress(TimeoutError, FleetError):
            async with asyncio.timeout(_LAST_SECONDS):
                await self.round(sends=False)
                await asyncio.gather(*self._visits.values())
        for visit in self._visits.values():
            visit.cancel()
        await asyncio.gather(*self._visits.values(), return_exceptions=True)

    def _serves(self, destination: Destination) -> bool:
        provider = destination.route.provider
        return provider in self._credentials and self._providers.speaks(provider, destination.wire)

    def _settings(self, destination: Destination) -> BatchSettings:
        """What was sent is still collected once a provider's `batch` has been switched off."""
        return self._providers.settings(destination.route.provider).batch or BatchSettings()

    def _api(self, destination: Destination) -> "BatchApi":
        return self._providers.batch_api(destination.route.provider, destination.wire)

    def _is_ripe(self, gathering: Gathering) -> bool:
        has_waited = gathering.waited_ms >= 1000 * self._settings(gathering.destination).gather_seconds
        return has_waited or gathering.size >= self._api(gathering.destination).most_calls

    def _start(self, batch_id: str, visit: Coroutine[None, None, None]) -> None:
        self._visits[batch_id] = asyncio.create_task(visit)
        self._visits[batch_id].add_done_callback(lambda _: self._visits.pop(batch_id))

    async def _visit(
        self, batch_id: str, destination: Destination, gathering: Gathering | None = None
    ) -> None:
        tending = Tending(self._store, batch_id, self._lease_seconds)
        credential = self._credentials[destination.route.provider]
        try:
            api, settings = self._api(destination), self._settings(destination)
            await (tending.begin(destination, credential) if gathering else tending.claim())
            visit = _Visit(self._store, tending, api, settings.poll_seconds, credential)
            async with tending.kept(), asyncio.timeout(_LONGEST_SECONDS):
                await visit.make(gathering)
        except Refused as refusal:
            _log.warning("Provider batch %s waits. %s", batch_id, refusal)
        except (FleetError, TimeoutError) as error:  # its lease lapses, and it is due again
            _log.debug("Provider batch %s is left for now: %r", batch_id, error)
        except Exception:
            _log.exception("Provider batch %s met a fault, and will be tried again.", batch_id)


class _Visit:
    """Takes one provider batch as far as it can go now."""

    def __init__(
        self, store: Store, tending: Tending, api: "BatchApi", poll_seconds: float, credential: str
    ) -> None:
        self._store, self._tending, self._api, self._poll_seconds = store, tending, api, poll_seconds
        self._label = tending.batch.id
        # Another key may be another account's, to which the batch would seem not to exist.
        self._sees_all = credential == tending.batch.credential
        self._settling_ms = _SETTLING_POLLS * poll_seconds * 1000

    async def make(self, gathering: Gathering | None) -> None:
        """A new batch is filled from `gathering`."""
        tending, most_calls = self._tending, self._api.most_calls
        try:
            if gathering:
                await self._send(min(gathering.most or most_calls, most_calls))
            else:
                await self._go_on()
            if tending.batch.state == "done":
                await tending.each("give_back")
                await self._api.delete(self._label, tending.batch.remote_id, tending.batch.mark)
                await tending.forget()
                return
            if tending.batch.fault:
                await tending.record(fault=False, missing_ms=False)
        except ProviderError as error:
            if tending.now_ms - tending.batch.began_ms > _KEPT_MS and not tending.batch.calls:
                await tending.forget()
                return
            if str(error) != tending.batch.fault:
                _log.warning("Provider batch %s waits. %s", self._label, error)
            await tending.record(fault=str(error))
        await self._give_up_if_overdue()
        await tending.release(self._poll_seconds)

    async def _go_on(self) -> None:
        tending = self._tending
        if tending.batch.state == "filling":
            await tending.record(state="done")
        if tending.batch.state == "creating":
            await tending.record(state="lost", lost_ms=tending.now_ms)
        if tending.batch.state == "lost":
            await self._search()
        if tending.batch.state == "sent":
            await self._poll()

    async def _send(self, most_calls: int) -> None:
        tending, requests = self._tending, await self._fill(most_calls)
        try:
            await (self._prepare(requests) if requests else tending.record())
            if tending.is_to_cancel or tending.batch.calls < len(requests):
                await tending.record(state="done")
                return
            await tending.record(state="creating")
            tending.check()
            remote = await self._api.create(self._label, requests, tending.batch.mark)
        except ProviderError as error:
            if tending.batch.state == "creating" and (error.maybe_billed or (error.status or 0) >= 500):
                await tending.record()
                await tending.record(state="lost", lost_ms=tending.now_ms)
                raise
            await self._refused(error)
        else:
            await tending.record(state="sent", remote_id=remote.id)
            _log.info("Provider batch %s is %s, with %d calls.", self._label, remote.id, len(requests))
            await self._follow(remote)

    async def _prepare(self, requests: list[bytes]) -> None:
        """A worker that loses the batch meanwhile removes its own upload, which may land after the next has looked."""
        preparing = asyncio.create_task(self._api.prepare(self._label, requests))
        try:
            await self._tending.record(mark=await asyncio.shield(preparing))
        except (asyncio.CancelledError, FleetError):
            with suppress(ProviderError, TimeoutError):
                async with asyncio.timeout(_LAST_SECONDS):
                    await self._api.delete(self._label, None, await preparing)
            raise

    async def _fill(self, most_calls: int) -> list[bytes]:
        from fleet.providers.batch_api import MOST_BYTES

        requests: list[bytes] = []
        room = MOST_BYTES
        while stored := await self._tending.fill(len(requests) + 1, most_calls - len(requests), CHUNK_BYTES):
            for body in stored:
                line = self._api.line(f"{self._label}-{len(requests) + 1}", self._store.codec.expand(body))
                if requests and len(line) > room:
                    await self._tending.cut_to(len(requests))
                    return requests
                requests.append(line)
                room -= len(line)
        return requests

    async def _refused(self, error: ProviderError) -> None:
        """The batch was surely not created."""
        tending = self._tending
        await tending.record()
        if error.status == 413 and tending.batch.size > 1:
            await tending.pace("too_large", self._poll_seconds)
        elif error.kind in ("bad_request", "denied", "bad_key", "no_credit"):
            await tending.each("reply", self._store.codec.encode(BatchOutcome.of(error)))
        else:
            await tending.pace(
                "full" if error.kind == "throttled" else "wait", self._poll_seconds, str(error)
            )
        await tending.record(state="done")

    async def _search(self) -> None:
        tending, batch = self._tending, self._tending.batch
        if tending.now_ms < (batch.lost_ms or 0) + self._settling_ms:
            return
        if (candidates := batch.candidates) is None:
            known = {other.remote_id for other in await provider_batches.read_provider_batches(self._store)}
            found = self._api.search(self._label, batch.size, batch.mark)
            candidates = tuple([remote_id async for remote_id in found if remote_id not in known])
        verdicts = {remote_id: await self._api.is_own(remote_id, self._label) for remote_id in candidates}
        if own := next((remote_id for remote_id, is_own in verdicts.items() if is_own), None):
            await tending.record(state="sent", remote_id=own, candidates=False)
        elif not self._sees_all:
            raise self._another_key()
        elif unproven := [remote_id for remote_id, is_own in verdicts.items() if is_own is None]:
            await tending.record(candidates=" ".join(unproven))
        else:
            await tending.record(state="done")

    async def _poll(self) -> None:
        from fleet.providers.batch_api import Gone

        assert self._tending.batch.remote_id
        try:
            await self._follow(await self._api.retrieve(self._tending.batch.remote_id))
        except Gone:
            if not self._sees_all:
                raise self._another_key() from None
            await self._miss("The provider no longer has its batch or the results")

    async def _follow(self, remote: "RemoteBatch") -> None:
        tending = self._tending
        if remote.phase == "rejected":
            await self._rejected(remote)
            return
        if remote.phase != "checking" and not tending.batch.is_accepted:
            await tending.pace("accepted", self._poll_seconds)
            await tending.each("shed")
            await tending.record(is_accepted=1)
        if remote.phase == "ended":
            await self._collect(remote)
        elif tending.is_to_cancel and remote.phase != "cancelling":
            await self._api.cancel(remote.id)

    async def _rejected(self, remote: "RemoteBatch") -> None:
        """None of its requests was run."""
        tending, encode = self._tending, self._store.codec.encode
        provider = tending.batch.destination.route.provider
        errors = {
            line: ProviderError(
                "bad_request", f"Provider {provider} refused the batch: {self._api.quoted(said)}."
            )
            for line, said in (remote.objections or {None: "it gave no reason"}).items()
        }
        if remote.is_queue_full:
            await tending.pace("full", self._poll_seconds, str(next(iter(errors.values()))))
        elif by_line := {n: error for n, error in errors.items() if n and n <= tending.batch.size}:
            await tending.deliver({line: encode(BatchOutcome.of(error)) for line, error in by_line.items()})
        else:
            await tending.each("reply", encode(BatchOutcome.of(next(iter(errors.values())))))
        await tending.record(state="done")

    async def _collect(self, remote: "RemoteBatch") -> None:
        outcomes: dict[int, bytes] = {}
        answered: set[int] = set()
        size = 0
        async with aclosing(self._api.results(remote)) as results:
            async for request_id, outcome in results:
                label, _, number = request_id.rpartition("-")
                if label != self._label or not number.isdecimal():
                    continue
                size += len(outcomes.setdefault(int(number), self._store.codec.encode(outcome)))
                if outcome.reply is not None:
                    answered.add(int(number))
                if len(outcomes) == CHUNK or size >= CHUNK_BYTES:
                    await self._tending.deliver(outcomes)
                    outcomes, size = {}, 0
        await self._tending.deliver(outcomes)
        if remote.answered is not None and len(answered) >= remote.answered:  # so the rest were not billed
            await self._conclude(BatchOutcome.unanswered("ended"))
        else:
            await self._miss("Its provider batch ended with no result for it")

    async def _miss(self, cause: str) -> None:
        """The calls that are left would be paid for again, so one stray 404 or late file is not believed."""
        tending = self._tending
        await tending.record(missing_ms=(since_ms := tending.batch.missing_ms or tending.now_ms))
        if tending.batch.calls and tending.now_ms < since_ms + self._settling_ms:
            raise ProviderError("cut", "The provider lacks it, or some of its results. They may yet appear.")
        await self._conclude(BatchOutcome.lost(cause))

    async def _conclude(self, outcome: BatchOutcome) -> None:
        await self._tending.each("reply", self._store.codec.encode(outcome))
        await self._tending.pace("ended", self._poll_seconds)
        await self._tending.record(state="done")

    async def _give_up_if_overdue(self) -> None:
        """Only once it has been asked back for a while, so that a fleet which was stopped collects first."""
        tending, batch = self._tending, self._tending.batch
        if batch.give_up_ms is None:
            return
        if batch.recalled_ms is None:
            await tending.record(recalled_ms=tending.now_ms)
        elif tending.now_ms >= max(batch.give_up_ms, batch.recalled_ms + self._settling_ms):
            await tending.each("abandon_overdue")

    def _another_key(self) -> ProviderError:
        return ProviderError(
            "denied",
            "It was sent with another API key, and this one does not find it. Start a worker that has that key, "
            "or give its calls up with: fleet cancel --now",
        )
