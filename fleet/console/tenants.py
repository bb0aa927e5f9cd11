"""Tenants and their budgets, workers, and the audit trail."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import cast

from fastapi import APIRouter, Response

from fleet.console.rendering import url
from fleet.console.visits import Visiting, go_to
from fleet.errors import Refused
from fleet.service.admin import spend, tenants
from fleet.service.admin.tenant_settings import TenantSettings, change_tenant
from fleet.service.health.overview import dismiss_worker, overview
from fleet.service.trail import read_trail

router = APIRouter()

_FIELDS: dict[str, Callable[[str], object]] = {
    "budget": float,
    "window": str,
    "weight": float,
    "max_concurrency": int,
    "max_queued": int,
}


@router.get("/tenants")
async def all_tenants(visit: Visiting) -> Response:
    return visit.page("tenants", tenants=await tenants.list_tenants(visit.caller))


@router.get("/tenants/{tenant}")
async def one_tenant(tenant: str, visit: Visiting) -> Response:
    return visit.page(
        "tenant",
        tenant=await tenants.show_tenant(visit.caller, tenant),
        usage=await spend.usage(visit.caller, datetime.now(UTC).date() - timedelta(days=6), None, tenant),
        trail=await read_trail(visit.caller, 10, tenant, among_latest=2000),
    )


@router.post("/tenants/{tenant}")
async def save_tenant(tenant: str, visit: Visiting) -> Response:
    """Only what was edited is set, so that the rest goes on following config.yaml and other people's changes."""
    form, settings = visit.form, dict[str, object]()
    for name, read in _FIELDS.items():
        if (typed := form.get(name, "").strip()) != form.get(f"was_{name}", ""):
            try:
                settings[name] = read(typed) if typed else None
            except ValueError:
                wanted = "a whole number" if read is int else "a number"
                raise Refused(f"{name} is {typed[:40]!r}. Give {wanted}, or nothing for no limit.") from None
    await change_tenant(visit.caller, tenant, cast(TenantSettings, settings))
    return go_to(
        url("tenants", tenant), f"Saved the settings of {tenant}." if settings else "Nothing was changed."
    )


@router.get("/workers")
async def workers(visit: Visiting) -> Response:
    return visit.page("workers", fleet=await overview(visit.caller))


@router.post("/workers/{worker}/dismiss")
async def dismiss(worker: str, visit: Visiting) -> Response:
    await dismiss_worker(visit.caller, worker)
    return go_to(visit.form.get("back"), f"Dismissed worker {worker}.")


@router.get("/trail")
async def trail(visit: Visiting) -> Response:
    return visit.page("trail", trail=await read_trail(visit.caller, 200))
