"""Frozen definitions, stored once under their content hash, and the catalog of those that workers offer."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, cast

from fleet.core.plans import Definition, Target, TargetKind
from fleet.store import keys
from fleet.store.codec import Unreadable, serialise
from fleet.store.connection import Store, hash_fields, text_fields

if TYPE_CHECKING:
    from fleet.core.events import Entry
    from fleet.core.state import RunState

_MOST_CACHED = 256


def content_hash(definition: Definition) -> str:
    return sha256(serialise(definition)).hexdigest()[:24]


def short_hash(definition_hash: str) -> str:
    """As result rows show it."""
    return definition_hash[:8]


def hashes_in(journal: Sequence["Entry"]) -> list[str]:
    """Of the definitions that a run has followed, in order."""
    from fleet.core.events import Redefined, Submitted

    return [entry.event.definition for entry in journal if isinstance(entry.event, Submitted | Redefined)]


class Definitions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cached: dict[str, Definition] = {}

    async def put(self, definition: Definition) -> str:
        """Writing it again also seals it under the newest key."""
        digest = content_hash(definition)
        await self._store.do("SET", keys.DEFINITION + digest, self._store.codec.encode(definition))
        return digest

    async def get(self, digest: str) -> Definition:
        if digest not in self._cached:
            payload = await self._store.do("GET", keys.DEFINITION + digest)
            if payload is None:
                raise Unreadable(f"Definition {short_hash(digest)} is missing from Redis.")
            if len(self._cached) >= _MOST_CACHED:
                self._cached.clear()
            self._cached[digest] = self._store.codec.decode(Definition, payload)
        return self._cached[digest]

    async def of_versions(self) -> set[str]:
        """The hashes that are offered, or have ended a run."""
        ended = {field.split("|")[-2] for field in await hash_fields(self._store, keys.VERSIONS)}
        return ended | set((await self.offered()).values())

    async def starting_with(self, digits: str) -> list[str]:
        """The hashes that begin with these hexadecimal digits."""
        store, known = self._store, await self.of_versions()
        found, cursor = {digest for digest in known if digest.startswith(digits)}, None
        while not found and cursor != 0:  # one that no worker offers, and whose first run has yet to end
            cursor, names = await store.do(
                "SCAN", cursor or 0, "MATCH", f"{keys.DEFINITION}{digits}*", "COUNT", 5000
            )
            found = {name.decode().removeprefix(keys.DEFINITION) for name in names}
        return sorted(found)

    async def fold(self, run_id: str, journal: Sequence["Entry"]) -> "RunState":
        from fleet.core.fold import fold

        first, *later = hashes_in(journal)
        return fold(
            run_id, await self.get(first), journal, {digest: await self.get(digest) for digest in later}
        )

    async def publish(self, definitions: Mapping[Target, Definition]) -> None:
        """Offer these to clients. Other entries stay, since older workers may still serve them."""
        for target, definition in definitions.items():
            await self._store.do("HSET", keys.CATALOG, str(target), await self.put(definition))

    async def retire(self, target: Target) -> None:
        """Its definition stays, for the runs that have it."""
        await self._store.do("HDEL", keys.CATALOG, str(target))

    async def published(self, target: Target) -> str | None:
        digest: bytes | None = await self._store.do("HGET", keys.CATALOG, str(target))
        return digest.decode() if digest else None

    async def offered(self) -> dict[str, str]:
        """Each definition's hash, by its target's kind and name."""
        return await hash_fields(self._store, keys.CATALOG)

    async def catalog(self) -> list[Target]:
        names = (
            name.partition(" ") for name in sorted(text_fields(await self._store.do("HGETALL", keys.CATALOG)))
        )
        return [Target(cast(TargetKind, kind), name) for kind, _, name in names]
