"""Reading, writing, patching and listing the files of a workspace."""

import errno
import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fleet.core.values import Json, well_formed
from fleet.toolkit.function import FunctionTool, tool
from fleet.toolkit.protocol import Tool, ToolContext, ToolError
from fleet.toolkit.sources import SandboxMode
from fleet.toolkit.workspace import in_scope, open_file, open_folder, resolve, walk
from fleet_tools.patch import apply_hunks, parse_patch

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_LISTED = 10_000
GENERATED_FOLDERS = frozenset({"node_modules", ".venv", "__pycache__"})  # entered only when asked for by name


def repo_manager_tools(sandbox: SandboxMode) -> list[Tool]:
    return [read_file, write_file, list_files, apply_patch]


def patch_tools(sandbox: SandboxMode) -> list[Tool]:
    return [FunctionTool(apply_patch.function, name="patch-apply_patch", kind="write")]


@tool(name="repo_manager-read_file", kind="read")
def read_file(path: str, context: ToolContext) -> Json:
    """Read a text file in the workspace.

    Args:
        path: Relative to the top of the workspace.
    """
    with _located(context, path) as file:
        return {"path": file.name, "content": file.read().decode(errors="replace")}


@tool(name="repo_manager-write_file", kind="write", repeatable=True)
def write_file(path: str, content: str, context: ToolContext) -> Json:
    """Create or replace a file in the workspace, with any folders that it needs.

    Args:
        path: Relative to the top of the workspace.
        content: The file's whole text.
    """
    data = well_formed(content).encode()
    with _located(context, path) as file:
        file.write(data)
    return {
        "path": file.name,
        "written": True,
        "bytes": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
    }


@tool(name="repo_manager-apply_patch", kind="write")
def apply_patch(path: str, patch: str, context: ToolContext) -> Json:
    """Change one file with a unified diff. Either every hunk applies, or the file is left as it was.

    Args:
        path: Relative to the top of the workspace.
        patch: Hunks that each begin with "@@ -line,count +line,count @@", with some lines of context.
    """
    hunks = parse_patch(well_formed(patch))
    with _located(context, path) as file:
        creates = not file.path.exists() and not any(hunk.before for hunk in hunks)
        # Bytes that are not UTF-8 pass through unchanged.
        original = "" if creates else file.read().decode(errors="surrogateescape")
        file.write(apply_hunks(original, hunks).encode(errors="surrogateescape"))
    return {
        "success": True,
        "path": file.name,
        "hunks_applied": len(hunks),
        "hunks_total": len(hunks),
        "lines_added": sum(hunk.count("+") for hunk in hunks),
        "lines_removed": sum(hunk.count("-") for hunk in hunks),
    }


@tool(name="repo_manager-list_files", kind="read")
def list_files(context: ToolContext, path: str = ".", recursive: bool = False) -> Json:
    """List a folder of the workspace. Folders' names end in "/".

    Args:
        path: Relative to the top of the workspace.
        recursive: List the files at every depth instead.
    """
    with _located(context, path, listing=True) as folder:
        if recursive:
            names = ("/".join(parts) for parts in files_below(context, folder.parts))
        else:
            names = (
                "/".join(parts) + "/" * is_folder
                for parts, is_folder in walk(folder.root, folder.parts, lambda _: False)
                if in_scope(context.scopes, parts, listing=is_folder)
            )
        found = [well_formed(name) for name in islice(names, MAX_LISTED + 1)]
    listing = {"path": folder.name, "files": found[:MAX_LISTED], "count": min(len(found), MAX_LISTED)}
    return listing | {"truncated": True} if len(found) > MAX_LISTED else listing


def files_below(context: ToolContext, start: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    def enter(folder: tuple[str, ...]) -> bool:
        return folder[-1] not in GENERATED_FOLDERS and in_scope(context.scopes, folder, listing=True)

    for parts, is_folder in walk(context.workspace, start, enter):
        if not is_folder and in_scope(context.scopes, parts):
            yield parts


@dataclass(frozen=True, slots=True)
class _Entry:
    root: Path
    parts: tuple[str, ...]

    @property
    def name(self) -> str:
        return well_formed("/".join(self.parts)) or "."

    @property
    def path(self) -> Path:
        return self.root.joinpath(*self.parts)

    def read(self) -> bytes:
        with open_file(self.root, self.parts) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise ToolError(f"{self.name} is over {MAX_FILE_BYTES >> 20} MiB. Search it instead.")
            data = file.read()
        if b"\0" in data:
            raise ToolError(f"{self.name} is not a text file.")
        return data

    def write(self, data: bytes) -> None:
        """Replace the file in one step, so that a crash leaves the old text or the new."""
        if self.path.is_dir():
            raise OSError(errno.EISDIR, "Is a folder")
        draft = f".fleet-{uuid.uuid4().hex}"
        with open_folder(self.root, self.parts[:-1], create=True) as folder:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    with suppress(FileNotFoundError):
                        old = os.stat(self.parts[-1], dir_fd=folder, follow_symlinks=False)
                        os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & 0o777)
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)  # the journal is about to say that it was written
                os.replace(draft, self.parts[-1], src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise


@contextmanager
def _located(context: ToolContext, path: str, *, listing: bool = False) -> Iterator[_Entry]:
    """The place that a model's path names. The system's errors about it become ones for the model."""
    root = context.workspace.resolve()
    try:
        yield _Entry(root, resolve(context, path, listing=listing).relative_to(root).parts)
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error
