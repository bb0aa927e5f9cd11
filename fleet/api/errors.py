"""Every error leaves in one shape, with one readable message. Its status says which class it was."""

from collections.abc import Mapping, Sequence

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fleet.api.bodies import Reply
from fleet.api.service import Service
from fleet.core.values import Json
from fleet.errors import Conflict, FleetError, Forbidden, NotFound, OverCapacity, Refused

_STATUSES = {NotFound: 404, Forbidden: 403, Conflict: 409, OverCapacity: 429, Refused: 422}
_RETRY_AFTER_SECONDS = 5


def status_of(error: FleetError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)


def error_body(status: int, message: str) -> dict[str, Json]:
    return {"code": status, "error": message}


def invalid(faults: Sequence[Mapping[str, Json]]) -> Refused:
    """From pydantic's faults, without the values that it quotes."""
    named = (
        f"{str(fault['loc'][-1])[:80] if fault['loc'] else 'body'}: {fault['msg']}." for fault in faults[:5]
    )
    return Refused(" ".join(named))


def handle_errors(app: FastAPI, service: Service) -> None:
    @app.exception_handler(FleetError)
    async def on_purpose(_: Request, error: FleetError) -> Reply:
        status = status_of(error)
        headers = {"Retry-After": str(_RETRY_AFTER_SECONDS)} if status in (429, 503) else None
        return Reply(error_body(status, service.message_of(error)), status, headers)

    @app.exception_handler(RequestValidationError)
    async def in_a_parameter(request: Request, error: RequestValidationError) -> Reply:
        return await on_purpose(request, invalid(error.errors()))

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
