"""The routes for whoever runs the fleet: its health and its gauges."""

import hmac

from fastapi import APIRouter, Request, Response

from fleet.api.bodies import Reply
from fleet.api.site import Bearer, CurrentSite, unauthorized
from fleet.errors import Forbidden
from fleet.service.health.monitoring import metrics_page, require_reachable

_PROXIED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")

router = APIRouter(tags=["Operations"])


@router.get("/healthz")
async def is_alive() -> Response:
    """200 for as long as the process answers."""
    return Reply({"status": "ok"})


@router.get("/readyz")
async def is_ready(site: CurrentSite) -> Response:
    """200 if Redis answers too."""
    await require_reachable(site.fleet)
    return Reply({"status": "ok"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_metrics(request: Request, site: CurrentSite, bearer: Bearer) -> Response:
    """The fleet's gauges and this server's counters. They name tenants, so they take `FLEET_METRICS_TOKEN`."""
    if site.metrics_token:
        if not (bearer and hmac.compare_digest(bearer.credentials.encode(), site.metrics_token.encode())):
            raise unauthorized("Send FLEET_METRICS_TOKEN as `Authorization: Bearer TOKEN`.")
    elif not site.on_loopback or any(header in request.headers for header in _PROXIED):
        raise Forbidden("/metrics names tenants. To read it from another machine, set FLEET_METRICS_TOKEN.")
    page, content_type = await metrics_page(site.fleet)
    return Response(page + site.requests.page(), media_type=content_type)
