"""Cancel, pause, resume and retry, each after a page that says how many runs it would change."""

from typing import Literal, TypeAlias

from fastapi import APIRouter, Response
from starlette.datastructures import QueryParams

from fleet.console.search import filters_in
from fleet.console.visits import Visiting, go_to, on_this_site
from fleet.errors import Refused
from fleet.service.access import require_run
from fleet.service.caller import Caller
from fleet.service.controls.dispatch import control, require_right
from fleet.service.controls.preview import count_affected
from fleet.views.runs import Filters
from fleet.views.wording import counted

Action: TypeAlias = Literal["cancel", "pause", "resume", "retry"]

router = APIRouter(prefix="/confirm")

_DONE: dict[Action, str] = {"cancel": "Cancelled", "pause": "Paused", "resume": "Resumed", "retry": "Retried"}


@router.get("/{action}")
async def preview(action: Action, visit: Visiting, back: str = "/runs") -> Response:
    picks = await _picks(visit.caller, action, visit.request.query_params)
    counts = [await count_affected(visit.caller, action, name, filters) for name, filters in picks]
    return visit.page(
        "confirm",
        action=action,
        run_ids=[name for name, _ in picks if name],
        filters=picks[0][1],
        count=sum(each.count for each in counts),
        is_whole=all(each.is_whole for each in counts),
        back=on_this_site(back),
    )


@router.post("/{action}")
async def act(action: Action, visit: Visiting) -> Response:
    picks = await _picks(visit.caller, action, visit.form)
    changes = [await control(visit.caller, action, name, filters) for name, filters in picks]
    done = f"{_DONE[action]} {counted(sum(change['count'] for change in changes), 'run')}."
    return go_to(visit.form.get("back"), " ".join([done, *(text for c in changes for text in c["warnings"])]))


async def _picks(caller: Caller, action: Action, query: QueryParams) -> list[tuple[str | None, Filters]]:
    """The runs that were ticked, or if none was, all that the filters pick."""
    require_right(caller, action)
    if run_ids := dict.fromkeys(query.getlist("run")):
        return [((await require_run(caller, run_id)).id, {}) for run_id in run_ids]
    if filters := filters_in(query):
        return [(None, filters)]
    raise Refused(f"Tick the runs to {action}, or narrow the list with a filter first.")
