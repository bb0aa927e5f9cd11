"""The files that a stage asks to be shown: its context packs', and its workspace's."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fleet.core.decoding import decode
from fleet.core.lineage import Briefing
from fleet.core.plans import Pack
from fleet.perform.context import Context
from fleet.toolkit.threads import in_thread
from fleet.toolkit.workspace import find_files, walk

_MOST_FILES_LISTED = 500
_MOST_FILE_BYTES = 200_000  # of all the files that are quoted


async def read_files(context: Context) -> dict[str, str]:
    """Their texts, by heading."""
    briefing = context.run.lineage.briefing
    wants_workspace = briefing.repo_files or briefing.repo_structure
    if not (wants_workspace or any(pack.files for pack in briefing.packs)):
        return {}
    folder = context.workspace() if wants_workspace else context.operators_folder()
    files = await in_thread(_read_files, folder, context.operators_folder(), briefing)
    return {path: context.project.secrets.text(text) for path, text in files.items()}


def _read_files(workspace: Path, packs_folder: Path, briefing: Briefing) -> dict[str, str]:
    files = {name: text for pack in briefing.packs for name, text in _pack_files(packs_folder, pack)}
    if not (briefing.repo_files or briefing.repo_structure):
        return files
    entries = walk(workspace, (), lambda parts: not parts[-1].startswith(".") and parts[-1] != "node_modules")
    visible = (parts for parts, is_folder in entries if not is_folder and not parts[-1].startswith("."))
    paths = ["/".join(parts) for parts in islice(visible, _MOST_FILES_LISTED)]
    if briefing.repo_structure:
        files["Its files:"] = "\n".join(paths)
    room = _MOST_FILE_BYTES
    for path in paths if briefing.repo_files else ():
        file = workspace / path
        if file.is_file() and not file.is_symlink() and file.stat().st_size <= room:
            data = file.read_bytes()
            if b"\0" not in data:
                files[path], room = _text(data), room - len(data)
    return files


def _pack_files(folder: Path, pack: Pack) -> Iterator[tuple[str, str]]:
    for pattern in pack.files:
        found = find_files(folder, pattern)
        if not found:
            raise FileNotFoundError(f"Context pack {pack.name} lists {pattern}, which is not in {folder}.")
        yield from ((file.path, _text((folder / file.path).read_bytes())) for file in found)


def _text(data: bytes) -> str:
    """A damaged byte costs one character, and not the stage."""
    try:
        text, _ = decode(data)
    except UnicodeDecodeError:
        text = data.decode(errors="replace")
    return text.replace("\r\n", "\n")
