"""A query parameter that a route does not take is refused: ignored, a misspelt filter or cap would seem to hold."""

from fastapi import Request
from fastapi.routing import APIRoute

from fleet.api.service import Caller
from fleet.errors import Refused
from fleet.toolkit.names import suggestion


async def refuse_unknown_parameters(request: Request, _: Caller) -> None:
    """It asks for the caller so that a missing key is the first thing to be said."""
    if not request.query_params:
        return
    route: APIRoute = request.scope["route"]
    operation = request.app.openapi()["paths"][route.path][request.method.lower()]  # built once, and kept
    taken = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
    for name in request.query_params:
        if name not in taken:
            raise Refused(f"This route has no query parameter {name[:80]!r}.{_remedy(route, name, taken)}")


def _remedy(route: APIRoute, name: str, taken: list[str]) -> str:
    if route.name == "submit_run":
        return " Put options in the job, a cost cap as limits.max_cost."
    return suggestion(name[:80], taken) or f" It takes {', '.join(taken) or 'none'}."
