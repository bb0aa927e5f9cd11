"""`fleet waiting`, `approve` and `reject`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fleet.cli.controls import say_if_no_worker
from fleet.cli.options import Bulk, JsonOption, ProjectOption
from fleet.cli.output import counted, print_json, print_table, say
from fleet.core.values import Json, to_json
from fleet.errors import Refused

if TYPE_CHECKING:
    from fleet.cli.connection import Connection

Ids = Annotated[list[str] | None, Argument(metavar="[ID]...", help="As `fleet waiting` lists them.")]
Note = Annotated[
    str | None, Option(help="Kept in the journal. The model is told that of a rejected approval.")
]
By = Annotated[str | None, Option(help="Who decides, for the journal; by default your login name.")]


def waiting(bulk: Bulk, project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """List the calls that wait for a person's decision."""
    from fleet.cli.connection import with_fleet
    from fleet.client import decisions

    async def work(fleet: "Connection") -> None:
        calls = [call async for call in decisions.waiting(fleet.store, bulk.selection())]
        if as_json:
            print_json([call.to_row() for call in calls])
        elif calls:
            rows = ([call.id, call.reason, call.tenant, call.tool, to_json(call.arguments)] for call in calls)
            print_table(["id", "reason", "tenant", "tool", "arguments"], rows)
            say("Decide with: fleet approve ID, or fleet reject ID")
            if any(call.reason == "unknown_outcome" for call in calls):
                say("Approving an unknown outcome runs the call again; add --result JSON if it did happen.")
        else:
            say("Nothing waits for a decision.")

    with_fleet(project, work)


def approve(
    bulk: Bulk,
    ids: Ids = None,
    result: Annotated[
        str | None,
        Option(metavar="JSON", help="For an unknown outcome: record this, and do not run it again."),
    ] = None,
    note: Note = None,
    by: By = None,
    project: ProjectOption = None,
) -> None:
    """Let calls run. For an unknown outcome, that means run again."""
    from fleet.core.contracts import parse_json
    from fleet.core.templates import MISSING

    recorded = None if result is None else (parse_json(result),)
    if recorded and recorded[0] is MISSING:
        raise Refused("""--result is not JSON. Write it like '{"sent": true}', or '"some text"'.""")
    _decide(project, bulk, ids or [], True, note, by, recorded)


def reject(
    bulk: Bulk, ids: Ids = None, note: Note = None, by: By = None, project: ProjectOption = None
) -> None:
    """Refuse calls. The model is told; for an unknown outcome, the run fails."""
    _decide(project, bulk, ids or [], False, note, by, None)


def _decide(
    folder: Path | None,
    bulk: Bulk,
    ids: list[str],
    approved: bool,
    note: str | None,
    by: str | None,
    result: tuple[Json] | None,
) -> None:
    from fleet.cli.connection import with_fleet
    from fleet.client import decisions
    from fleet.client.names import local_user

    if bool(ids) == (bulk != Bulk()):
        raise Refused(
            "Give ids from `fleet waiting`, or else pick calls with --batch, --tenant, --tool or --reason."
        )

    async def work(fleet: "Connection") -> None:
        chosen = ids or await _picked(fleet, bulk, approved=approved, records=result is not None)
        name, decided, refusals = by or local_user(), 0, []
        for waiting_id in chosen:
            try:
                decided += await decisions.decide(
                    fleet.store, waiting_id, approved=approved, by=name, note=note, result=result
                )
            except Refused as refusal:  # in bulk, it only means that someone else was quicker
                refusals += [str(refusal)] if ids else []
        if len(refusals) < max(len(chosen), 1):
            repeated = len(chosen) - len(refusals) - decided
            before = f" {repeated:,} had been decided already." if repeated else ""
            say(f"{'Approved' if approved else 'Rejected'} {counted(decided, 'call')}.{before}")
        if decided:
            await say_if_no_worker(fleet)
        if refusals:
            raise Refused("\n".join(refusals))

    with_fleet(folder, work)


async def _picked(fleet: "Connection", bulk: Bulk, *, approved: bool, records: bool) -> list[str]:
    """Approving in bulk repeats an effect only if the command asks for exactly that."""
    from fleet.client import decisions

    calls = [call async for call in decisions.waiting(fleet.store, bulk.selection())]
    unknown = [call for call in calls if call.reason == "unknown_outcome"]
    if records:  # only a call that may have run can have a result
        calls = unknown
    elif approved and unknown and bulk.reason is None:
        say(
            f"Left {counted(len(unknown), 'call')} whose outcome is unknown. "
            "To repeat those, add --reason unknown_outcome."
        )
        calls = [call for call in calls if call.reason != "unknown_outcome"]
    return [call.id for call in calls]
