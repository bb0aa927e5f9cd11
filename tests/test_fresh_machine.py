"""`make test` is to work on a machine with only Python, make, git and the shell's own utilities."""

import re
import shutil
from pathlib import Path

EVERYWHERE = {"sh", "bash", "git", "tar"}


def test_any_other_program_that_a_test_runs_is_installed_for_it_or_looked_for():
    """A command line is a list that begins with a program of this machine's, and has an option."""
    assumed = set()
    for file in Path(__file__).parent.rglob("*.py"):
        source = file.read_text()
        for name in re.findall(r'(?<![\w\]])\[\s*"([a-z][\w-]*)",[^\]]*"-', source):
            if name not in EVERYWHERE and f'which("{name}")' not in source and shutil.which(name):
                assumed.add(f"{file.name}: {name}")
    assert not assumed, "Get each from tests.support.programs.program, or skip the test where it is missing."
