"""`fleet runs`, `batches`, `show`, `audit` and `artifacts`."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fleet.cli.connection import connected
from fleet.cli.options import FilterOptions, JsonOption, RunArgument, RunOrBatch, given
from fleet.cli.output import SOME_FAILED, print_json, print_rows, say
from fleet.cli.status import print_batches
from fleet.cli.story import print_story
from fleet.errors import Refused
from fleet.service.finding.listing import list_batches, list_runs, runs_of_job
from fleet.service.inspecting import audit as auditing
from fleet.service.inspecting.artifacts import NoArtifacts, copy_artifact, list_artifacts, workspace_of
from fleet.service.inspecting.story import read_story
from fleet.views.pages import items_of
from fleet.views.runs import ListedRun
from fleet.views.wording import counted

_TABLE_ROWS = 50
_ERROR_WIDTH = 60

Limit = Annotated[
    int | None, Option(min=1, help=f"List this many at most; by default {_TABLE_ROWS}, or all with --json.")
]


async def runs(filters: FilterOptions, limit: Limit = None, as_json: JsonOption = False) -> None:
    picks, most = given(filters), limit or _TABLE_ROWS
    async with connected() as caller:
        if as_json:  # a row at a time, since there may be millions
            opening = "["
            async for run in items_of(partial(list_runs, caller, picks), limit):
                print(opening, json.dumps(run.to_row()), sep="\n  ", end="")
                opening = ","
            print("[]" if opening == "[" else "\n]")
            return
        page = await list_runs(caller, picks, limit=most, cursor=None)
    if not page["items"]:
        say("No run matches." if picks else "There are no runs.")
        if "meta" in picks:
            say("--meta searches metadata, and a table's columns are input. Find a table's row with --id.")
        return
    _print_runs(page["items"])
    if page["next"]:
        say("There are more. Raise --limit, or narrow with a filter such as --batch, --status or --since.")


def _print_runs(found: Iterable[ListedRun]) -> None:
    rows = (
        {
            **run.to_row(),
            "cost": run.usage.cost,
            "submitted": run.submitted_at and f"{run.submitted_at:%Y-%m-%dT%H:%M:%SZ}",
            "ended": run.ended_at and f"{run.ended_at:%Y-%m-%dT%H:%M:%SZ}",
            "error": run.error and run.error[:_ERROR_WIDTH] + "…" * (len(run.error) > _ERROR_WIDTH),
        }
        for run in found
    )
    known = ("run_id", "id", "tenant", "batch", "status", "stop_reason", "cost")
    print_rows([*known, "submitted", "ended", "target", "error"], rows)


async def batches(limit: Limit = None, as_json: JsonOption = False) -> None:
    async with connected() as caller:
        if as_json:
            print_json([batch async for batch in items_of(partial(list_batches, caller), limit)])
            return
        page = await list_batches(caller, limit=limit or _TABLE_ROWS, cursor=None)
    if page["items"]:
        print_batches(page["items"])
    if page["next"] or not page["items"]:
        say("There are more. Raise --limit." if page["next"] else "There are no batches.")


async def show(
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, or its job's own.")],
    full: Annotated[bool, Option("--full", help="Cut no text short, and leave out no step.")] = False,
    as_json: JsonOption = False,
) -> None:
    async with connected() as caller:
        jobs = await runs_of_job(caller, run, _TABLE_ROWS)
        if len(jobs) > 1:
            say(f"Several jobs have the id {run}. Show one by its run_id.")
            if as_json:
                print_json([job.to_row() for job in jobs])
            else:
                _print_runs(jobs)
            return
        story = await read_story(caller, (jobs and jobs[0].run_id) or run)
    if as_json:
        print_json(story.to_row())
    else:
        print_story(story, full=full)


async def audit(
    filters: FilterOptions,
    name: RunOrBatch = None,
    as_json: Annotated[bool, Option("--json", help="Changes nothing: it is always JSON Lines.")] = False,
) -> None:
    async with connected() as caller:
        async for event in auditing.audit(caller, name, given(filters)):
            print(json.dumps(event))


async def artifacts(
    run: RunArgument,
    out: Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="Copy them here.")] = None,
    as_json: JsonOption = False,
) -> int | None:
    async with connected() as caller:
        try:
            files = await list_artifacts(caller, run)
        except NoArtifacts as none:
            files = ()
            say(str(none))
        if as_json:
            print_json([asdict(file) for file in files])
        elif files:
            print_rows(["path", "bytes", "sha256"], map(asdict, files))
        if out is None or not files:
            return None
        workspace = await workspace_of(caller, run)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"{out} cannot be made a folder ({error.strerror}). Give --out another.") from None
    faults = {file.path: fault for file in files if (fault := copy_artifact(file, workspace, out))}
    for path, fault in faults.items():
        say(f"{path} was not copied: {fault}.")
    say(f"Copied {counted(len(files) - len(faults), 'file')} to {out}.")
    return SOME_FAILED if faults else None
