"""The routes for whoever runs the fleet: its health and its gauges."""

import hmac

from fastapi import APIRouter, Request, Response

from fleet.api.bodies import Reply
from fleet.api.service import Bearer, Serving, unauthorized
from fleet.errors import Forbidden
from fleet.telemetry import gauges

_PROXIED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")

router = APIRouter(tags=["Operations"])


@router.get("/healthz")
async def is_alive() -> Response:
    """200 for as long as the process answers."""
    return Reply({"status": "ok"})


@router.get("/readyz")
async def is_ready(service: Serving) -> Response:
    """200 if Redis answers too."""
    await service.store.do("PING")
    return Reply({"status": "ok"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request, service: Serving, bearer: Bearer) -> Response:
    """The whole fleet's gauges. They name tenants, so they take `FLEET_METRICS_TOKEN` and no tenant's key."""
    if service.metrics_token:
        if not (bearer and hmac.compare_digest(bearer.credentials.encode(), service.metrics_token.encode())):
            raise unauthorized("Send FLEET_METRICS_TOKEN as `Authorization: Bearer TOKEN`.")
    elif not service.on_loopback or any(header in request.headers for header in _PROXIED):
        raise Forbidden("/metrics names tenants. To read it from another machine, set FLEET_METRICS_TOKEN.")
    page, content_type = await gauges.render(service.store)
    return Response(page, media_type=content_type)
