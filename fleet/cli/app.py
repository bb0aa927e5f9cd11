"""The table of commands. A command's module is imported only when it is run, so that each starts quickly."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

# By panel: each command's module in this package, and what it does. Its function has its name.
COMMANDS = {
    "Set up": {
        "init": ("projects", "Write a starter project: an agent, a tool, some jobs and a mock model."),
        "check": ("projects", "Report every problem in the project. Needs no Redis and no API key."),
        "doctor": (
            "doctor",
            "Check Redis's settings, the workers, keys, prices, the sandbox and integrations.",
        ),
        "mask": ("mask", "Print each row's input as a model would see it with --anonymize. Needs no Redis."),
    },
    "Run": {
        "run": ("jobs", "Submit a file of jobs, show their progress, and write their results."),
        "submit": ("jobs", "Submit a file of jobs, print the batch's name, and return."),
        "results": ("jobs", "Write a batch's results as they stand, or with --wait, all of them."),
        "ask": ("turns", "Run one turn, and stream its reply."),
        "rework": ("turns", "Make the next revision of a finished turn, and stream its reply."),
        "worker": (
            "worker",
            "Run one Celery worker. On SIGTERM it finishes its steps and hands its runs back.",
        ),
        "serve": (
            "serve",
            "Serve the HTTP API, the console, the project's triggers and the whole fleet's /metrics.",
        ),
    },
    "Watch": {
        "status": ("status", "Show counts, spend, workers and problems, for the fleet or one batch."),
        "console": ("serve", "Start the web console for this project, and print a link that signs you in."),
        "top": ("top", "Watch the fleet's counts, rates, spend and workers until q or Ctrl-C."),
        "runs": ("runs", "List runs, or search them by time, agent, job id, metadata and more."),
        "batches": ("runs", "List batches with their counts and spend, the latest first."),
        "show": ("runs", "Tell one run's story: its steps, transcript, usage, children and trace id."),
        "compare": ("comparing", "Set two batches or runs side by side: agreement, accuracy, cost and time."),
        "usage": ("tenants", "Show tokens and spend by day, tenant and model, or by agent and definition."),
        "definition": ("definitions", "List the versions of agents and pipelines, show one, or compare two."),
        "audit": (
            "runs",
            "Export events as JSON Lines, children's included: of a run, a selection or every run.",
        ),
        "artifacts": (
            "runs",
            "List the files that a run's contract expected, or copy them from its workspace.",
        ),
    },
    "Decide": {
        "waiting": ("decisions", "List the calls that wait for a person's decision."),
        "approve": ("decisions", "Let calls run. For an unknown outcome, that means run again."),
        "reject": ("decisions", "Refuse calls. The model is told; for an unknown outcome, the run fails."),
        "answer": ("decisions", "Answer the question of an agent or a pipeline."),
        "send": ("decisions", "Give a message to an agent's run that is under way."),
    },
    "Control": {
        "cancel": ("controls", "Stop runs, with all that they spawned, when their steps end."),
        "pause": ("controls", "Let runs begin no more steps, until they are resumed."),
        "resume": ("controls", "Let paused runs, or a paused provider, go on."),
        "retry": ("controls", "Go on with failed or cancelled runs, from their last good step."),
        "forget": (
            "controls",
            "Erase finished runs' inputs, transcripts, outputs, vaults and sessions' history.",
        ),
        "purge": ("controls", "Remove finished batches and runs now, without waiting for keep_runs."),
        "retire": ("controls", "Stop offering an agent, pipeline or sequence that no worker has any more."),
        "dismiss": ("status", "Stop reporting a lost worker, once its loss has been looked into."),
        "tenant": ("tenants", "Budgets, shares and API keys of the teams that share the fleet."),
        "key": ("keys", "Print a new key with a name and a role, or list or revoke keys."),
        "trail": ("keys", "List the audit trail: who decided or controlled what, the latest first."),
    },
    "Protect": {
        "backup": ("recovery", "Copy Redis and history to one file, as they are at one instant."),
        "restore": ("recovery", "Bring a backup back, paused, and list the writes that may have run since."),
        "rekey": ("recovery", "Seal everything under the newest secret key, so that the old one can go."),
    },
}

ProjectOption = Annotated[
    Path | None,
    typer.Option("--project", metavar="DIR", help="The project's folder (FLEET_PROJECT, else this one)."),
]


class _LazyGroup(TyperGroup):
    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self._is_listing = False
        for panel, commands in COMMANDS.items():
            for name, (_, summary) in commands.items():
                self.add_command(TyperCommand(name, help=summary, rich_help_panel=panel))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self._is_listing = True
        super().format_help(ctx, formatter)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        entry = next((commands[cmd_name] for commands in COMMANDS.values() if cmd_name in commands), None)
        if entry is None or self._is_listing:
            return super().get_command(ctx, cmd_name)
        if cmd_name == "status":
            # redis-py loads the OpenTelemetry SDK if it can, which would add a tenth to this command.
            sys.modules.setdefault("opentelemetry", None)  # type: ignore[arg-type]
        found = getattr(import_module(f"fleet.cli.{entry[0]}"), cmd_name)
        holder = typer.Typer(name=cmd_name, help=entry[1], no_args_is_help=True, add_completion=False)
        if isinstance(found, dict):  # a group
            for name, function in found.items():
                holder.command(name, help=function.__doc__)(_adapted(function))
        else:
            holder.command(cmd_name, help=entry[1])(_adapted(found))
        return typer.main.get_command(holder)


def _adapted(command: Callable[..., Any]) -> Callable[..., None]:
    """Give a command --project, and let it be async, return its exit status, and take a dataclass of options."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        each for name, p in parameters.items() for each in (members[name].values() if name in groups else [p])
    ]
    flat.append(
        inspect.Parameter("project", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=ProjectOption)
    )

    def adapted(project: Path | None, **given: Any) -> None:
        _use_project(project)
        built = {name: group(**{f: given.pop(f) for f in members[name]}) for name, group in groups.items()}
        status = command(**given, **built)
        if inspect.iscoroutine(status):
            import asyncio

            status = asyncio.run(status)
        sys.exit(status or 0)

    keyword_only = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in flat]
    adapted.__signature__ = inspect.Signature(keyword_only)  # type: ignore[attr-defined]
    adapted.__annotations__ = {p.name: p.annotation for p in flat}
    return adapted


def _use_project(folder: Path | None) -> None:
    if folder:
        os.environ["FLEET_PROJECT"] = str(folder)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fleet {version('turnfleet')}")
        raise typer.Exit


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def fleet(
    project: ProjectOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run LLM agent jobs at scale. Start with: fleet init && fleet run jobs.jsonl --agent support"""
    _use_project(project)
