"""`fleet init` and `fleet check`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Argument

from fleet.cli.options import JsonOption
from fleet.cli.output import REFUSED, SUCCEEDED, harmless, print_json, say
from fleet.project.loading import check_project
from fleet.project.starter import write_starter
from fleet.settings import Settings
from fleet.views.wording import counted


def init(folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Where to write it.")] = None) -> None:
    root = Settings.from_environment(folder).project
    for path in write_starter(root):
        say(f"Wrote {path.relative_to(root)}")
    move = "" if root == Path.cwd() else f"cd {quote(str(folder or root))} && "
    say(f"Try it, with no API key: {move}fleet run jobs.jsonl --agent support")


def check(as_json: JsonOption = False) -> int:
    with redirect_stdout(sys.stderr):
        loaded, problems = check_project(Settings.from_environment().project)
    errors = sum(problem.severity == "error" for problem in problems)
    targets = [str(target) for target in loaded.targets()]
    if as_json:
        print_json(
            {"ok": not errors, "targets": targets, "problems": [asdict(problem) for problem in problems]}
        )
    else:
        for problem in problems:
            print(harmless(str(problem)))
        found = ", ".join(targets) or "no agent, pipeline or sequence; fleet init writes a starter"
        say(f"{counted(errors, 'error')}." if errors else f"No errors. The project has {found}.")
    return REFUSED if errors else SUCCEEDED
