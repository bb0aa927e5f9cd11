"""A tree's folder, and the checks that keep file tools inside it.

A path is first resolved and judged, then opened one name at a time without following links. So a
symlink that a command swaps in between the two steps fails the call, and leads nowhere.
"""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from fleet.core.jobs import Artifact
from fleet.core.limits import Scope
from fleet.core.lineage import revision_id
from fleet.toolkit.globs import Glob
from fleet.toolkit.protocol import ToolContext, ToolError, WorkspaceMissing

# Git runs what .git/config and .git/hooks name, and .fleet holds a project's key and data.
_RESERVED = frozenset({".git", ".fleet"})


class Workspaces:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    def path(self, tenant: str, tree_id: str) -> Path:
        """Every revision of a turn works in the first one's folder."""
        return self.root / _folder_name(tenant) / _folder_name(revision_id(tree_id, 1))

    def open(self, tenant: str, tree_id: str, *, given: str | None, expected: bool) -> Path:
        """The tree's folder. `given` is a checkout to use in its place; `expected` says it was in use."""
        path = Path(given) if given else self.path(tenant, tree_id)
        if not path.is_dir():
            if given or expected:
                raise WorkspaceMissing(
                    f"The workspace {path} is not on this machine. "
                    "Put workspaces on a volume that every worker mounts at the same path."
                )
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(parents=True, exist_ok=True)
        return path.resolve()

    def why_unwritable(self) -> str | None:
        """The cause and the remedy, if the root exists and this process cannot make folders in it."""
        if not self.root.exists() or os.access(self.root, os.W_OK | os.X_OK):
            return None
        return (
            f"User {os.geteuid()} cannot write to {self.root}, so runs that use files will fail. "
            "Give that user the folder. Kubernetes does not apply fsGroup to most ReadWriteMany volumes."
        )

    def remove(self, tenant: str, tree_id: str) -> None:
        """Delete the folder that Fleet made, if it did. A given checkout is never touched."""
        path = self.path(tenant, tree_id)
        if path.is_dir():
            _remove_tree(path)


def resolve(context: ToolContext, path: str, *, listing: bool = False) -> Path:
    """Where a model's path leads, if the run may go there. `listing` admits folders above its scope."""
    root = context.workspace.resolve()
    try:
        target = Path(os.path.realpath(root / path))
    except ValueError:
        raise ToolError(f"{path!r} is not a valid path.") from None
    if not target.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace. Use a path inside it, relative to its top.")
    parts = target.relative_to(root).parts
    if any(map(_is_reserved, parts)):
        raise ToolError(f"{path} is closed to tools, like everything in {' and '.join(sorted(_RESERVED))}.")
    for scope in context.scopes:
        if not in_scope((scope,), parts, listing=listing):
            allowed = ", ".join(scope.paths or ()) or "no paths"
            raise ToolError(f"{path} is outside this run's scope, which allows {allowed}.")
    return target


def in_scope(scopes: Sequence[Scope], parts: Sequence[str], *, listing: bool = False) -> bool:
    return all(
        any(glob.covers(parts) or (listing and glob.leads_into(parts)) for glob in map(Glob, scope.paths))
        for scope in scopes
        if scope.paths is not None
    )


@contextmanager
def open_folder(root: Path, parts: Sequence[str], *, create: bool = False) -> Iterator[int]:
    """The descriptor of a folder below `root`, reached through no symlink."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(root: Path, parts: Sequence[str]) -> BufferedReader:
    """Open a regular file below `root` for reading, through no symlink. A pipe does not block it."""
    with open_folder(root, parts[:-1]) as folder:
        name = parts[-1] if parts else "."
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "Not a regular file")
    return os.fdopen(descriptor, "rb")


def walk(
    root: Path, start: tuple[str, ...], enter: Callable[[tuple[str, ...]], bool]
) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each entry below `start` in name order, and whether it is a folder. Symlinks are not followed."""
    pending = _entries(root, start)
    while pending:
        parts, is_folder = pending.pop()
        yield parts, is_folder
        if is_folder and enter(parts):
            try:
                pending += _entries(root, parts)
            except OSError:  # unreadable, or gone since it was listed
                continue


def find_files(workspace: Path, pattern: str) -> list[Artifact]:
    """The files that a path or a glob names, of those that really are inside the workspace."""
    root = workspace.resolve()
    glob = Glob(pattern.removeprefix(f"{root}/"))
    found = []
    for parts, is_folder in walk(root, (), glob.leads_into):
        if is_folder or not glob.matches(parts):
            continue
        try:
            real = Path(os.path.realpath(root.joinpath(*parts))).relative_to(root).parts
            if any(map(_is_reserved, real)):
                continue
            with open_file(root, real) as file:
                digest = hashlib.file_digest(file, "sha256")
                found.append(Artifact("/".join(parts), file.tell(), digest.hexdigest()))
        except (OSError, ValueError):  # a link that leads out or nowhere, or not a regular file
            continue
    return found


def _folder_name(name: str) -> str:
    """Readable, and distinct for distinct names even on a file system that ignores case."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name[:40])}.{digest}"


def _is_reserved(name: str) -> bool:
    # Some file systems ignore case, and characters that have no width.
    return name.encode("ascii", "ignore").decode().lower() in _RESERVED


def _entries(root: Path, folder: tuple[str, ...]) -> list[tuple[tuple[str, ...], bool]]:
    with open_folder(root, folder) as descriptor, os.scandir(descriptor) as entries:
        listed = (e for e in entries if not _is_reserved(e.name))
        return sorted((((*folder, e.name), e.is_dir(follow_symlinks=False)) for e in listed), reverse=True)


def _remove_tree(path: Path) -> None:
    # Commands leave read-only folders behind (Go's module cache does), which cannot be emptied as they are.
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
