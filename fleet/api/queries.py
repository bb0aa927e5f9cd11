"""Query parameters. One that a route does not take is refused: ignored, a misspelt filter would seem to hold."""

from inspect import Parameter, Signature
from typing import Annotated, Any, get_type_hints

from fastapi import Depends, Header, Query, Request
from fastapi.routing import APIRoute

from fleet.api.site import Keyholder
from fleet.core.suggestions import did_you_mean
from fleet.errors import Refused
from fleet.views.pages import MAX_PAGE_SIZE
from fleet.views.runs import Filters

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=1024)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most items in the page.")]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]


def query_of(options: type | dict[str, type]) -> Any:
    """A dependency that gives those keys of a TypedDict, or of a table of types, that are in the query."""

    async def given(**parameters: object) -> dict[str, object]:
        return {name: value for name, value in parameters.items() if value is not None}

    hints = options if isinstance(options, dict) else get_type_hints(options, include_extras=True)
    each = (
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[hint, Query()])
        for name, hint in hints.items()
    )
    given.__signature__ = Signature(list(each))  # type: ignore[attr-defined]
    return Depends(given)


Filtered = Annotated[Filters, query_of(Filters)]


async def refuse_unknown_parameters(request: Request, _: Keyholder) -> None:
    """It asks for the caller so that a missing key is the first thing to be said."""
    if not request.query_params:
        return
    route: APIRoute = request.scope["route"]
    paths = request.app.openapi()["paths"]  # built once, and kept
    operation = paths[route.path_format][request.method.lower()]
    taken = {
        each["name"]: each["schema"] for each in operation.get("parameters", ()) if each["in"] == "query"
    }
    for name in request.query_params:
        if name not in taken:
            raise Refused(
                f"This route has no query parameter {name[:80]!r}.{_remedy(route, name, list(taken))}"
            )
        if len(set(request.query_params.getlist(name))) > 1 and taken[name].get("type") != "array":
            raise Refused(f"The query parameter {name} has several values. Send a request for each.")


def _remedy(route: APIRoute, name: str, taken: list[str]) -> str:
    if route.name == "submit_run":
        return " Put options in the job, a cost cap as limits.max_cost."
    return did_you_mean(name, taken, quote="'") or f" It takes {', '.join(taken) or 'none'}."
