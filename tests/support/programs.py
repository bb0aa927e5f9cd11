"""Finds a program that tests need: on PATH, or else installed once into the user's cache, without root.

Programs come from conda-forge. Its Prometheus lacks promtool, which is unpacked from the system's apt sources.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

FROM_APT = {"promtool": ("promtool", "prometheus")}  # the package that has it, by release


def program(name, package=None):
    """Its path. `package` is a conda specification, where that is not just the name."""
    if found := shutil.which(name):
        return found
    package = package or name
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fleet" / "tests"
    prefix = cache / package.split()[0]
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{prefix.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            if name in FROM_APT:
                _unpack_from_apt(name, prefix)
            else:
                _run(name, sys.executable, "-P", __file__, package, prefix)
            (prefix / "complete").touch()
    found = shutil.which(name, path=prefix / "bin")
    assert found, f"The package {package} has no program {name}."
    return found


def _run(name, *command, cwd=None):
    done = subprocess.run(command, capture_output=True, text=True, timeout=170, cwd=cwd)
    assert done.returncode == 0, f"{name} is not on PATH, and installing it failed: {done.stderr}"
    return done.stdout


def _unpack_from_apt(name, prefix):
    """With package lists of its own, so that the system's are neither needed nor changed."""
    if not shutil.which("apt-get"):
        import pytest

        pytest.skip(f"Put {name} on PATH. Without apt it cannot be installed for you.")
    work = prefix / "apt"
    (work / "partial").mkdir(parents=True)
    own = ("-o", f"Dir::State::Lists={work}", "-o", f"Dir::Cache={work}")
    _run(name, "apt-get", *own, "update")
    offered = _run(name, "apt-cache", *own, "pkgnames", name).split()
    package = next((p for p in FROM_APT[name] if p in offered), FROM_APT[name][-1])
    _run(name, "apt-get", *own, "download", package, cwd=work)
    _run(name, "dpkg-deb", "--extract", next(work.glob("*.deb")), work / "files")
    (prefix / "bin").mkdir()
    (work / "files/usr/bin" / name).rename(prefix / "bin" / name)
    shutil.rmtree(work)


async def _install(package, prefix):
    import rattler

    downloads = prefix.with_name(f"{prefix.name}-downloads")
    records = await rattler.solve(
        [os.environ.get("FLEET_CONDA_CHANNEL") or "conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads, ignore_errors=True)


if __name__ == "__main__":
    import asyncio

    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
    os._exit(0)  # rattler's threads may still call into an interpreter that is shutting down
