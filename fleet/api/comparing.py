"""The route that compares two batches, or two runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from fleet.api.bodies import Reply
from fleet.api.site import Keyholder
from fleet.service.inspecting import comparing
from fleet.views.comparison import DIFFERING_ROWS, Comparison

router = APIRouter(prefix="/v1", tags=["Batches"])


@router.get("/compare", response_model=Comparison)
async def compare(
    caller: Keyholder,
    a: Annotated[str, Query(description="A batch's name or a run's id.")],
    b: Annotated[str, Query(description="Another of the same kind.")],
    expect: Annotated[str | None, Query(description="The column of right answers.")] = None,
    field: Annotated[str | None, Query(description="Compare only this field of the outputs.")] = None,
    limit: Annotated[int, Query(ge=0, description="The most differing rows to list.")] = DIFFERING_ROWS,
) -> Response:
    """Agreement, accuracy, failures, cost and time, the rows that differ, and where the definitions do."""
    return Reply(await comparing.compare(caller, a, b, expect=expect, field=field, limit=limit))
