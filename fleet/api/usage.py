"""The route for spend."""

from fastapi import APIRouter, Response

from fleet.api.bodies import Reply
from fleet.api.site import Keyholder
from fleet.service.admin.spend import usage
from fleet.views.tenants import Spend

router = APIRouter(prefix="/v1/usage", tags=["Usage"])


@router.get("", response_model=list[Spend])
async def get_usage(caller: Keyholder, since: str | None = None, until: str | None = None) -> Response:
    """Spend by UTC day and model, between two days written YYYY-MM-DD, both included."""
    return Reply(await usage(caller, since, until))
