"""Approvals, questions and unknown outcomes, as cards."""

from functools import partial

from fastapi import APIRouter, Response
from starlette.datastructures import QueryParams

from fleet.console.formats import as_text, visible, words
from fleet.console.search import filters_in
from fleet.console.visits import Visiting, go_to
from fleet.core.json_text import InvalidJson, parse_json, parse_json_or
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.service.people import decisions
from fleet.service.people.inbox import read_inbox

router = APIRouter(prefix="/inbox")

_MOST_CARDS = 30  # of each kind


@router.get("")
async def inbox(visit: Visiting, run: str = "") -> Response:
    """With `run`, only what that run and its descendants ask."""
    filters = filters_in(visit.request.query_params)
    found = await read_inbox(visit.caller, filters, run, _MOST_CARDS)
    return visit.page("inbox", filters={**filters, "run": run} if run else filters, inbox=found)


@router.post("/{waiting_id}")
async def decide(waiting_id: str, visit: Visiting) -> Response:
    caller, form = visit.caller, visit.form
    caller.require("decide", "approve, reject or answer anything")
    reply = _typed(form, "reply")
    send = partial(decisions.decide, caller, waiting_id, note=_typed(form, "note").strip() or None)
    match form.get("choice"):
        case "approve":
            done, is_new = "Approved.", await send(approved=True, result=None)
        case "change":
            arguments = _edited(await decisions.shown_arguments(caller, waiting_id), form)
            done = "Approved, with your changes."
            is_new = await send(approved=True, result=None, arguments=arguments)
        case "reject":
            done, is_new = "Rejected.", await send(approved=False, result=None)
        case "answer":
            done, is_new = "Your answer was sent.", await decisions.answer(caller, waiting_id, reply)
        case "happened":
            result = parse_json_or(reply, reply) if reply.strip() else "It was done."
            done = "Recorded as done. It will not be run again."
            is_new = await send(approved=True, result=(result,))
        case _:
            raise Refused("Choose what to do with one of the card's buttons.")
    return go_to(
        form.get("back", "/inbox"), done if is_new else "That had been decided already, the same way."
    )


def _typed(form: QueryParams, field: str) -> str:
    return form.get(field, "").replace("\r\n", "\n")


def _edited(shown: dict[str, Json], form: QueryParams) -> dict[str, Json]:
    """A field cannot hold every text exactly, so one that was left alone keeps the call's own value."""
    arguments = dict(shown)
    for number, (name, value) in enumerate(shown.items()):
        field = f"argument-{number}"
        if field not in form or (typed := _typed(form, field)) == visible(as_text(value)):
            continue
        try:
            arguments[name] = typed if isinstance(value, str) else parse_json(typed)
        except InvalidJson:
            raise Refused(
                f"{words(name)} cannot be read. Write it in the form that it had, such as 12.5 for a number."
            ) from None
    return arguments
