"""The list of runs, and one run."""

import os

from fastapi import APIRouter, Response

from fleet.api.runs import get_artifact
from fleet.console.search import address_for, filters_in
from fleet.console.visits import Visiting, go_to
from fleet.service.finding.listing import list_runs
from fleet.service.inspecting.story import read_story
from fleet.service.inspecting.timeline import read_timeline

router = APIRouter(prefix="/runs")

_PAGE_SIZE = 50


@router.get("")
async def runs(visit: Visiting, q: str | None = None, cursor: str | None = None) -> Response:
    query = visit.request.query_params
    if q is not None:
        return go_to(await address_for(visit.caller, q, query))
    filters = filters_in(query)
    page = await list_runs(visit.caller, filters, limit=_PAGE_SIZE, cursor=cursor, by_time=True)
    return visit.page("runs", filters=filters, page=page, cursor=cursor)


@router.get("/{run_id}")
async def run(run_id: str, visit: Visiting, whole: bool = False) -> Response:
    story = await read_story(visit.caller, run_id)
    viewer = os.environ.get("FLEET_TRACE_URL", "")
    return visit.page(
        "run",
        story=story,
        timeline=await read_timeline(visit.caller, story),
        trace_url=viewer.replace("{trace_id}", story.trace_id),
        whole=whole,
    )


@router.get("/{run_id}/artifacts/{path}")
async def artifact(run_id: str, path: str, visit: Visiting) -> Response:
    return await get_artifact(run_id, path, visit.caller)
