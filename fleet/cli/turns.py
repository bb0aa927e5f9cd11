"""`fleet ask` and `fleet rework`."""

import sys
from typing import Annotated

from typer import Argument, Option

from fleet.cli.connection import connected
from fleet.cli.following_run import stream_run
from fleet.cli.options import DEFAULT_SLOTS, JsonOption, RunArgument, SlotsOption, TargetOptions, given
from fleet.cli.output import say, say_if_mock
from fleet.core.lineage import revision_id, revision_number
from fleet.jobs.rows import parse_row
from fleet.service.people import revisions
from fleet.service.submitting.one_job import submit_job
from fleet.service.submitting.options import row_defaults
from fleet.service.submitting.targets import Targets


async def ask(
    text: Annotated[str, Argument(metavar="TEXT", help="The message; - reads it from standard input.")],
    what: TargetOptions,
    session: Annotated[str | None, Option(help="Go on with this conversation.")] = None,
    max_cost: Annotated[float | None, Option(metavar="USD", help="The most that it may spend.")] = None,
    concurrency: SlotsOption = DEFAULT_SLOTS,
    as_json: JsonOption = False,
) -> int:
    limits = None if max_cost is None else {"max_cost": max_cost}
    row = {"input": sys.stdin.read() if text == "-" else text, "session": session, "limits": limits}
    job = parse_row(row, row_defaults(given(what)), 1)
    async with connected(stores=True) as caller:
        await caller.project()
        run = await submit_job(caller, Targets(caller, given(what)), job)
        say_if_mock(run.routes)
        return await stream_run(caller, run, slots=concurrency, as_json=as_json)


async def rework(
    run: RunArgument,
    feedback: Annotated[str, Option(metavar="TEXT", help="What should change.")],
    concurrency: SlotsOption = DEFAULT_SLOTS,
    as_json: JsonOption = False,
) -> int:
    async with connected() as caller:
        made = await revisions.rework(caller, run, feedback)
        say(f"Revising {revision_id(run, revision_number(made.name) - 1)}.")
        return await stream_run(caller, made, slots=concurrency, as_json=as_json)
