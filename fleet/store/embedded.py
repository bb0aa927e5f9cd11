"""A private Redis for one project, alive for as long as some command is using it.

Three file locks say everything, and the kernel releases them however a process dies:

    gate.lock     exclusive, while a command arrives or leaves, so that those happen one at a time
    users.lock    shared by the commands that are inside; whoever can take it whole is the last
    server.lock   exclusive, inherited by the server, so it is held exactly while a server lives

Nothing rests on a process id or on a socket file, both of which outlive what they name.
"""

import fcntl
import os
import re
import secrets
import socket
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from fleet.errors import Refused, Unavailable
from fleet.store.server_binary import find_server

_SILENCE_SECONDS = 30  # how long a living server may go without answering at all
_SHARE_OF_MEMORY = 0.25  # of the machine's; rewriting its files can take as much again
_SLACK_BYTES = 4_000_000  # of commands that are replayed for nothing, which take about 50 ms
_SETTINGS = {
    "port": "0",
    "unixsocketperm": "600",
    "daemonize": "yes",
    "pidfile": "server.pid",
    "logfile": "server.log",
    "save": "",
    "appendonly": "yes",
    "appendfsync": "always",
    "aof-load-truncated": "yes",  # a write that was cut short was never acknowledged
    "aof-use-rdb-preamble": "no",  # Redis and Valkey read each other's commands, but not snapshots
    "maxmemory-policy": "noeviction",
}


@dataclass(frozen=True, slots=True)
class Embedded:
    url: str
    secret_key: str = field(repr=False)


def has_data(project: Path) -> bool:
    """Whether the project's server has ever stored anything. Starts nothing and creates nothing."""
    try:
        return any(file.stat().st_size for file in (project / ".fleet/appendonlydir").glob("*.aof"))
    except FileNotFoundError:  # a running server has just compacted its files
        return True


def _stored_bytes(home: Path) -> int:
    try:
        return sum(file.stat().st_size for file in (home / "appendonlydir").glob("*.aof"))
    except FileNotFoundError:  # the server has just compacted them
        return 0


@contextmanager
def embedded_server(
    project: Path, say: Callable[[str], None], max_memory_bytes: int | None = None
) -> Iterator[Embedded]:
    """Join the project's server, starting it if need be. The last to leave stops it."""
    with ExitStack() as stack:
        try:
            home = _private_folder(project)
            gate, users = (stack.enter_context((home / f"{n}.lock").open("a")) for n in ("gate", "users"))
            server = _EmbeddedServer(home, say)
            with _passing(gate, say):
                key = _secret_key(project)
                alone = _try_lock(users, fcntl.LOCK_EX)
                fcntl.flock(users, fcntl.LOCK_SH)
                stack.callback(_leave, gate, users, server, say)
                if not (server.is_alive() and server.wait_until_ready()):
                    server.start(keep_address=not alone)
                if max_memory_bytes:
                    server.limit_memory(max_memory_bytes)
                url = f"unix://{server.address()}"
        except OSError as error:
            raise Refused(
                f"Cannot keep Fleet's data in {project / '.fleet'}: {error.strerror}. Use a project "
                "folder that you can write to, or set FLEET_REDIS_URL to a server that you run."
            ) from None
        yield Embedded(url, key)


def _leave(gate: IO[str], users: IO[str], server: "_EmbeddedServer", say: Callable[[str], None]) -> None:
    with _passing(gate, say):
        if _try_lock(users, fcntl.LOCK_EX):
            try:
                server.compact()
            finally:
                server.stop()
        fcntl.flock(users, fcntl.LOCK_UN)


class _EmbeddedServer:
    """The server of one .fleet folder. Only the holder of the gate calls these methods."""

    def __init__(self, home: Path, say: Callable[[str], None]) -> None:
        self._home = home
        self._say = say
        self._address: Path | None = None

    def address(self) -> Path | None:
        """The socket's path is recorded, not derived, because commands may differ in TMPDIR."""
        with suppress(FileNotFoundError):
            self._address = Path((self._home / "address").read_text())
        return self._address

    def is_alive(self) -> bool:
        try:
            with (self._home / "server.lock").open() as lock:
                return not _try_lock(lock, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def start(self, *, keep_address: bool) -> None:
        """Commands that outlived the previous server find the new one at the address that they know."""
        if not keep_address:
            self._forget_address()
        program = find_server(self._say)
        address = self.address()
        if address is None or not _is_private(address.parent):
            address = _new_address()
            _write_durably(self._home / "address", str(address))
        limit = int(_SHARE_OF_MEMORY * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        settings = {**_SETTINGS, "unixsocket": str(address), "maxmemory": str(limit)}
        log_path = self._home / "server.log"
        with (self._home / "server.lock").open("a") as lock, log_path.open("a") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            log.truncate(0)
            subprocess.run(
                [program, *(word for name, text in settings.items() for word in (f"--{name}", text))],
                cwd=self._home,
                env={**os.environ, "LC_ALL": "C"},  # a locale that is not installed stops the server
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
                umask=0o077,
            )
        if not self.wait_until_ready():
            raise Unavailable(
                f"The embedded server ({program}) did not start: {_last_words(log_path)} "
                f"Its log is {log_path}, and its data is beside it."
            )

    def wait_until_ready(self) -> bool:
        """False if the server ends instead. Loading may take any time, but silence may not."""
        heard_at = time.monotonic()
        for _ in _polling(self._say, "Waiting for the embedded server to load its data."):
            reply = self._ask(b"PING")
            if reply.startswith(b"+PONG"):
                return True
            if not self.is_alive():
                break
            if reply.startswith((b"-LOADING", b"-BUSY")):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _SILENCE_SECONDS:
                raise Unavailable(
                    f"The embedded server is running but does not answer at {self.address()}. End it "
                    f"(its process id is in {self._home / 'server.pid'}) and try again; its data is safe."
                )
        return False

    def limit_memory(self, most_bytes: int) -> None:
        self._ask(b"CONFIG SET maxmemory %d" % most_bytes)

    def compact(self) -> None:
        """The next start replays the append-only file, most of which may be about runs that have moved to history."""
        stored = _stored_bytes(self._home)
        if stored < _SLACK_BYTES or not self.is_alive():
            return
        used = re.search(rb"used_memory:(\d+)", self._ask(b"INFO memory"))
        if not used or stored < _SLACK_BYTES + int(used[1]):
            return
        self._ask(b"BGREWRITEAOF")
        for _ in _polling(self._say, "Waiting for the embedded server to compact its data."):
            if not re.search(rb"aof_rewrite_(in_progress|scheduled):1", self._ask(b"INFO persistence")):
                return

    def stop(self) -> None:
        """A server that cannot be stopped is left running, for the next command to use."""
        deadline = time.monotonic() + _SILENCE_SECONDS
        for _ in _polling(self._say, "Waiting for the embedded server to stop."):
            # A copied project has the address of the original's server, so the lock is consulted first.
            if (is_alive := self.is_alive()) or not self._home.exists():
                # It is asked each time, since one that has just started is not yet listening.
                self._ask(b"SHUTDOWN NOSAVE")  # the append-only file is still flushed
            if not is_alive:
                self._forget_address()
                return
            if time.monotonic() > deadline or not (self._address and self._address.parent.exists()):
                return

    def _ask(self, command: bytes) -> bytes:
        """The start of the reply, or nothing. A few commands are not worth importing a client for."""
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(str(self.address() or ""))
            connection.sendall(command + b"\r\n")
            return connection.recv(4096)
        return b""

    def _forget_address(self) -> None:
        address = self.address()
        if address and _is_private(address.parent):
            with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
                if probe.connect_ex(str(address)):  # if it is answered, it is another project's
                    address.unlink(missing_ok=True)
                    address.parent.rmdir()
        (self._home / "address").unlink(missing_ok=True)
        self._address = None


def _private_folder(project: Path) -> Path:
    home = project.absolute() / ".fleet"
    home.mkdir(mode=0o700, exist_ok=True)
    if home.stat().st_mode & 0o077:
        home.chmod(0o700)
    if not (home / ".gitignore").exists():
        (home / ".gitignore").write_text("*\n")
    return home


def _secret_key(project: Path) -> str:
    path = project / ".fleet/key"
    with suppress(FileNotFoundError):
        if key := path.read_text().strip():
            return key
    if has_data(project):
        raise Refused(
            f"{path} is missing or empty, and the data beside it is sealed with that key. "
            f"Restore it, or delete {path.parent} to start again without the project's runs."
        )
    key = secrets.token_urlsafe(32)
    _write_durably(path, key + "\n")
    return key


def _write_durably(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _new_address() -> Path:
    """A socket's path may have about 100 bytes, and this one also goes into URLs unquoted."""
    preferred = tempfile.gettempdir()
    parent = preferred if re.fullmatch(r"[\w/.-]{1,64}", preferred, re.ASCII) else "/tmp"
    return Path(tempfile.mkdtemp(prefix="fleet-", dir=parent)) / "redis.sock"


def _is_private(folder: Path) -> bool:
    try:
        found = folder.lstat()
    except OSError:
        return False
    ours = folder.name.startswith("fleet-") and found.st_uid == os.getuid()
    return ours and found.st_mode == stat.S_IFDIR | 0o700


def _last_words(log: Path) -> str:
    """The end of a server's log, less the notices and the advice that every start prints."""
    lines = log.read_text(errors="replace").splitlines()
    unstamped = (re.sub(r"^\d+:\w \d+ \w+ \d+ [\d:.]+ ", "", line).strip() for line in lines)
    routine = re.compile(r"[*.-] |# (WARNING|Server initialized|Configuration loaded|oO0|\w+ version=)")
    causes = [line.removeprefix("# ") for line in unstamped if line and not routine.match(line)]
    return " ".join(causes[-4:]).rstrip(".") + "." if causes else "it ended without saying why."


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _passing(gate: IO[str], say: Callable[[str], None]) -> Iterator[None]:
    for _ in _polling(say, "Waiting for another command to start or stop the embedded server."):
        if _try_lock(gate, fcntl.LOCK_EX):
            break
    try:
        yield
    finally:
        fcntl.flock(gate, fcntl.LOCK_UN)


def _polling(say: Callable[[str], None], reason: str) -> Iterator[None]:
    """Ticks for ever: quickly at first, then slowly, having said what the wait is for."""
    patience_ends = time.monotonic() + 2
    while time.monotonic() < patience_ends:
        yield
        time.sleep(0.002)
    say(reason)
    while True:
        yield
        time.sleep(0.05)
