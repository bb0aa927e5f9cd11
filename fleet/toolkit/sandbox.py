"""Confining a command with bubblewrap: the workspace, the machine's programs, and nothing else.

The sandbox starts empty and is given folders by name. Whole trees such as /usr and /opt are not among
them, because projects, with their keys and other tenants' workspaces, are often deployed there.
"""

import logging
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fleet.toolkit.protocol import ToolError
from fleet.toolkit.remotes import DEFAULT_IDENTITY, transfer_environment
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
_GIT_CONFIG = "/etc/gitconfig"
_REFUSED_WRITE = re.compile(r"Read-only file system|EROFS|could not write config file")
_REFUSED_NETWORK = re.compile(
    r"(?i)Network is unreachable|name resolution|not resolve host|Connection refused|Failed to connect"
    r"|Name or service not known|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED"
)
_MISSING_FILE = re.compile(r"No such file|not found|ENOENT|can't cd|Directory nonexistent")
_ABSOLUTE_PATH = re.compile(r"""(?<![^\s'"‘])/[^\s'"’:]+""")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Confinement:
    workspace: Path
    network: bool = False
    sandbox: SandboxMode = "auto"
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()  # inside those that are readable
    skills: Path | None = None


@dataclass(frozen=True, slots=True)
class Sandbox:
    """What goes before a command, what is set in its environment, and the descriptors that it needs."""

    prefix: list[str]
    env: dict[str, str]
    descriptors: list[int]


def sandbox_problem() -> str | None:
    """Why commands cannot be confined on this machine, or None if they can. Blocks on first use."""
    program = shutil.which("bwrap")
    return _trial_problem(program) if program else "bubblewrap (bwrap) is not installed"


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
    prefix += _hiding_mounts(confinement.hidden)
    for path in (workspace, *confinement.writable):
        prefix += ["--bind", str(path), str(path)]
    prefix += _hiding_mounts((workspace / ".fleet",))
    if confinement.skills:  # last, since they may lie in a folder that is hidden or writable
        prefix += ["--ro-bind", str(confinement.skills), str(confinement.skills)]
    descriptors = []
    for option, descriptor, path in _git_mounts(workspace / ".git", cleanup):
        prefix += [option, str(descriptor), str(path)]
        descriptors.append(descriptor)
    descriptors.append(_memory_file(_git_identity(*transfer_environment().items()), cleanup))
    prefix += ["--ro-bind-data", str(descriptors[-1]), _GIT_CONFIG, "--chdir", str(cwd.resolve()), "--"]
    env = {"HOME": "/tmp", "TMPDIR": "/tmp", "PATH": search_path, "GIT_CONFIG_SYSTEM": _GIT_CONFIG}
    return Sandbox(prefix, env, descriptors)


def likely_cause(confinement: Confinement, output: str) -> str | None:
    """What a confined command's complaint may owe to the sandbox. Unless told, a model tries again and again."""
    if _REFUSED_WRITE.search(output):
        return (
            "It ran in a sandbox, where it can write only to /tmp and the workspace, less its git settings."
        )
    if not confinement.network and _REFUSED_NETWORK.search(output):
        return "It ran in a sandbox with no network."
    visible = (confinement.workspace.resolve(), *confinement.readable, confinement.skills, Path("/bin/sh"))
    complaints = filter(_MISSING_FILE.search, output.splitlines())
    for path in (Path(found) for line in complaints for found in _ABSOLUTE_PATH.findall(line)):
        if not any(map(path.is_relative_to, filter(None, visible))):
            return "It ran in a sandbox, which has only the workspace, the system's programs and a new, empty /tmp."
    return None


@cache
def _git_identity(*environment: tuple[str, str]) -> bytes:
    """The user's name and address as a git configuration. The rest of theirs may hold credentials."""
    identity, env = dict(DEFAULT_IDENTITY), {"HOME": str(Path.home()), **dict(environment)}
    with suppress(OSError):  # there is no git
        command = [shutil.which("git") or "git", "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
        found = subprocess.run(command, cwd="/", env=env, capture_output=True, check=False).stdout
        identity |= dict(entry.partition("\n")[::2] for entry in os.fsdecode(found).split("\0") if entry)
    quoted = {key: re.sub(r'["\\]', r"\\\g<0>", " ".join(text.split())) for key, text in identity.items()}
    return os.fsencode(f'[user]\nname = "{quoted["user.name"]}"\nemail = "{quoted["user.email"]}"\n')


def _memory_file(data: bytes, cleanup: ExitStack) -> int:
    """A descriptor from which these bytes can be read."""
    descriptor = os.memfd_create("fleet")
    cleanup.callback(os.close, descriptor)
    os.pwrite(descriptor, data, 0)
    return descriptor


def _hiding_mounts(paths: tuple[Path, ...]) -> Iterator[str]:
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
def _trial_problem(program: str) -> str | None:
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
