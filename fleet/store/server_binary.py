"""Finds a program to be the embedded server, so that Fleet runs on a machine with only Python.

One on PATH is preferred. Failing that, a pinned Valkey is installed once into the user's cache, which
needs no root. The installer is this module run as a process of its own: its threads and memory stay
out of the command, and it works whether or not the caller is inside an event loop.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from fleet.errors import Unavailable

VALKEY_VERSION = "9.1.0"
_OLDEST_MAJOR_VERSION = 7
_INSTALL_SECONDS = 600
_REMEDY = "Install Redis 7 or later, or Valkey, on PATH, or set FLEET_REDIS_URL to a server that you run."


def find_server(say: Callable[[str], None]) -> Path:
    """The path of a Redis or Valkey server that is recent enough, installed now if there is none."""
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and _is_usable(Path(found)):
            return Path(found).absolute()

    prefix = _cache_folder() / f"valkey-{VALKEY_VERSION}"
    if not _is_installed(prefix):
        say(
            f"No redis-server or valkey-server {_OLDEST_MAJOR_VERSION}+ is on PATH. "
            f"Installing Valkey {VALKEY_VERSION} from conda-forge into {prefix}, once."
        )
        try:
            _install_under_lock(prefix)
        except OSError as error:
            raise Unavailable(
                f"Cannot install Valkey into {prefix}: {error.strerror}. "
                f"XDG_CACHE_HOME chooses another folder. {_REMEDY}"
            ) from None
    return _program(prefix)


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fleet"


def _program(prefix: Path) -> Path:
    return prefix / "bin" / "valkey-server"


def _is_usable(program: Path) -> bool:
    try:
        banner = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    version = re.search(rb"\bv=(\d+)\.", banner)
    return version is not None and int(version[1]) >= _OLDEST_MAJOR_VERSION


def _is_installed(prefix: Path) -> bool:
    """The marker is written last, so an installation that was cut short does not count."""
    return os.access(prefix / "complete", os.F_OK) and os.access(_program(prefix), os.X_OK)


def _install_under_lock(prefix: Path) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_installed(prefix):
            return
        shutil.rmtree(prefix, ignore_errors=True)
        if cause := _run_installer(prefix, lock.fileno()):
            raise Unavailable(
                f"Could not install Valkey {VALKEY_VERSION} from conda-forge: {cause}. If this machine "
                f"is offline, connect it or set FLEET_CONDA_CHANNEL to a mirror. Otherwise: {_REMEDY}"
            )
        if not _is_usable(_program(prefix)):
            raise Unavailable(f"{_program(prefix)} was installed but does not run here. {_REMEDY}")
        (prefix / "complete").touch()


def _run_installer(prefix: Path, lock: int) -> str | None:
    """Returns why it failed, if it did. The installer shares the lock, in case it outlives us."""
    try:
        installer = subprocess.run(
            [sys.executable, "-P", "-m", __name__, prefix],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            pass_fds=[lock],
            timeout=_INSTALL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"the download took more than {_INSTALL_SECONDS} seconds"
    if installer.returncode == 0:
        return None
    last_lines = installer.stderr.strip().splitlines() or [f"exit status {installer.returncode}"]
    return last_lines[-1].rstrip(".")


async def _install(prefix: Path) -> None:
    import rattler

    downloads = prefix.parent / "downloads"
    client = rattler.Client.default_client(max_retries=1)
    records = await rattler.solve(
        [os.environ.get("FLEET_CONDA_CHANNEL") or "conda-forge"],
        [f"valkey-server =={VALKEY_VERSION}"],
        gateway=rattler.Gateway(cache_dir=downloads / "index", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", client=client, show_progress=False
    )
    shutil.rmtree(downloads, ignore_errors=True)


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_install(Path(sys.argv[1])))
    except Exception as failure:
        print(*str(failure).split(), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads may still call into an interpreter that is shutting down
