"""The health of routes and keys, which lua/routes.lua and lua/credentials.lua keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

import orjson

from fleet.store import keys
from fleet.store.connection import Store, text_fields

if TYPE_CHECKING:
    from fleet.core.events import Blame, ModelFailed

RouteNews: TypeAlias = Literal["down", "up", "paused"]
Credentials: TypeAlias = Mapping[str, str]  # for each provider that a worker can use, a digest of its key

_STALE_MS = 600_000  # with no call for so long, nobody knows whether a route is still down
_HOW = {
    "throttled": "throttles every call",
    "overloaded": "answers with errors",
    "unreachable": "cannot be reached",
    "cut": "cuts calls short or leaves them unanswered",
}


@dataclass(frozen=True, slots=True)
class Verdict:
    blame: "Blame | None" = None
    news: RouteNews | None = None


def credentials_of(store: Store, identities: Mapping[str, str]) -> Credentials:
    return {
        provider: store.digest("credential", identity.encode(errors="replace"), 6).hex()
        for provider, identity in identities.items()
    }


async def report_failure(
    store: Store,
    run_id: str,
    token: str,
    credentials: Credentials,
    failure: "ModelFailed",
    *,
    position: int,
    is_repeat: bool,
) -> Verdict:
    """`position` is that of the call, and `is_repeat` says that the run's last call failed too."""
    request = {
        "run": run_id,
        "token": token,
        "credentials": credentials,
        "position": position,
        "is_repeat": is_repeat,
        "kind": failure.kind,
        "billed": failure.is_billed,
        "cause": failure.error if failure.kind in ("bad_key", "no_credit") else None,
    }
    answer, _ = await store.call("report_failure", request)
    return Verdict(**answer)


async def down_routes(store: Store) -> dict[str, str]:
    """Each route whose breaker is open, with the kind of its latest failure."""
    stored, now_ms = text_fields(await store.do("HGETALL", keys.ROUTES)), store.about_now_ms()
    streaks = {route: orjson.loads(streak) for route, streak in sorted(stored.items())}
    return {
        route: streak["kind"]
        for route, streak in streaks.items()
        if "opened_ms" in streak and now_ms - streak["failed_ms"] < _STALE_MS
    }


def outage(route: str, kind: str) -> tuple[str, str]:
    """The cause, and what follows from it."""
    return (
        f"Route {route} is down: it {_HOW[kind]}.",
        "Its work waits, or goes to a fallback, and goes on by itself once a probe is answered.",
    )


async def paused_keys(store: Store) -> dict[str, str]:
    """Why, for each provider that goes on with another key."""
    stored, paused = await store.read_all([("HGETALL", keys.PAUSED_KEYS), ("HKEYS", keys.PAUSED_PROVIDERS)])
    pauses = {name.partition("|")[0]: orjson.loads(pause) for name, pause in text_fields(stored).items()}
    return {provider: pause["cause"] for provider, pause in pauses.items() if provider.encode() not in paused}
