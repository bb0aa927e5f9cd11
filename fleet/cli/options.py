"""Options that several commands share. A command can take a dataclass of them as one parameter."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fleet.core.status import Status

DEFAULT_SLOTS = 100

JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
SlotsOption = Annotated[
    int, Option("--concurrency", "-c", min=1, help="Runs that the worker has in flight at most.")
]
DetectorsOption = Annotated[
    str | None,
    Option(metavar="NAMES", help="Mask with these, such as patterns,ner, and with the project's own."),
]
RunArgument = Annotated[str, Argument(metavar="RUN", help="A run's id.")]
RunOrBatch = Annotated[str | None, Argument(metavar="[RUN_OR_BATCH]", help="A run's id or a batch's name.")]


def given(*groups: Any, **more: object) -> Any:
    """The options that were given, by name, as the service takes them."""
    options = {name: value for group in groups for name, value in asdict(group).items()} | more
    return {name: value for name, value in options.items() if value is not None}


def listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",")]


@dataclass(frozen=True)
class FilterOptions:
    batch: Annotated[str | None, Option(help="Only this batch's.")] = None
    tenant: Annotated[str | None, Option(help="Only this tenant's.")] = None
    tool: Annotated[
        str | None, Option(help="Only those that wait for a decision about this tool (a glob).")
    ] = None
    reason: Annotated[str | None, Option(help="Only those with this stop reason, such as max_steps.")] = None
    status: Annotated[Status | None, Option(help="Only those with this status.")] = None
    agent: Annotated[str | None, Option(help="Only those of this agent, pipeline or sequence.")] = None
    definition: Annotated[str | None, Option(metavar="HASH", help="Only those of this version of it.")] = None
    id: Annotated[str | None, Option("--id", metavar="JOB_ID", help="Only those whose job has this id.")] = (
        None
    )
    meta: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Only those with this metadata. It can be repeated."),
    ] = None
    since: Annotated[
        str | None,
        Option(metavar="WHEN", help="Only those that ended since then: 2h, or 2026-03-01T09:30 in UTC."),
    ] = None
    until: Annotated[str | None, Option(metavar="WHEN", help="Only those that ended before then.")] = None
    tool_errors: Annotated[
        bool | None, Option("--tool-errors", help="Only those in which a tool failed.")
    ] = None


@dataclass(frozen=True)
class TargetOptions:
    """What runs the jobs, and for whom."""

    agent: Annotated[str | None, Option(help="The agent for rows that name none.")] = None
    pipeline: Annotated[str | None, Option(help="Or a pipeline.")] = None
    sequence: Annotated[str | None, Option(help="Or a sequence.")] = None
    provider: Annotated[str | None, Option(help="In place of the agents' own.")] = None
    model: Annotated[str | None, Option(help="In place of the agents' own. Alone, it needs no agent.")] = None
    tenant: Annotated[str | None, Option(help="Whose jobs these are.")] = None
    anonymize: Annotated[bool, Option("--anonymize", help="Hide personal data from the model.")] = False
    workspace: Annotated[Path | None, Option(metavar="DIR", help="Work in this existing folder.")] = None
