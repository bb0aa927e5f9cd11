"""Installs a copy of Fleet's source as a user would get it, from a wheel."""

import re
import subprocess
import sys
import zipfile
from importlib import metadata

from packaging.requirements import Requirement


def install_wheel(source, folder):
    """Returns the new environment's site-packages, and the command that runs its `fleet`."""
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=source, check=True
    )
    [wheel] = folder.glob("turnfleet-*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    [site] = (folder / "env").glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    [installed] = metadata.distributions(path=[str(site)])
    _link_requirements(installed, folder / "libraries")
    (site / "libraries.pth").write_text(str(folder / "libraries"))
    return site, [folder / "env/bin/python", "-P", "-m", "fleet"]


def _link_requirements(distribution, libraries):
    """They come from this environment, but only those that an install with no extras would bring."""
    libraries.mkdir()
    wanted, seen = [(distribution, "")], set()
    while wanted:
        distribution, extra = wanted.pop()
        for required in map(Requirement, distribution.requires or ()):
            if required.marker and not required.marker.evaluate({"extra": extra}):
                continue
            for its_extra in {"", *required.extras}:
                if (required.name, its_extra) not in seen:
                    seen.add((required.name, its_extra))
                    wanted.append((metadata.distribution(required.name), its_extra))
    for library in map(metadata.distribution, {name for name, _ in seen}):
        tops = {re.split("[/,]", line)[0] for line in library.read_text("RECORD").splitlines()}
        for top in tops - {"..", "__pycache__"}:
            if not (libraries / top).is_symlink():  # several share a namespace package
                (libraries / top).symlink_to(library.locate_file(top))
