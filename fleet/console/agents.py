"""Each agent's versions, what changed between two, and two batches compared."""

from fastapi import APIRouter, Response

from fleet.console.visits import Visiting
from fleet.errors import Refused
from fleet.service.admin import versions
from fleet.service.admin.version_lines import version_lines
from fleet.service.finding.listing import list_batches
from fleet.service.inspecting import comparing

router = APIRouter()


@router.get("/agents")
async def agents(visit: Visiting) -> Response:
    return visit.page("agents", lines=await version_lines(visit.caller))


@router.get("/definitions/{digest}")
async def definition(digest: str, visit: Visiting) -> Response:
    return visit.page("definition", shown=await versions.show_definition(visit.caller, digest))


@router.get("/diff")
async def diff(before: str, after: str, visit: Visiting) -> Response:
    return visit.page("diff", diff=await versions.diff_definitions(visit.caller, before, after))


@router.get("/compare")
async def compare(visit: Visiting, a: str = "", b: str = "", expect: str = "", field: str = "") -> Response:
    comparison = fault = None
    if a and b:
        try:
            comparison = await comparing.compare(
                visit.caller, a, b, expect=expect or None, field=field or None
            )
        except Refused as refusal:  # it is shown beside the form that can mend it
            fault = str(refusal)
    return visit.page(
        "compare",
        asked={"a": a, "b": b, "expect": expect, "field": field},
        batches=(await list_batches(visit.caller, limit=30, cursor=None))["items"],
        comparison=comparison,
        fault=fault,
    )
