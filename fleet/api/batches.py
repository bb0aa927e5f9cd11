"""The routes for batches, and the one that compares two batches or two runs."""

import secrets
from hashlib import sha256
from itertools import count
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict, Field, with_config

from fleet.api import streams
from fleet.api.bodies import JSON_LINES, Reply, is_json_lines, parse_body, parse_lines, read_body, takes
from fleet.api.queries import Cursor, IdempotencyKey, Limit, query_of
from fleet.api.site import CurrentSite, Keyholder
from fleet.core.validation import checked
from fleet.core.values import Json
from fleet.errors import Refused
from fleet.files.records import RawRow
from fleet.service import results
from fleet.service.batches import submitter
from fleet.service.finding import listing
from fleet.service.inspecting import comparing
from fleet.service.progress import batch_status
from fleet.service.submitting.options import BatchFields
from fleet.views.batches import BatchStatus
from fleet.views.comparison import DIFFERING_ROWS, Comparison
from fleet.views.pages import PAGE_SIZE, Page

router = APIRouter(prefix="/v1", tags=["Batches"])


class BatchQuery(BatchFields, total=False):
    name: Annotated[str, Field(description="A new one by default. A batch never runs a row twice.")]


@with_config(ConfigDict(extra="forbid"))
class BatchBody(BatchQuery):
    rows: Annotated[list[Any], Field(description="Job rows or texts.")]


@router.post(
    "/batches", status_code=202, response_model=BatchStatus, openapi_extra=takes(BatchBody, or_lines=True)
)
async def submit_batch(
    request: Request,
    site: CurrentSite,
    caller: Keyholder,
    query: Annotated[BatchQuery, query_of(BatchQuery)],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Queue job rows: JSON Lines, a JSON list, or an object with `rows` and any of the options."""
    remedy = "Split the batch, or raise the limit with: fleet serve --max-batch-mib N"
    body = await read_body(request, site.max_batch_bytes, remedy)
    options: Any = query
    if is_json_lines(request):
        rows = parse_lines(body)
    else:
        given = parse_body(body)
        whole = {**query, **given} if isinstance(given, dict) else {**query, "rows": given}
        options = checked(
            BatchBody, {key: item for key, item in whole.items() if item is not None}, "The body"
        )
        rows = options.pop("rows")
    suffix = sha256(idempotency_key.encode()).hexdigest()[:24] if idempotency_key else secrets.token_hex(4)
    name = options.pop("name", None) or f"batch-{suffix}"
    if "/" in name or not name.strip("."):
        raise Refused(f"{name[:80]!r} cannot be part of a URL's path. Name the batch with letters, and no /.")
    await submitter.submit_batch(
        caller, name, submitter.as_async_iterator(map(_received, count(1), rows)), options
    )
    return Reply(await batch_status(caller, name), 202)


def _received(line: int, row: Json) -> RawRow:
    """A client sends `$fault` for a row that JSON cannot carry, so that it is one invalid row among the rest."""
    return RawRow(line, row, str(row.pop("$fault")) if isinstance(row, dict) and "$fault" in row else None)


@router.get("/batches", response_model=Page[BatchStatus])
async def list_batches(caller: Keyholder, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> Response:
    """The latest submitted first."""
    return Reply(await listing.list_batches(caller, limit=limit, cursor=cursor))


@router.get("/batches/{name}", response_model=BatchStatus)
async def get_batch(name: str, caller: Keyholder) -> Response:
    """Counts and spend."""
    return Reply(await batch_status(caller, name))


@router.get(
    "/batches/{name}/results", response_class=Response, responses={200: {"content": {JSON_LINES: {}}}}
)
async def list_results(
    name: str, site: CurrentSite, caller: Keyholder, wait: bool = False, ordered: bool = True
) -> Response:
    """A result row for each job, as JSON Lines: as they stand, or with `wait`, as they finish."""
    await batch_status(caller, name)
    return streams.result_stream(site, results.batch_results(caller, name, wait=wait, ordered=ordered))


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
