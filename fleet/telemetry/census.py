"""Keeps count of a Redis set of any size at a fixed cost for each look.

A small set is read whole each time. A large one is read a share at a time, and the rest is as it was
last seen.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, Literal, TypeVar

from fleet.store.connection import Store

T = TypeVar("T")
_PAGE = 200  # so that no one command keeps Redis from the workers for long


class Census(Generic[T]):
    def __init__(
        self,
        key: str,
        kind: Literal["set", "sorted set"],
        read: Callable[[Store, Sequence[str]], Awaitable[Mapping[str, T]]],
        *,
        share: int,
    ) -> None:
        self.size = 0
        self._key, self._is_sorted, self._read, self._share = key, kind == "sorted set", read, share
        self._cursor = 0
        self._last_pass: dict[str, T] = {}
        self._this_pass: dict[str, T] = {}

    async def look(self, store: Store, *, also: Sequence[str] = ()) -> dict[str, T]:
        """What is known of every member. Those in `also` are read afresh whoever's turn it is."""
        self.size = await store.do("ZCARD" if self._is_sorted else "SCARD", self._key)
        if is_small := self.size <= self._share:
            self._cursor, self._this_pass = 0, {}
        elif also:
            self._this_pass.update(await self._read(store, also))
        seen = 0
        while is_small or seen < self._share:
            cursor, names = await self._page(store)
            self._this_pass.update(await self._read(store, names))
            self._cursor, seen = cursor, seen + len(names)
            if cursor == 0:
                self._last_pass, self._this_pass = self._this_pass, {}
                break
        return self._last_pass | self._this_pass

    async def _page(self, store: Store) -> tuple[int, list[str]]:
        scan = "ZSCAN" if self._is_sorted else "SSCAN"
        cursor, members = await store.do(scan, self._key, self._cursor, "COUNT", _PAGE)
        return cursor, [(member[0] if self._is_sorted else member).decode() for member in members]
