"""What the benchmark of turns needs of each thing that it measures."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.workload import TOOL_CALLS
from tests.support.history import HistoryRig
from tests.support.postgres import running_postgres
from tests.support.redis_server import RedisServer

PATIENCE_SECONDS = 900


@dataclass(frozen=True)
class Setting:
    """What the contenders share. All call the rig's provider; its stores and its project are Fleet's."""

    rig: HistoryRig
    in_flight: int
    fsync: str
    closing: ExitStack


@contextmanager
def shared_setting(in_flight: int, fsync: str) -> Iterator[Setting]:
    with ExitStack() as closing:
        folder = Path(closing.enter_context(tempfile.TemporaryDirectory()))
        postgres = closing.enter_context(running_postgres())
        rig = closing.enter_context(HistoryRig(folder, postgres, lease_seconds=15, fsync=fsync))
        rig.provider.tool_calls = TOOL_CALLS
        yield Setting(rig, in_flight, fsync, closing)


@dataclass(frozen=True)
class Store:
    pid: int
    description: str  # its version and durability, as the running server gives them

    @classmethod
    def of_redis(cls, server: RedisServer) -> "Store":
        about, settings = server.client.info("server"), server.client.config_get("append*")
        name = f"{about.get('server_name', 'redis').title()} {about.get('valkey_version', about['redis_version'])}"
        durability = ", ".join(f"{key}={settings[key]}" for key in ("appendonly", "appendfsync"))
        return cls(server.process.pid, f"{name}, {durability}")


class Contender(ABC):
    """It starts when it is made, and stops when the setting closes."""

    title: str
    durable: str  # what survives the death of its worker
    masks = False
    pid: int  # of its worker, whose children count too
    store: Store | None = None
    history: Store | None = None  # where finished turns go from the store

    @abstractmethod
    def run(self, turns: int) -> None:
        """Return when that many more turns have been answered."""

    def settle(self, total: int) -> None:  # noqa: B027
        """Wait for work that trails the answers. It counts toward CPU, but not toward the rate."""

    def check(self, total: int) -> None:  # noqa: B027
        """Fail unless it did all that it is credited with, for every turn since it started."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"{what}: found {found}, and expected {wanted}. The figures would mean nothing.")
