"""The table of commands."""

import os
from collections.abc import Callable
from typing import Annotated

import typer

from fleet.cli import (
    ask,
    controls,
    decisions,
    doctor,
    jobs,
    mask,
    projects,
    rework,
    runs,
    serve,
    status,
    tenants,
    top,
    worker,
)
from fleet.cli.options import ProjectOption, spread

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

PANELS: dict[str, list[Callable[..., None]]] = {
    "Set up": [projects.init, projects.check, doctor.doctor, mask.mask],
    "Run": [jobs.run, jobs.submit, jobs.results, ask.ask, rework.rework, worker.worker, serve.serve],
    "Watch": [status.status, top.top, runs.runs, runs.show, tenants.usage, runs.audit, runs.artifacts],
    "Decide": [decisions.waiting, decisions.approve, decisions.reject],
    "Control": [controls.cancel, controls.pause, controls.resume, controls.retry, controls.forget],
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(spread(command))
app.add_typer(tenants.app, name="tenant", rich_help_panel="Control")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fleet {version('turnfleet')}")
        raise typer.Exit


@app.callback()
def fleet(
    project: ProjectOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run LLM agent jobs at scale. Start with: fleet init && fleet run jobs.jsonl --agent support"""
    if project:
        os.environ["FLEET_PROJECT"] = str(project)
