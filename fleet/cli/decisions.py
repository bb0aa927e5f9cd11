"""`fleet waiting`, `approve`, `reject`, `answer` and `send`."""

from time import time
from typing import Annotated

from typer import Argument, Option

from fleet.cli.connection import connected, say_if_no_worker
from fleet.cli.options import FilterOptions, JsonOption, given
from fleet.cli.output import harmless, print_json, say
from fleet.core.json_text import InvalidJson, parse_json, parse_json_or
from fleet.core.values import Json, to_json
from fleet.errors import Refused
from fleet.service.caller import Caller
from fleet.service.people import decisions, messages
from fleet.views.decisions import RESTORED, Waiting
from fleet.views.wording import counted, duration

Ids = Annotated[list[str] | None, Argument(metavar="[ID]...", help="As `fleet waiting` lists them.")]
Note = Annotated[str | None, Option(help="Kept in the journal, and told to the model.")]
By = Annotated[str | None, Option(help="Who decides, for the journal; by default your login name.")]


async def waiting(filters: FilterOptions, as_json: JsonOption = False) -> None:
    async with connected() as caller:
        calls = await decisions.waiting(caller, given(filters))
        job_ids = {} if as_json else await decisions.job_ids(caller, calls)
        if unreadable := await decisions.count_unreadable(caller, given(filters)):
            say(f"{unreadable:,} more cannot be read with this key or release. Find out why: fleet doctor")
    for call in calls:
        if RESTORED in (call.detail or ""):
            say(f"{call.id}: {RESTORED}")
    if as_json:
        print_json([call.to_row() for call in calls])
    elif calls:
        print(harmless("\n\n".join(_card(call, job_ids.get(call.run_id)) for call in calls)), flush=True)
        if not all(call.question for call in calls):
            say("Decide with: fleet approve ID, or fleet reject ID")
        if any(call.question for call in calls):
            say("Answer a question with: fleet answer ID TEXT")
        if any(call.reason == "unknown_outcome" for call in calls):
            say("Approving an unknown outcome runs the call again; add --result JSON if it did happen.")
    elif not unreadable:
        say("Nothing waits for a decision.")


def _card(call: Waiting, job_id: str | None) -> str:
    """Each value stays on one line, so that none can pass for another argument or another call."""
    asks = {"waiting_approval": f"Run {call.tool}?", "unknown_outcome": f"Did {call.tool} take effect?"}
    batch = f", in batch {call.batch}" if call.batch else ""
    times = f"It has waited {duration(max(0, time() - call.asked_at_ms / 1000))}"
    if call.expires_at_ms is not None:
        times += f", and has {duration(max(0, call.expires_at_ms / 1000 - time()))} left"
    arguments = call.arguments if isinstance(call.arguments, dict) else {"arguments": call.arguments}
    return "\n".join(
        [
            f"{call.id}  {asks.get(call.reason, 'A question.')}",
            f"  Job {_on_one_line(job_id)}, of tenant {call.tenant}{batch}. {times}.",
            *([f"  {_on_one_line(call.detail)}"] if call.detail else []),
            *(f"    {_on_one_line(name)}: {_on_one_line(given)}" for name, given in arguments.items()),
        ]
    )


def _on_one_line(value: Json) -> str:
    return value if isinstance(value, str) and value.isprintable() else to_json(value)


async def approve(
    filters: FilterOptions,
    ids: Ids = None,
    result: Annotated[
        str | None,
        Option(metavar="JSON", help="For an unknown outcome: record this, and do not run it again."),
    ] = None,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Run one call with these in place of all its arguments.")
    ] = None,
    note: Note = None,
    by: By = None,
) -> None:
    try:
        recorded = None if result is None else (parse_json(result),)
    except InvalidJson:
        raise Refused("""--result is not JSON. Write it like '{"sent": true}', or '"some text"'.""") from None
    edited = None if arguments is None else parse_json_or(arguments, None)
    if arguments is not None and not isinstance(edited, dict):
        raise Refused("""--arguments is not a JSON object. Write it like '{"cents": 500}'.""")
    if arguments is not None and len(ids or ()) != 1:
        raise Refused("--arguments are those of one call. Give its id from `fleet waiting`.")
    await _decide(filters, ids or [], True, note, by, recorded, edited)


async def reject(filters: FilterOptions, ids: Ids = None, note: Note = None, by: By = None) -> None:
    await _decide(filters, ids or [], False, note, by, None)


async def answer(
    waiting_id: Annotated[str, Argument(metavar="ID", help="As `fleet waiting` lists it.")],
    text: Annotated[str, Argument(metavar="TEXT")],
    by: By = None,
) -> None:
    async with connected(name=by) as caller:
        is_new = await decisions.answer(caller, waiting_id, text)
        say("Answered." if is_new else "It had that answer already.")
        await say_if_no_worker(caller)


async def send(
    run_id: Annotated[str, Argument(metavar="RUN")],
    text: Annotated[str, Argument(metavar="TEXT")],
    by: Annotated[
        str | None, Option(help="Who sends it, for the journal; by default your login name.")
    ] = None,
) -> None:
    async with connected(name=by) as caller:
        await messages.send(caller, run_id, text)
        say("Sent. The model gets it before its next call.")
        await say_if_no_worker(caller)


async def _decide(
    filters: FilterOptions,
    ids: list[str],
    approved: bool,
    note: str | None,
    by: str | None,
    result: tuple[Json] | None,
    arguments: Json = None,
) -> None:
    if bool(ids) == bool(given(filters)):
        raise Refused(
            "Give ids from `fleet waiting`, or else pick calls with --batch, --tenant, --tool or --reason."
        )
    async with connected(name=by) as caller:
        chosen = ids or await _picked(caller, filters, approved=approved, records=result is not None)
        decided, refusals = 0, []
        for waiting_id in chosen:
            try:
                decided += await decisions.decide(
                    caller, waiting_id, approved=approved, note=note, result=result, arguments=arguments
                )
            except Refused as refusal:  # in bulk, it only means that someone else was quicker
                refusals += [str(refusal)] if ids else []
        if len(refusals) < max(len(chosen), 1):
            repeated = len(chosen) - len(refusals) - decided
            before = f" {repeated:,} had been decided already." if repeated else ""
            say(f"{'Approved' if approved else 'Rejected'} {counted(decided, 'call')}.{before}")
        if decided:
            await say_if_no_worker(caller)
    if refusals:
        raise Refused("\n".join(refusals))


async def _picked(caller: Caller, filters: FilterOptions, *, approved: bool, records: bool) -> list[str]:
    """Approving in bulk repeats an effect only if the command asks for exactly that."""
    calls = await decisions.waiting(caller, given(filters))
    unknown = [call for call in calls if call.reason == "unknown_outcome"]
    if records:  # only a call that may have run can have a result
        calls = unknown
    elif approved and unknown and filters.reason is None:
        say(
            f"Left {counted(len(unknown), 'call')} whose outcome is unknown. "
            "To repeat those, add --reason unknown_outcome."
        )
        calls = [call for call in calls if call.reason != "unknown_outcome"]
    return [call.id for call in calls if not (approved and call.question)]
