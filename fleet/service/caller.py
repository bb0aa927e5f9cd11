"""An open fleet, and who is asking something of it."""

import asyncio
import getpass
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

from fleet.errors import Forbidden
from fleet.settings import Settings
from fleet.store import tenants
from fleet.store.connection import Store
from fleet.store.definitions import Definitions
from fleet.store.live import Channels
from fleet.store.location import locate
from fleet.views.keys import RIGHTS, Right, Role
from fleet.wakeups import Wakeups

if TYPE_CHECKING:
    from fleet.privacy.secrets import SecretFilter
    from fleet.project.declarations import Declaration
    from fleet.project.project import Project


class Fleet:
    """What all of one process's callers share. Close it with `closing`."""

    def __init__(self, settings: Settings, store: Store, closing: AsyncExitStack) -> None:
        self.settings, self.store, self.closing = settings, store, closing
        self.is_embedded = settings.redis_url is None
        self.definitions, self.channels = Definitions(store), Channels(store)
        closing.push_async_callback(self.channels.aclose)
        closing.push_async_callback(self.drop_project)
        self.loaded_project: Project | None = None
        self.with_code: Declaration | None = None  # what was submitted with code that only this process has
        self.load: Callable[[Path], Project] = load_project

    def project(self) -> "Project":
        """It is loaded at first use, since that imports its tools."""
        if self.loaded_project is None:
            self.loaded_project = self.load(self.settings.project)
        return self.loaded_project

    async def drop_project(self) -> None:
        project, self.loaded_project = self.loaded_project, None
        if project:
            await project.aclose()


@dataclass(frozen=True, slots=True)
class Caller:
    """The principal that an operation acts for."""

    fleet: Fleet
    name: str  # recorded with its decisions and controls
    tenant: str | None = None  # if set, nothing of another's can be seen or changed
    door: Literal["command", "program"] = "program"
    has_project: bool = True  # the settings' folder is meant as its project, and is not just where it runs
    own_queue: str | None = None  # where all its jobs go, for a worker inside this process and no other
    role: Role | None = None  # its key's; with none, it holds Redis's own credentials

    @property
    def is_remote(self) -> bool:
        """Whether it came by a key or a webhook, and so may use nothing of this machine's: no folder, no code."""
        return bool(self.role or self.tenant)

    @property
    def store(self) -> Store:
        return self.fleet.store

    @property
    def starts_worker(self) -> bool:
        """Whether its jobs run in this process's environment, and so with its keys."""
        return self.fleet.is_embedded and (self.door == "command" or self.own_queue is not None)

    def option(self, name: str) -> str:
        """As this caller writes it, for a message."""
        return f"--{name.replace('_', '-')}" if self.door == "command" else f"`{name}`"

    def operation(self, name: str, *arguments: str) -> str:
        """As this caller asks for it, for a message."""
        return " ".join(("fleet", name, *arguments)) if self.door == "command" else f"`{name}`"

    def may(self, right: Right) -> bool:
        """A role that only a newer release knows has no right here."""
        return self.role is None or right in RIGHTS.get(self.role, ())

    def require(self, right: Right, to_do: str) -> None:
        """Every operation that changes anything begins with this, or with `require_operator`."""
        if not self.may(right):
            roles = " or ".join(role for role, rights in RIGHTS.items() if right in rights)
            raise Forbidden(
                f"This key's role is {self.role}, which cannot {to_do}. That takes the role {roles}."
            )

    def require_whole_fleet(self, to_do: str) -> None:
        if self.tenant:
            raise Forbidden(f"A tenant's key cannot {to_do}. Ask the fleet's operator.")

    def require_operator(self, to_do: str) -> None:
        self.require_whole_fleet(to_do)
        self.require("operate", to_do)

    def own_tenant(self, named: str | None) -> str | None:
        """The tenant that a request is about, given the one that it names."""
        if self.tenant and named not in (None, self.tenant):
            raise Forbidden(f"This key belongs to tenant {self.tenant}, and cannot act for another.")
        return self.tenant or named

    async def project(self) -> "Project":
        """A command also declares its policy, unless that is for the fleet's own workers to do."""
        is_new, project = self.fleet.loaded_project is None, self.fleet.project()
        if is_new and (self.door == "command" or self.starts_worker):
            from fleet.engine.publishing import declare_policy

            if self.fleet.is_embedded or not await tenants.is_declared(self.store):
                await declare_policy(self.store, project)
        return project

    async def secret_filter(self) -> "SecretFilter":
        """For the secrets that its project knows of."""
        from fleet.privacy.secrets import SecretFilter

        return (await self.project()).secrets if self.has_project else SecretFilter(())


async def connect(settings: Settings, say: Callable[[str], None], *, stores: bool = True) -> Fleet:
    """A process that `stores` nothing new leaves no .fleet folder behind, and publishes no wake-ups."""
    async with AsyncExitStack() as closing:
        where = settings
        if not (stores or settings.redis_url):
            from fleet.store.embedded import has_data

            if not has_data(settings.project):
                where = replace(settings, project=Path(closing.enter_context(TemporaryDirectory())))
        location = await asyncio.to_thread(closing.enter_context, locate(where, say))
        store = await Store(location.url, location.secret_keys, location.history_url).open()
        store.folder = location.folder
        closing.push_async_callback(store.aclose)
        if stores:
            wakeups = Wakeups(store.address)
            closing.callback(wakeups.close)
            store.wake = wakeups.wake
        return Fleet(settings, store, closing.pop_all())


def load_project(folder: Path) -> "Project":
    from fleet.project import loading

    return loading.load_project(folder)


def local_user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "unknown"
