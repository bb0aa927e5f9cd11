"""Every error leaves in one shape, with one readable message. Its status says which class it was."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from fleet.api.bodies import Reply
from fleet.api.site import Site
from fleet.core.validation import explained
from fleet.errors import Conflict, FleetError, Forbidden, NotFound, OverCapacity, Refused, Unavailable

_STATUSES = {NotFound: 404, Forbidden: 403, Conflict: 409, OverCapacity: 429, Refused: 422, Unavailable: 503}
_RETRY_AFTER_SECONDS = 5


class Error(TypedDict):
    code: int
    error: str


def status_of(error: FleetError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def error_body(status: int, message: str) -> Error:
    return {"code": status, "error": message}


def handle_errors(app: FastAPI, site: Site) -> None:
    @app.exception_handler(FleetError)
    async def on_purpose(request: Request, error: FleetError) -> Reply:
        status = status_of(error)
        if status in (403, 429) and not error.for_tenants:  # the others may quote a job
            request.state.why = site.message_of(error)
        headers = {"Retry-After": str(_RETRY_AFTER_SECONDS)} if status in (429, 503) else None
        return Reply(error_body(status, site.message_of(error)), status, headers)

    @app.exception_handler(RequestValidationError)
    async def in_a_parameter(request: Request, error: RequestValidationError) -> Reply:
        faults = [fault | {"loc": fault["loc"][1:]} for fault in error.errors()]  # less "query" or "header"
        return await on_purpose(request, Refused(explained(faults)))

    @app.exception_handler(HTTPException)
    async def of_http(request: Request, error: HTTPException) -> Reply:
        unrouted = (
            f"There is no route {request.method} {request.scope['path'][:200]}. They are listed at /docs."
        )
        message = unrouted if error.status_code in (404, 405) else error.detail
        return Reply(error_body(error.status_code, message), error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def unforeseen(_: Request, __: Exception) -> Reply:
        return Reply(error_body(500, "The server failed. Its log has the cause."), 500)
