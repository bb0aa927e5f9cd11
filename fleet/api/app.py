"""The HTTP API, put together."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from fleet.api import administration, batches, controls, decisions, definitions, health, runs, triggers, usage
from fleet.api.errors import Error, handle_errors
from fleet.api.observing import Observed
from fleet.api.paths import RoutedAsSent, decode_parts
from fleet.api.queries import refuse_unknown_parameters
from fleet.api.site import Site


def create_app(site: Site) -> FastAPI:
    app = FastAPIOffline(  # whose /docs loads nothing from another host
        title="Fleet",
        summary="Run LLM agent jobs at scale.",
        version=version("turnfleet"),
        redoc_url=None,
        dependencies=[Depends(decode_parts)],
        telemetry={"tracing": False, "metrics": False, "logs": False},  # its records quote what was sent
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": {"model": Error, "description": "Refused, and nothing was changed."},
            503: {"model": Error, "description": "The fleet cannot serve it now. Try again."},
        },
    )
    app.state.site = site
    app.add_middleware(Observed, site.requests)
    app.add_middleware(RoutedAsSent)
    for routes in (runs, batches, controls, decisions, usage, administration, definitions):
        app.include_router(routes.router, dependencies=[Depends(refuse_unknown_parameters)])
    app.include_router(triggers.router)
    app.include_router(health.router)
    handle_errors(app, site)
    return app
