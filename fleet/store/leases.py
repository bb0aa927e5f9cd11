"""What a worker asks of the store: claim a run, commit to it, keep its lease.

Several of these values are made for each step, and a frozen dataclass takes four times as long to make.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import redis

from fleet.core.values import to_json
from fleet.errors import Unavailable
from fleet.store import keys
from fleet.store.accounts import Shortfall
from fleet.store.address import Address
from fleet.store.connection import Store
from fleet.store.routes import Credentials
from fleet.store.scripts import request_bytes, script
from fleet.store.workers import WorkerRecord

if TYPE_CHECKING:
    from fleet.core.actions import Pace
    from fleet.core.lineage import Cap

_ENTRIES_IN_A_CLAIM, _ENTRIES_IN_A_PAGE = 8, 64


@dataclass(slots=True)
class Claim:
    run_id: str
    journal: list[bytes]
    signals: dict[str, bytes]
    now_ms: int
    waited_ms: int
    scope: str  # names the vault, memos and history that it shares
    anonymize: bool  # its tenant's setting
    batch: str | None = None
    deaths: int = 0
    suspected: bool = False
    has_workspace: bool = False


@dataclass(slots=True)
class Bill:
    nanos: int = 0
    tokens: int = 0
    counts: Mapping[str, int] = field(default_factory=dict)  # for the ledger


@dataclass(slots=True)
class Happened:
    """The part of a commit that is recorded whatever becomes of the rest."""

    entries: list[bytes] = field(default_factory=list)
    signals_read: list[str] = field(default_factory=list)
    vault: bytes | None = None
    memos: dict[str, bytes] = field(default_factory=dict)  # an empty one is forgotten
    settles: bool = False
    bill: Bill | None = None  # settling with none charges the hold, as unconfirmed
    cools: tuple[str, int] | None = None  # a limit, and for how many milliseconds
    answered: bool = False  # the call that is settled got a reply
    advertised: str | None = None  # the JSON of the limits that its response gave
    uncounted_tokens: int = 0  # of its input, which those limits leave out
    saved_nanos: int = 0
    cache_reads: list[str] = field(default_factory=list)
    pauses: bool = False
    progressed: bool = False
    has_workspace: bool = False
    tool_outcomes: list[tuple[str, bool]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    untraced: tuple[str, int] | None = None  # an outbox item, and the milliseconds until it is due


@dataclass(slots=True)
class Hold:
    nanos: int | None
    tokens: int
    caps: "Sequence[Cap]" = ()
    version: str = ""  # of the plan that it is charged to


@dataclass(slots=True)
class NewChild:
    id: str
    queue: str = ""
    need: str = ""
    entry: bytes | None = None  # None for one that exists, and is retried
    redefined: bytes | None = None  # the signal for such a one, if it is to follow a new definition


@dataclass(slots=True)
class Begin:
    entries: Sequence[bytes]
    need: str = ""
    hold: Hold | None = None
    likely_tokens: int = 0
    tries: str | None = None  # the mark of a model call that has failed before
    fallbacks: Sequence[object] = ()  # each with an index, a route and is_priced
    uses_share: bool = False  # it counts against the tenant's fair share, as a claim does
    acts: bool = False  # it may change something outside the run
    memo: tuple[str, bytes] | None = None  # kept unless there is one by that name
    children: Sequence[NewChild] = ()
    pace: "Pace | None" = None
    only_asks: bool = False  # the accounts must have room for the hold, but it is not taken
    gathering: str | None = None  # where its model call is parked, with `request`
    request: bytes | None = None
    cache_key: str | None = None  # the step is refused if the cache has this
    flight: str | None = None  # and it waits while another run leads this
    recall_ms: int | None = None  # but no later than this, when its deadline moves it to the standard tier


@dataclass(slots=True)
class Wait:
    reason: str | None = None  # None hands the run back, ready for any worker
    need: str = ""
    until_ms: int | None = None
    question: int | None = None
    note: str | None = None
    cancels_children: bool = False
    cool_ms: int | None = None  # every run with this need waits as long
    give_up_ms: int | None = None


@dataclass(slots=True)
class End:
    entries: Sequence[bytes]
    status: str
    reason: str
    history: bytes | None = None
    reusable_as: str | None = None
    notices: Sequence[str] = ()
    had_tool_errors: bool = False
    had_warnings: bool = False
    to_cache: Mapping[str, bytes] = field(default_factory=dict)
    version: str = ""
    tally: Mapping[str, int] = field(default_factory=dict)  # what it adds to that version's counts


@dataclass(slots=True)
class Committed:
    outcome: Literal["recorded", "begun", "refused", "parked", "finished", "lost"]
    signals: dict[str, bytes]
    reason: str | None = None  # for parking
    watched: bool = False
    exhausted: Shortfall | None = None
    unpriced: str | None = None  # the account whose money limit needs a price
    fallback: int | None = None  # the index of the route to take instead
    recovered: str | None = None  # a route whose breaker this commit closed


async def claim_next(
    store: Store,
    token: str,
    queues: Sequence[str],
    *,
    lease_ms: int,
    takes_suspect: bool,
    looks_ahead: bool,
    credentials: Credentials | None = None,
) -> tuple[Claim | None, str | None]:
    """The next run in fair order, and a queue that has more."""
    request = {
        "token": token,
        "queues": queues,
        "lease_ms": lease_ms,
        "takes_suspect": takes_suspect,
        "looks_ahead": looks_ahead,
        "credentials": credentials,
        "entries": _ENTRIES_IN_A_CLAIM,
    }
    answer, lists = await store.call("claim", request)
    more = answer.pop("more", None)
    if not answer:
        return None, more
    journal, signals = lists
    if len(journal) == _ENTRIES_IN_A_CLAIM:  # only the lease's holder appends, so the rest stands still
        journal += await stored_journal(store, answer["run_id"], len(journal))
    return Claim(journal=journal, signals=_signals(signals), **answer), more


async def commit_if_leased(
    store: Store,
    run_id: str,
    token: str,
    number: int,
    happened: Happened,
    move: Begin | Wait | End | None,
    credentials: Credentials | None = None,
) -> Committed:
    """`number` counts the lease's commits, and is what makes one that is sent twice act once."""
    request = _fields(
        happened, entries=len(happened.entries), vault=bool(happened.vault), memos=list(happened.memos)
    )
    request |= {"run": run_id, "token": token, "number": number, "credentials": credentials}
    payloads = [*happened.entries, *([happened.vault] if happened.vault else ()), *happened.memos.values()]
    if isinstance(move, Wait):
        request["park"] = _fields(move, note=bool(move.note))
        payloads += [store.codec.wrap(to_json(move.note).encode())] if move.note else []
    elif isinstance(move, Begin):
        request["step"] = _step(move)
        payloads += [*move.entries, *([move.request] if move.request else ())]
        payloads += [*(move.memo or ())[1:], *filter(None, (c.entry or c.redefined for c in move.children))]
    elif isinstance(move, End):
        request["finish"] = _fields(
            move, entries=len(move.entries), history=bool(move.history), to_cache=list(move.to_cache)
        )
        payloads += [*move.entries, *([move.history] if move.history else ()), *move.to_cache.values()]
    answer, (signals,) = await store.call("commit_if_leased", request, payloads)
    if "exhausted" in answer:
        answer["exhausted"] = Shortfall.from_answer(answer["exhausted"])
    return Committed(signals=_signals(signals), **answer)


class Renewer:
    """Has a blocking connection of its own, since renewal must not depend on the event loop."""

    def __init__(self, address: Address, lease_seconds: float) -> None:
        self._client = address.connect_blocking(reply_seconds=max(1, lease_seconds / 3))
        self._script = self._client.register_script(script("renew").source)
        self._lease_ms = round(lease_seconds * 1000)

    def renew(self, tokens: Sequence[str], worker: WorkerRecord | None) -> set[str]:
        """Returns the tokens that were lost."""
        request = request_bytes({"tokens": tokens, "lease_ms": self._lease_ms, "worker": worker})
        try:
            [answer] = self._script(args=["", request])
            if isinstance(answer, redis.RedisError):
                raise answer
        except (redis.RedisError, OSError) as error:
            raise Unavailable(f"Leases could not be renewed: {error}") from None
        return {token.decode() for token in answer[1]}

    def close(self) -> None:
        self._client.close()


async def stored_journal(store: Store, run_id: str, start: int = 0) -> list[bytes]:
    """A page at a time, so that a long one does not keep Redis from its other clients."""
    payloads: list[bytes] = []
    while True:
        page = await store.do("LRANGE", keys.JOURNAL + run_id, start, start + _ENTRIES_IN_A_PAGE - 1)
        payloads += page
        start += len(page)
        if len(page) < _ENTRIES_IN_A_PAGE:
            return payloads


async def ready_queues(store: Store, queues: Sequence[str], *, with_suspects: bool) -> list[str]:
    prefixes = (keys.READY, keys.SUSPECTS) if with_suspects else (keys.READY,)
    found = await store.read_all([("EXISTS", *(prefix + queue for prefix in prefixes)) for queue in queues])
    return [queue for queue, count in zip(queues, found, strict=True) if count]


async def tokens_to_abort(store: Store) -> list[str]:
    return [token.decode() for token in await store.do("SRANDMEMBER", keys.ABORTS, 5000)]


def _signals(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(): payload for name, payload in zip(flat[::2], flat[1::2], strict=True)}


def _fields(part: "Happened | Begin | Wait | End | Pace", **in_place: object) -> dict[str, object]:
    """For the script, less those that are empty. Payloads travel apart, so a count or a name stands in their place."""
    return {
        name: given
        for name in part.__slots__
        if (given := in_place[name] if name in in_place else getattr(part, name))
    }


def _step(begin: Begin) -> dict[str, object]:
    children = [
        {"id": child.id, "queue": child.queue, "need": child.need, "redefined": bool(child.redefined)}
        for child in begin.children
    ]
    step = _fields(
        begin, request=None, entries=len(begin.entries), memo=begin.memo and begin.memo[0], children=children
    )
    if begin.pace:
        step["pace"] = _fields(begin.pace)
    if hold := begin.hold:
        price = {} if hold.nanos is None else {"nanos": hold.nanos}
        step["hold"] = {
            "tokens": hold.tokens,
            "version": hold.version,
            "caps": [(cap.run_id, cap.nanos) for cap in hold.caps],
            **price,
        }
    return step
