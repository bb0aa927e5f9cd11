"""The routes that cancel, pause, resume, retry and forget: a run, a batch, or whatever some filters pick."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from fleet.api.bodies import Reply
from fleet.api.queries import Filtered, query_of
from fleet.api.site import Keyholder
from fleet.core.jobs import ResultRow
from fleet.service.access import require_run
from fleet.service.controls.dispatch import control
from fleet.service.progress import batch_status
from fleet.service.results import run_result
from fleet.views.batches import BatchStatus
from fleet.views.runs import Changed, Control

_DESCRIPTIONS: dict[Control, str] = {
    "cancel": "Stop the runs and their descendants when their steps end, or with `now`, in mid-step.",
    "pause": "Let them begin no more steps until they are resumed.",
    "resume": "Let paused runs go on.",
    "retry": "Go on with failed or cancelled runs from their last good step. With `again`, start finished "
    "runs over; one that has had an effect needs `repeat_effects` too.",
    "forget": "Erase finished runs' content. If any has to stay, the rest are erased and the answer is 409.",
}
_FLAGS = {"cancel": ("now",), "retry": ("again", "repeat_effects", "current")}

router = APIRouter(prefix="/v1", tags=["Controls"])


def _add_routes(action: Control, about: str) -> None:
    flags = query_of(dict.fromkeys(_FLAGS.get(action, ()), bool))

    @router.post(
        f"/runs/{{run_id}}/{action}", name=f"{action}_run", description=about, response_model=ResultRow
    )
    async def of_one(run_id: str, caller: Keyholder, how: Annotated[dict[str, bool], flags]) -> Response:
        await require_run(caller, run_id)
        changed = await control(caller, action, run_id, {}, **how)
        row = (await run_result(caller, run_id)).to_row()
        if changed["warnings"]:
            row["warnings"] = [*row.get("warnings", ()), *changed["warnings"]]
        return Reply(row)

    @router.post(
        f"/batches/{{name}}/{action}", name=f"{action}_batch", description=about, response_model=BatchStatus
    )
    async def of_batch(name: str, caller: Keyholder, how: Annotated[dict[str, bool], flags]) -> Response:
        changed = await control(caller, action, None, {"batch": name}, **how)
        status = await batch_status(caller, name)
        status["messages"] += changed["warnings"]
        return Reply(status)

    @router.post(f"/runs/{action}", name=f"{action}_runs", description=about, response_model=Changed)
    async def of_many(
        caller: Keyholder,
        filters: Filtered,
        how: Annotated[dict[str, bool], flags],
        name: Annotated[str | None, Query(description="A run's id or a batch's name.")] = None,
    ) -> Response:
        return Reply(await control(caller, action, name, filters, **how))


for described in _DESCRIPTIONS.items():
    _add_routes(*described)
