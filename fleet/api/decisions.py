"""The routes for calls that wait for a person."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from fleet.api.bodies import Reply, read_object, takes
from fleet.api.site import Keyholder
from fleet.jobs.decisions import MAX_TEXT
from fleet.service.people import decisions
from fleet.views.decisions import Decision, Waiting

router = APIRouter(prefix="/v1/waiting", tags=["Decisions"])


class Rejection(BaseModel, extra="forbid"):
    note: str | None = Field(
        None, max_length=10_000, description="Kept in the journal, and told to the model."
    )


class Approval(Rejection):
    result: Any = Field(
        None, description="For an unknown outcome: what happened, in place of running it again."
    )
    arguments: Any = Field(None, description="An object that takes the place of all the call's arguments.")


class TextBody(BaseModel, extra="forbid"):
    text: Any = Field(json_schema_extra={"type": "string", "maxLength": MAX_TEXT})


@router.get("", response_model=list[Waiting])
async def list_waiting(caller: Keyholder) -> Response:
    """The calls that wait for a person, oldest first."""
    return Reply([call.to_row() for call in await decisions.waiting(caller)])


@router.post("/{waiting_id}/approve", response_model=Decision, openapi_extra=takes(Approval, required=False))
async def approve(waiting_id: str, request: Request, caller: Keyholder) -> Response:
    """Let the call run. Approving it twice is harmless; after a rejection, 409."""
    body = await read_object(request, Approval)
    result = (body.result,) if "result" in body.model_fields_set else None
    await decisions.decide(
        caller, waiting_id, approved=True, note=body.note, result=result, arguments=body.arguments
    )
    return Reply(Decision(id=waiting_id, approved=True))


@router.post("/{waiting_id}/reject", response_model=Decision, openapi_extra=takes(Rejection, required=False))
async def reject(waiting_id: str, request: Request, caller: Keyholder) -> Response:
    """Refuse the call."""
    body = await read_object(request, Rejection)
    await decisions.decide(caller, waiting_id, approved=False, note=body.note, result=None)
    return Reply(Decision(id=waiting_id, approved=False))


@router.post("/{waiting_id}/answer", response_model=Decision, openapi_extra=takes(TextBody))
async def answer(waiting_id: str, request: Request, caller: Keyholder) -> Response:
    """Answer a question. The same answer twice is harmless; after another, 409."""
    await decisions.answer(caller, waiting_id, (await read_object(request, TextBody)).text)
    return Reply(Decision(id=waiting_id, approved=True))
