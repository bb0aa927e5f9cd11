"""The routes for runs."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, Field

from fleet.api import streams
from fleet.api.bodies import Reply, parse_body, read_body, read_object, takes
from fleet.api.decisions import TextBody
from fleet.api.queries import Cursor, Filtered, IdempotencyKey, Limit
from fleet.api.site import CurrentSite, Keyholder
from fleet.core.jobs import ResultRow
from fleet.errors import Refused
from fleet.jobs.models import JOB_ROW_SCHEMA
from fleet.service.access import require_run
from fleet.service.caller import Caller
from fleet.service.finding import listing
from fleet.service.inspecting import artifacts, events, story, tree_events
from fleet.service.people import messages, revisions
from fleet.service.results import run_result
from fleet.service.submitting import one_job
from fleet.telemetry.ids import trace_of
from fleet.views.events import EventRow, TranscriptMessage
from fleet.views.pages import PAGE_SIZE, Page
from fleet.views.runs import TREE_SIZE, ListedRow, TreeRow

router = APIRouter(prefix="/v1/runs", tags=["Runs"])


class Rework(BaseModel, extra="forbid"):
    feedback: str = Field(description="What should change.")


@router.post(
    "",
    status_code=202,
    response_model=ResultRow,
    responses={200: {"model": ResultRow, "description": "The run that this key started before."}},
    openapi_extra=takes(JOB_ROW_SCHEMA),
)
async def submit_run(
    request: Request,
    caller: Keyholder,
    idempotency_key: IdempotencyKey = None,
    traceparent: Annotated[str | None, Header(description="W3C Trace Context.")] = None,
) -> Response:
    """Queue one job. The same `Idempotency-Key` and job give the same run; with another job, 409."""
    if traceparent is not None and not (traceparent.count("-") == 3 and trace_of("", traceparent).submitter):
        raise Refused(
            "traceparent is malformed. Write it as 00-TRACE_ID-SPAN_ID-FLAGS in hex, or leave it out."
        )
    row = parse_body(await read_body(request))
    accepted = await one_job.submit(
        caller, row, {}, idempotency_key=_as_sent(idempotency_key), traceparent=traceparent
    )
    return await _located(caller, accepted.name, 202 if accepted.new else 200)


def _as_sent(header: str | None) -> str | None:
    """The server reads a header as Latin-1, and the client writes UTF-8."""
    return header and header.encode("latin-1").decode(errors="surrogateescape")


async def _located(caller: Caller, run_id: str, status: int) -> Response:
    return Reply((await run_result(caller, run_id)).to_row(), status, {"Location": f"/v1/runs/{run_id}"})


@router.get("", response_model=Page[ListedRow])
async def list_runs(
    caller: Keyholder, filters: Filtered, limit: Limit = PAGE_SIZE, cursor: Cursor = None
) -> Response:
    """Single runs, newest first, and then the latest batches' rows."""
    page = await listing.list_runs(caller, filters, limit=limit, cursor=cursor)
    return Reply({"items": [run.to_row() for run in page["items"]], "next": page["next"]})


@router.get("/{run_id}", response_model=ResultRow)
async def get_run(
    run_id: str,
    site: CurrentSite,
    caller: Keyholder,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the run to end.")] = 0,
) -> Response:
    """The run's result, or where it stands."""
    ended = await streams.wait_at_most(site, wait, run_result(caller, run_id, wait=True)) if wait else None
    return Reply((ended or await run_result(caller, run_id)).to_row())


@router.get(
    "/{run_id}/events", response_class=Response, responses={200: {"content": {streams.EVENT_STREAM: {}}}}
)
async def follow_run(
    run_id: str,
    site: CurrentSite,
    caller: Keyholder,
    last_event_id: Annotated[int, Header(ge=-1)] = -1,
    tree: Annotated[
        bool, Query(description="Its steps and its descendants', always from the first.")
    ] = False,
) -> Response:
    """Server-sent events: the run's steps past `Last-Event-ID` and its text as it is written, then `end`."""
    await require_run(caller, run_id)
    if tree:
        return streams.event_stream(site, tree_events.follow_tree(caller, run_id))
    return streams.event_stream(site, events.follow_events(caller, run_id, last_event_id))


@router.get("/{run_id}/steps", response_model=list[EventRow])
async def list_steps(run_id: str, caller: Keyholder) -> Response:
    """What has happened so far."""
    return Reply([event.to_row() for event in await events.read_events(caller, run_id)])


@router.get("/{run_id}/tree", response_model=TreeRow)
async def get_tree(run_id: str, caller: Keyholder, limit: int = TREE_SIZE) -> Response:
    """The run and its descendants. Past `limit` of them, the rest are only counted, successes first."""
    return Reply((await story.read_tree(caller, run_id, limit)).to_row())


@router.get("/{run_id}/transcript", response_model=list[TranscriptMessage])
async def get_transcript(run_id: str, caller: Keyholder) -> Response:
    """The messages of its latest attempt as the model saw them, and so masked if the run is."""
    return Reply(await story.read_transcript(caller, run_id))


@router.get(
    "/{run_id}/artifacts/{path:path}",
    response_class=Response,
    responses={200: {"content": {streams.BYTES: {}}}},
)
async def get_artifact(run_id: str, path: str, caller: Keyholder) -> Response:
    """One of the result's `artifacts`. If the file has changed since it was recorded, 409."""
    return streams.download(await artifacts.open_artifact(caller, run_id, path), path.rpartition("/")[2])


@router.post("/{run_id}/rework", status_code=202, response_model=ResultRow, openapi_extra=takes(Rework))
async def rework_run(run_id: str, request: Request, caller: Keyholder) -> Response:
    """Make the next revision of a finished turn, which is shown the last output and the feedback."""
    await require_run(caller, run_id)
    made = await revisions.rework(caller, run_id, (await read_object(request, Rework)).feedback)
    return await _located(caller, made.name, 202)


@router.post("/{run_id}/send", status_code=202, response_model=ResultRow, openapi_extra=takes(TextBody))
async def send_to_run(
    run_id: str, request: Request, caller: Keyholder, idempotency_key: IdempotencyKey = None
) -> Response:
    """Give a turn that is under way a message, which its model has before the next call. Once it has ended, 409."""
    await require_run(caller, run_id)
    await messages.send(
        caller, run_id, (await read_object(request, TextBody)).text, idempotency_key=_as_sent(idempotency_key)
    )
    return await _located(caller, run_id, 202)
