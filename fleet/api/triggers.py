"""The route for webhooks, which are known by their signature."""

import hmac
from hashlib import sha256

from fastapi import APIRouter, HTTPException, Request, Response

from fleet.api.bodies import Reply, parse_body, read_body, takes
from fleet.api.site import CurrentSite
from fleet.errors import NotFound, Unavailable
from fleet.project.webhooks import HmacCheck
from fleet.service.submitting.triggers import fire
from fleet.telemetry import logs

router = APIRouter()
_log = logs.get_logger()


@router.post(
    "/triggers/{name}",
    tags=["Triggers"],
    status_code=202,
    responses={200: {"description": "A redelivery, or a payload that the trigger's conditions leave out."}},
    openapi_extra=takes({}),
)
async def fire_trigger(name: str, request: Request, site: CurrentSite) -> Response:
    """Start what `triggers/NAME.trigger.yaml` names. It takes the trigger's signature, and no API key."""
    trigger = site.fleet.project().triggers.get(name)
    if trigger is None:
        raise NotFound(f"There is no trigger {name[:80]!r}. Write it as triggers/NAME.trigger.yaml.")
    if trigger.unusable:
        _log.warning("trigger.unusable", trigger=name, reason=trigger.unusable)
        raise Unavailable(f"Trigger {name} is not fully set up on this server. See why with: fleet check")
    body = await read_body(request)
    if trigger.hmac:
        _require_signature(trigger.hmac, request, body)
    run = await fire(site.fleet, trigger, body, parse_body(body))
    if run is None:
        return Reply({"outcome": "ignored", "run_id": None})
    return Reply(
        {"outcome": "started" if run.new else "repeated", "run_id": run.name}, 202 if run.new else 200
    )


def _require_signature(signature: HmacCheck, request: Request, body: bytes) -> None:
    given = request.headers.get(signature.header, "").strip().lower().removeprefix("sha256=")
    expected = hmac.new(signature.secret.encode(), body, sha256).hexdigest()
    if not hmac.compare_digest(given.encode(), expected.encode()):
        raise HTTPException(
            401, f"The signature is missing or wrong. Send the body's hex HMAC-SHA256 as {signature.header}."
        )
