"""An open store: the connection, the codec, and the fleet's own key for digests.

The other modules of this package are functions over one of these, grouped by what they keep.
"""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import orjson
from redis import exceptions

from fleet.errors import DiskFull, OverCapacity, Refused, Unavailable
from fleet.store import keys
from fleet.store.address import REPLY_SECONDS, Address
from fleet.store.codec import FORMAT_VERSION, Codec, Unreadable, key_id_of
from fleet.store.pipelining import Command as Command
from fleet.store.pipelining import Pipelining
from fleet.store.scripts import ALLOW_OOM, module_source, request_bytes, script

if TYPE_CHECKING:
    from fleet.history.database import Database

Wake: TypeAlias = Callable[[Mapping[str, int]], None]

FULL = "The fleet has no room for more work now. Try again later."
MORE_MEMORY = "Raise maxmemory (for the embedded server, FLEET_MAX_MEMORY)"

_NOT_NOW = "The fleet cannot serve this now. Try again in a moment."
_LEAST_FREE_BYTES = 4_000_000  # a write that did not fit is taken back, so a full disk has a little left
# Like all of Fleet's scripts, it uses a key that it does not declare.
_TRIAL = f"{ALLOW_OOM},no-writes\nreturn redis.call('EXISTS', '{keys.META}')"


class Store:
    def __init__(self, url: str, secret_keys: Sequence[str] = (), history_url: str | None = None) -> None:
        self.history_url = history_url
        self.history: Database | None = None  # once `past.open_history` has been asked for it
        self.address = Address.parse(url)
        self.folder: Path | None = None  # where the server keeps its files, if it is the embedded one
        self.codec = Codec(secret_keys)
        self.redis = self.address.connect()
        self.wake: Wake = lambda _: None  # told how many runs each queue has gained
        self._pipelining = Pipelining(self.redis)
        # The pool lets newcomers overtake those that wait, so a busy process would starve some until they
        # time out. They queue here instead, in order, for fewer places than the pool has.
        self._turns = asyncio.Semaphore(24)
        self._digest_key = b""
        self._fleet_id = ""  # follows from the digest key, and can be shown to scripts
        self._key_is_current = False
        self._clock_offset_ms = 0.0

    async def open(self) -> "Store":
        """Refuse a server, a format or a key that this process cannot work with."""
        try:
            await self.check_server()
            await self._read_meta()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def aclose(self) -> None:
        if self.history:
            self.history.close()
        await self._pipelining.aclose()
        await self.redis.aclose()

    async def do(self, *command: str | bytes | int | float) -> Any:
        with self.translating_errors():
            async with asyncio.timeout(REPLY_SECONDS), self._turns:
                try:
                    return await self.redis.execute_command(*command)  # type: ignore[no-untyped-call]
                except exceptions.OutOfMemoryError:
                    return (await self._despite_memory([command]))[0]

    async def read_all(self, commands: Sequence[Command]) -> list[Any]:
        """Like `do_all`. A full Redis refuses even a transaction that only reads, so there they go singly."""
        with self.translating_errors():
            try:
                return await self._send_all(commands, atomic=True)
            except exceptions.OutOfMemoryError:
                return await self._send_all(commands, atomic=False)

    async def do_all(self, commands: Sequence[Command], *, atomic: bool = True) -> list[Any]:
        """In one round trip and, if `atomic`, with nothing else happening between them."""
        with self.translating_errors():
            try:
                return await self._send_all(commands, atomic=atomic)
            except exceptions.OutOfMemoryError:
                if not atomic:  # some of them may have acted
                    raise
            async with asyncio.timeout(REPLY_SECONDS), self._turns:
                return await self._despite_memory(commands)

    async def _send_all(self, commands: Sequence[Command], *, atomic: bool) -> list[Any]:
        pipeline = self.redis.pipeline(transaction=atomic)
        for command in commands:
            pipeline.execute_command(*command)
        async with asyncio.timeout(REPLY_SECONDS), self._turns:
            return await pipeline.execute()

    async def _despite_memory(self, commands: Sequence[Command]) -> list[Any]:
        """Workers must start and keep house on a full Redis, since only they can make room in it."""
        source = f"{ALLOW_OOM}\n{module_source('despite_memory')}"
        words = (word for command in commands for word in (len(command), *command))
        replies = await self.redis.execute_command("EVAL", source, 0, *words)  # type: ignore[no-untyped-call]
        parsers: Any = self.redis.response_callbacks
        return [
            parsers[command[0]](reply) if command[0] in parsers else reply
            for command, reply in zip(commands, replies, strict=True)
        ]

    async def call(
        self, name: str, request: Mapping[str, object], payloads: Sequence[bytes] = ()
    ) -> tuple[Any, list[Any]]:
        """Run a script. Returns its answer, for the caller to make a typed value of, and the lists that follow."""
        lua, arguments = script(name), (request_bytes(request, len(payloads)), *payloads)
        send, fleet = self._pipelining.send, self._fleet_id
        try:
            try:
                encoded, *lists = await send(("EVALSHA", lua.sha, 0, fleet), arguments, lua.is_shared)
            except exceptions.NoScriptError:
                encoded, *lists = await send(("EVAL", lua.source, 0, fleet), arguments, lua.is_shared)
        except (exceptions.RedisError, OSError):
            with self.translating_errors():
                raise
        answer = orjson.loads(encoded)
        if "is_another_fleet" in answer:
            await self._start_over()
        if "woken" in answer:
            self.wake(answer.pop("woken"))
        return answer, lists

    async def now_ms(self) -> int:
        seconds, microseconds = await self.do("TIME")
        return int(seconds * 1000 + microseconds // 1000)

    def about_now_ms(self) -> int:
        """By Redis's clock as it was when the store was opened, which needs no round trip."""
        return int(time.time() * 1000 + self._clock_offset_ms)

    def digest(self, purpose: str, data: bytes, size: int = 12) -> bytes:
        """Keyed, so that a digest of personal data cannot be checked against guesses."""
        digest = _keyed(self._digest_key, purpose, size).copy()
        digest.update(data)
        return digest.digest()

    async def adopt_key(self) -> None:
        """Seal the digest key under the newest secret key, which all processes must then have."""
        if not self._key_is_current:
            if await self.do("HGET", keys.META, "id") != self._fleet_id.encode():
                await self._start_over()
            if old := key_id_of(await self.do("HGET", keys.META, "digest_key") or b""):
                await self.do("SADD", keys.OLD_KEYS, old)
            await self.do("HSET", keys.META, "digest_key", self.codec.wrap(self._digest_key))
            self._key_is_current = True

    def require_sealing(self, what: str) -> None:
        """Masking keeps the real values in Redis, so it is refused wherever they would lie there in clear."""
        if not self.codec.seals:
            raise Refused(
                f"{what}, which keeps the real values in Redis, and FLEET_SECRET_KEY is not set. "
                "Give every worker and client the same one; make it with: openssl rand -hex 32"
            )

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        where = f"Redis at {self.address.shown}"
        try:
            yield
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            raise _away(f"{where} refused the login: {error}", "Check FLEET_REDIS_URL.") from None
        except exceptions.BusyLoadingError:
            raise _away(f"{where} is still loading its data.", "Try again in a moment.") from None
        except exceptions.OutOfMemoryError:
            raise OverCapacity(f"{where} is out of memory.", f"{MORE_MEMORY}.", for_tenants=FULL) from None
        except (
            exceptions.ConnectionError,
            exceptions.TimeoutError,
            exceptions.ReadOnlyError,
            OSError,
        ) as error:
            self._require_disk_space()
            raise _away(f"{where} cannot be reached ({str(error).rstrip('.') or 'no reply'}).") from None
        except exceptions.InvalidResponse:
            raise _away(f"{self.address.shown} does not speak Redis.", "Correct FLEET_REDIS_URL.") from None
        except exceptions.ResponseError as error:
            if "MISCONF" not in str(error):
                raise
            if "No space left" in str(error):
                raise DiskFull(
                    f"The disk of {where} is full.", "Free some space.", for_tenants=_NOT_NOW
                ) from None
            raise _away(f"{where} cannot write its files.", "Check its disk and its log.") from None

    def _require_disk_space(self) -> None:
        """The embedded server ends as soon as it cannot write, and may have had no room to log why."""
        with suppress(OSError):
            if self.folder and shutil.disk_usage(self.folder).free < _LEAST_FREE_BYTES:
                raise DiskFull(
                    f"The disk that holds {self.folder} is full, so the embedded server has stopped.",
                    "Free some space, and do the same again. Nothing that was accepted is lost.",
                    for_tenants=_NOT_NOW,
                ) from None

    async def ping(self) -> None:
        await self.do("PING")

    async def check_server(self) -> None:
        where = self.address.shown
        try:
            async with asyncio.timeout(5):
                info = await self.do("INFO", "server")
        except TimeoutError:
            raise _away(f"Redis at {where} did not answer within 5 s.") from None
        except exceptions.ResponseError as error:
            raise Refused(f"Redis at {where} said: {error}.", "Correct FLEET_REDIS_URL.") from None
        self._clock_offset_ms = info.get("server_time_usec", time.time() * 1e6) / 1000 - time.time() * 1000
        mode = info.get("redis_mode") or info.get("server_mode")
        if mode == "cluster":
            raise Refused(
                f"{where} is a Redis Cluster, which neither Fleet's commits nor Celery can use.",
                "Use one Redis, with Sentinel for failover.",
            )
        if mode == "sentinel":
            raise Refused(f"{where} is a Sentinel.", "Write it as redis+sentinel://HOST:PORT/MASTER.")
        if int(str(info["redis_version"]).partition(".")[0]) < 7:
            raise Refused(f"{where} is Redis {info['redis_version']}.", "Fleet needs 7 or later.")
        with self.translating_errors():
            try:
                async with asyncio.timeout(REPLY_SECONDS):
                    await self.redis.eval(_TRIAL, 0)
            except exceptions.ResponseError as error:
                raise Refused(
                    f"Redis at {where} will not run Fleet's scripts. It said: {str(error).rstrip('.')}.",
                    "Use a Redis that is not sharded, and a user who may run EVAL on every key.",
                ) from None

    async def _start_over(self) -> None:
        """Take up the digest key that Redis has now. What was worked out with the old one must not be stored."""
        await self._read_meta()
        if self.history:
            self.history.close()
            self.history = None
        raise _away(
            f"Redis at {self.address.shown} has lost the data that it had when this process connected.",
            "Try again to go on with what it has now, or bring the rest back with: fleet restore",
        )

    async def _read_meta(self) -> None:
        read = ("HMGET", keys.META, "format", "digest_key", "id")
        version, sealed, known_id = await self.do(*read)
        if version is None:
            first = (("format", FORMAT_VERSION), ("digest_key", self.codec.wrap(os.urandom(32))))
            *_, (version, sealed, known_id) = await self.do_all(
                [*(("HSETNX", keys.META, *pair) for pair in first), read]
            )
        if int(version) > FORMAT_VERSION:
            raise Refused(
                f"The data in {self.address.shown} has format version {int(version)}, and this release of "
                f"Fleet reads up to {FORMAT_VERSION}.",
                "Upgrade Fleet.",
            )
        if sealed is None:
            raise Refused("A restore of this fleet has not finished.", "Wait for it, or run it again.")
        self._key_is_current = self.codec.is_current(sealed)
        try:
            self._digest_key = self.codec.unwrap(sealed)
        except Unreadable:
            problem = "is not the key that sealed it" if self.codec.seals else "is not set"
            raise Refused(
                f"This fleet's data is sealed, and FLEET_SECRET_KEY {problem}.",
                "Set it to the fleet's key; to change keys, list the new one first and the old one after it.",
            ) from None
        self._fleet_id = self.digest("fleet", b"", 8).hex()
        if known_id != self._fleet_id.encode():
            await self.do("HSET", keys.META, "id", self._fleet_id)


def _away(problem: str, remedy: str = "Start it, or correct FLEET_REDIS_URL.") -> Unavailable:
    return Unavailable(problem, remedy, for_tenants=_NOT_NOW)


@lru_cache(maxsize=64)
def _keyed(key: bytes, purpose: str, size: int) -> blake2b:
    return blake2b(digest_size=size, key=key, person=purpose.encode())


def text_fields(stored: Mapping[bytes, bytes]) -> dict[str, str]:
    return {name.decode(): text.decode() for name, text in stored.items()}


async def hash_fields(store: Store, key: str) -> dict[str, str]:
    """Of a hash of any size, read a part at a time."""
    found, cursor = {}, None
    while cursor != 0:
        cursor, fields = await store.do("HSCAN", key, cursor or 0, "COUNT", 2000)
        found.update(text_fields(fields))
    return found
