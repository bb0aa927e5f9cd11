"""`fleet rework`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from fleet.cli.options import DEFAULT_SLOTS, JsonOption, ProjectOption, RunArgument, SlotsOption
from fleet.cli.output import say

if TYPE_CHECKING:
    from fleet.cli.connection import Connection


def rework(
    run: RunArgument,
    feedback: Annotated[str, Option(metavar="TEXT", help="What should change.")],
    concurrency: SlotsOption = DEFAULT_SLOTS,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the next revision of a finished turn, and stream its reply."""
    from fleet.cli.connection import with_fleet
    from fleet.cli.streaming import stream_run
    from fleet.client.revisions import plan_rework, submit_rework
    from fleet.client.targets import Targets

    async def work(fleet: "Connection") -> int:
        planned = await plan_rework(fleet.store, run, feedback)
        targets = Targets(fleet.store, await fleet.project(), runs_here=fleet.embedded)

        async def submit() -> set[str]:
            await submit_rework(fleet.store, targets, planned)
            say(f"Revising {planned.revision.revises}.")
            return {plan.queue for plan in planned.resolved.definition.plans}

        return await stream_run(fleet, planned.run_id, submit, slots=concurrency, as_json=as_json)

    with_fleet(project, work)
