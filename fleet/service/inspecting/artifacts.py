"""The files that a run's contract recorded, given out only as they were recorded."""

import asyncio
import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, BinaryIO

from fleet.core.jobs import Artifact
from fleet.core.lineage import root_id
from fleet.core.suggestions import no_such
from fleet.errors import Conflict, NotFound, Refused
from fleet.service.caller import Caller
from fleet.service.results import run_snapshot
from fleet.toolkit.workspace import open_file, open_folder

_BLOCK_BYTES = 1 << 20


class NoArtifacts(NotFound):
    """The run exists, and has recorded no file."""


async def list_artifacts(caller: Caller, run_id: str) -> tuple[Artifact, ...]:
    """Raises NoArtifacts, with the reason, in place of returning none."""
    snapshot = await run_snapshot(caller, run_id)
    if snapshot.result.artifacts:
        return snapshot.result.artifacts
    why = "They are the files that a contract lists under expected_outputs."
    if snapshot.record.forgotten:
        why = "It was forgotten."
    elif not snapshot.record.finished:
        why = "It has not finished."
    raise NoArtifacts(f"Run {run_id} has no artifacts. {why}")


async def open_artifact(caller: Caller, run_id: str, path: str) -> IO[bytes]:
    """A private copy, so that what is read is what was checked. The caller closes it."""
    artifacts = {artifact.path: artifact for artifact in await list_artifacts(caller, run_id)}
    if path not in artifacts:
        raise NotFound(no_such("artifact", path[:200], artifacts))
    workspace = await workspace_of(caller, run_id)

    def copied() -> IO[bytes]:
        with TemporaryDirectory() as folder:
            if fault := copy_artifact(artifacts[path], workspace, Path(folder)):
                raise Conflict(f"{path} cannot be given out: {fault}.")
            return Path(folder, path).open("rb")

    return await asyncio.to_thread(copied)


async def workspace_of(caller: Caller, run_id: str) -> Path:
    snapshot = await run_snapshot(caller, run_id, with_job=True)
    if snapshot.job and snapshot.job.workspace:
        folder = Path(snapshot.job.workspace)
    else:
        folder = (await caller.project()).workspaces.path(snapshot.record.tenant, root_id(run_id))
    if not folder.is_dir():
        raise Refused(
            f"The workspace {folder} is not on this machine. Run this where the workers' volume is mounted.",
            for_tenants="This server cannot reach the run's workspace. Tell the fleet's operator.",
        )
    return folder.resolve()


def copy_artifact(artifact: Artifact, workspace: Path, into: Path) -> str | None:
    """Returns why it was not copied. No link is followed out of either folder, and no partial file is left."""
    parts = artifact.path.split("/")
    source = Path(os.path.realpath(workspace.joinpath(*parts)))
    if {"", ".", ".."} & set(parts) or not source.is_relative_to(workspace):
        return "it leads out of the workspace"
    try:
        file = open_file(workspace, source.relative_to(workspace).parts)
    except OSError as error:
        return f"it cannot be read in the workspace ({error.strerror})"
    try:
        with file, open_folder(into, parts[:-1], create=True) as folder:
            matches = _write_if_matching(file, artifact.sha256, folder, parts[-1])
    except OSError as error:
        return f"it cannot be written under {into}, where links are not followed ({error.strerror})"
    return None if matches else "it has changed since the run recorded its SHA-256"


def _write_if_matching(source: BinaryIO, sha256: str, folder: int, name: str) -> bool:
    draft, digest = f".fleet-{secrets.token_hex(8)}", hashlib.sha256()
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with os.fdopen(descriptor, "wb") as copy:
            while block := source.read(_BLOCK_BYTES):
                digest.update(block)
                copy.write(block)
        if matches := digest.hexdigest() == sha256:
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        return matches
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
