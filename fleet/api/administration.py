"""The routes for the whole fleet: its status, workers, providers and tenants, and who did what."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from fleet.api.bodies import Reply, read_object, takes
from fleet.api.queries import Limit
from fleet.api.site import Keyholder
from fleet.core.units import MAX_DOLLARS, to_nanos
from fleet.service.admin import tenants
from fleet.service.admin.tenant_settings import TenantSettings, change_tenant
from fleet.service.health import providers
from fleet.service.health.overview import dismiss_worker, overview
from fleet.service.trail import read_trail
from fleet.views.keys import TrailEntry
from fleet.views.overview import Outage, Overview, WorkerRow
from fleet.views.pages import PAGE_SIZE
from fleet.views.tenants import TenantRow

router = APIRouter(prefix="/v1", tags=["The fleet"])


class Credit(BaseModel, extra="forbid"):
    amount: float = Field(ge=0, le=MAX_DOLLARS, description="Dollars of its spend to write off.")


class WrittenOff(TypedDict):
    written_off: float


class Reopened(TypedDict):
    was_paused: bool


@router.get("/status", response_model=Overview)
async def get_status(caller: Keyholder) -> Response:
    """Counts, spend, workers, the latest batches, and whatever is wrong."""
    return Reply(await overview(caller))


@router.get("/workers", response_model=list[WorkerRow])
async def list_workers(caller: Keyholder) -> Response:
    """Those that are alive."""
    return Reply((await overview(caller))["workers"])


@router.post("/workers/{worker}/dismiss", status_code=204)
async def dismiss(worker: str, caller: Keyholder) -> None:
    """Stop reporting a lost worker."""
    await dismiss_worker(caller, worker)


@router.get("/providers", response_model=list[Outage])
async def list_outages(caller: Keyholder) -> Response:
    """The providers that are paused, and the routes that are down."""
    return Reply(await providers.outages(caller))


@router.post("/providers/{provider}/resume", response_model=Reopened)
async def resume_provider(provider: str, caller: Keyholder) -> Response:
    """Reopen a provider that was paused for its key or its credit."""
    return Reply(Reopened(was_paused=await providers.resume_provider(caller, provider)))


@router.get("/tenants", response_model=list[TenantRow])
async def list_tenants(caller: Keyholder) -> Response:
    """Those that are set up or have submitted work. A tenant's key gets its own alone."""
    return Reply(await tenants.list_tenants(caller))


@router.get("/tenants/{tenant}", response_model=TenantRow)
async def get_tenant(tenant: str, caller: Keyholder) -> Response:
    """Its settings, and its spend in the current window."""
    return Reply(await tenants.show_tenant(caller, tenant))


@router.patch("/tenants/{tenant}", response_model=TenantRow, openapi_extra=takes(TenantSettings))
async def set_tenant(tenant: str, request: Request, caller: Keyholder) -> Response:
    """Set it up or change it. What is not given stays as it is, and null lifts a limit."""
    return Reply(await change_tenant(caller, tenant, await read_object(request, TenantSettings)))


@router.post("/tenants/{tenant}/credit", response_model=WrittenOff, openapi_extra=takes(Credit))
async def credit_tenant(tenant: str, request: Request, caller: Keyholder) -> Response:
    """Write spend off, the unconfirmed first, and never more than was spent."""
    nanos = to_nanos((await read_object(request, Credit)).amount)
    return Reply(WrittenOff(written_off=await tenants.credit(caller, tenant, nanos)))


@router.get("/trail", response_model=list[TrailEntry])
async def get_trail(
    caller: Keyholder,
    limit: Limit = PAGE_SIZE,
    subject: Annotated[str | None, Query(description="A run's id, or a batch's or tenant's name.")] = None,
) -> Response:
    """Who decided or controlled what, the latest first."""
    return Reply(await read_trail(caller, limit, subject))
