"""The HTTP API, put together."""

from importlib.metadata import version

from fastapi import FastAPI

from fleet.api import operations, routes, triggers
from fleet.api.errors import handle_errors
from fleet.api.schemas import Error
from fleet.api.service import Service


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Fleet",
        summary="Run LLM agent jobs at scale.",
        version=version("turnfleet"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # its records quote what was sent
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": {"model": Error, "description": "Refused, and nothing was changed."},
            503: {"model": Error, "description": "Redis is away. Try again."},
        },
    )
    app.state.service = service
    for module in (routes, triggers, operations):
        app.include_router(module.router)
    handle_errors(app, service)
    return app
