"""Confining a command with bubblewrap: the workspace, the machine's programs, and nothing else.

The sandbox starts empty and is given folders by name. Whole trees such as /usr and /opt are not among
them, because projects, with their keys and other tenants' workspaces, are often deployed there.
"""

import logging
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fleet.toolkit.protocol import ToolError
from fleet.toolkit.sources import SandboxMode

_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_SCRATCH = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")
_PROGRAM_FOLDERS = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_SYSTEM_FOLDERS = (*_PROGRAM_FOLDERS, "sbin", "lib32", "include", "share")
_SETTINGS = (
    *("alternatives", "ld.so.cache", "localtime", "os-release", "passwd", "group", "mime.types", "java*"),
    *("hosts", "resolv.conf", "nsswitch.conf", "services", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs"),
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Confinement:
    workspace: Path
    network: bool = False
    sandbox: SandboxMode = "auto"
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()  # inside those that are readable


@dataclass(frozen=True, slots=True)
class Sandbox:
    """What goes before a command, what is set in its environment, and the descriptors that it needs."""

    prefix: list[str]
    env: dict[str, str]
    descriptors: list[int]


def sandbox_problem() -> str | None:
    """Why commands cannot be confined on this machine, or None if they can. Blocks on first use."""
    program = shutil.which("bwrap")
    return _try_out(program) if program else "bubblewrap (bwrap) is not installed"


def is_confined(mode: SandboxMode) -> bool:
    if mode == "off":
        return False
    if (problem := sandbox_problem()) is None:
        return True
    if mode == "required":
        raise ToolError(f"The command was not run: a sandbox is required, and {problem}.")
    _warn_once(problem)
    return False


def prepare(confinement: Confinement, cwd: Path, cleanup: ExitStack) -> Sandbox | None:
    """The sandbox for one command, or None if the command is to run without."""
    if not is_confined(confinement.sandbox):
        return None
    workspace = confinement.workspace.resolve()
    mounts, search_path = _programs(os.environ.get("PATH", ""), os.environ.get("FLEET_SANDBOX_PATHS", ""))
    prefix = [shutil.which("bwrap") or "bwrap", *_ISOLATION, *_SCRATCH, *mounts]
    if confinement.network:
        prefix.append("--share-net")
    for path in confinement.readable:
        prefix += ["--ro-bind", str(path), str(path)]
    prefix += _covers(confinement.hidden)
    for path in (workspace, *confinement.writable):
        prefix += ["--bind", str(path), str(path)]
    prefix += _covers((workspace / ".fleet",))
    descriptors = []
    for option, descriptor, path in _git_mounts(workspace / ".git", cleanup):
        prefix += [option, str(descriptor), str(path)]
        descriptors.append(descriptor)
    prefix += ["--chdir", str(cwd.resolve()), "--"]
    return Sandbox(prefix, {"HOME": "/tmp", "TMPDIR": "/tmp", "PATH": search_path}, descriptors)


def _covers(paths: tuple[Path, ...]) -> Iterator[str]:
    for path in paths:
        if path.exists() and not path.is_symlink():
            yield from ("--tmpfs", str(path)) if path.is_dir() else ("--ro-bind", os.devnull, str(path))


def _git_mounts(git: Path, cleanup: ExitStack) -> Iterator[tuple[str, int, Path]]:
    """Pin .git in place, with its configuration and hooks read-only.

    These are mounted by descriptor: by name, a symlink swapped in would mount whatever it points to.
    """
    folder = None
    for path in (git, git / "config", git / "hooks"):
        try:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(path if folder is None else path.name, flags, dir_fd=folder)
        except OSError:
            if folder is None:
                return
            continue
        cleanup.callback(os.close, descriptor)
        if folder is None:
            folder = descriptor
        stays_writable = path == git and stat.S_ISDIR(os.fstat(descriptor).st_mode)
        yield "--bind-fd" if stays_writable else "--ro-bind-fd", descriptor, path


@cache
def _programs(search_path: str, extra: str) -> tuple[tuple[str, ...], str]:
    """Read-only mounts of the system's programs, Python's and those on PATH, and a PATH among them."""
    entries = [Path(entry) for entry in search_path.split(os.pathsep) if entry.startswith("/")]
    pythons = [Path(sys.prefix), Path(sys.base_prefix)]
    prefixes = [*pythons, *(entry.parent for entry in entries if entry.name == "bin")]
    wanted = {
        *(Path(prefix, folder) for prefix in _SYSTEM_PREFIXES for folder in _SYSTEM_FOLDERS),
        *(prefix / folder for prefix in prefixes for folder in _PROGRAM_FOLDERS),
        *(path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)),
        *(Path(path) for path in ("/nix/store", *extra.split(os.pathsep)) if path.startswith("/")),
    }
    visible = sorted(p for p in wanted if os.access(p, os.R_OK) and wanted.isdisjoint(p.parents))
    entries += [*(python / "bin" for python in pythons), Path("/usr/bin"), Path("/bin")]
    reachable = (str(entry) for entry in entries if any(map(entry.is_relative_to, visible)))
    mounts = (word for path in visible for word in ("--ro-bind-try", str(path), str(path)))
    return tuple(mounts), os.pathsep.join(dict.fromkeys(reachable))


@cache
def _try_out(program: str) -> str | None:
    """Containers and hardened kernels often forbid the namespaces that an installed bubblewrap needs."""
    with tempfile.NamedTemporaryFile() as file:
        mounts = ("--ro-bind", "/", "/", *_SCRATCH, "--ro-bind-fd", str(file.fileno()), "/tmp/file")
        command = [program, *_ISOLATION, *mounts, "/bin/sh", "-c", ":"]
        try:
            trial = subprocess.run(
                command, env={}, pass_fds=[file.fileno()], capture_output=True, check=False
            )
        except OSError as error:
            return f"{program} does not start ({error.strerror})"
    if trial.returncode == 0:
        return None
    return f"{program} does not work here ({trial.stderr.decode(errors='replace').strip()})"


@cache
def _warn_once(problem: str) -> None:
    log.warning("Tools' commands run without a sandbox, because %s.", problem)
