"""`fleet init`: a small project that runs as it is, on the mock model."""

import os
from pathlib import Path

from fleet.errors import Refused
from fleet.project.folder import Folder

_SOURCE = Path(__file__).with_name("starter_files")
_FILES = ("config.yaml", "mock.yaml", "agents/support.agent.yaml", "tools/orders.py", "jobs.jsonl")


def write_starter(folder: Path) -> list[Path]:
    """Write all of the starter's files or none, and never over one of the user's."""
    project = Folder.at(folder)
    places = {name: (project.root if name == "jobs.jsonl" else project.config_dir) / name for name in _FILES}
    # config.yml beside config.yaml would leave the project unable to load.
    rivals = [
        *places.values(),
        *(path.with_suffix(".yml") for path in places.values() if path.suffix == ".yaml"),
    ]
    if taken := [project.report.name_of(path) for path in rivals if os.path.lexists(path)]:
        raise Refused(
            f"{project.root} already has {', '.join(taken)}. Nothing was written. "
            "Give fleet init a new folder, such as: fleet init my-project"
        )
    made: list[Path] = []
    try:
        for name, path in places.items():
            _create(path, _content(name), made)
    except OSError as error:
        for path in reversed(made):
            path.rmdir() if path.is_dir() else path.unlink()
        raise Refused(
            f"{error.filename or project.root} cannot be written: {error.strerror}. Nothing was written. "
            "Give fleet init another folder."
        ) from error
    return list(places.values())


def _content(name: str) -> bytes:
    """Python is kept as .py.in, since it is the user's module and not one of Fleet's."""
    return (_SOURCE / (f"{name}.in" if name.endswith(".py") else name)).read_bytes()


def _create(path: Path, content: bytes, made: list[Path]) -> None:
    for parent in reversed(path.parents):
        if not parent.is_dir():
            parent.mkdir()
            made.append(parent)
    with path.open("xb") as file:
        made.append(path)
        file.write(content)
