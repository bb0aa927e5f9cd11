"""The first page: what is wrong, with a way to mend it, and how work is flowing."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from fastapi import APIRouter, Response

from fleet.console.charts import charts_of
from fleet.console.rendering import url
from fleet.console.visits import Visiting, go_to
from fleet.errors import Unavailable
from fleet.service.admin.tenants import show_tenant
from fleet.service.caller import Caller
from fleet.service.finding.listing import failure_causes, list_batches
from fleet.service.health.overview import overview, recent_activity
from fleet.service.health.providers import resume_provider
from fleet.views.problems import Problem
from fleet.views.runs import Cause, Filters

router = APIRouter()

_BATCHES = 6


@dataclass(frozen=True, slots=True)
class Button:
    label: str
    address: str
    posts: bool = False


@router.get("/")
async def now(visit: Visiting, span: Literal["hour", "day"] = "hour") -> Response:
    caller = visit.caller
    causes = await causes_if_quick(caller, {}, timedelta(days=1))
    if caller.tenant:
        batches = (await list_batches(caller, limit=_BATCHES, cursor=None))["items"]
        return visit.page(
            "tenant_now", tenant=await show_tenant(caller, caller.tenant), batches=batches, causes=causes
        )
    fleet = await overview(caller)
    periods = await (
        recent_activity(caller, "minute", 60) if span == "hour" else recent_activity(caller, "hour", 24)
    )
    return visit.page(
        "now",
        fleet=fleet,
        problems=[(problem, _button(caller, problem)) for problem in fleet["problems"]],
        span=span,
        charts=charts_of(periods),
        causes=causes,
        batches=fleet["batches"][:_BATCHES],
    )


async def causes_if_quick(
    caller: Caller, filters: Filters, within: timedelta | None = None
) -> list[Cause] | None:
    """None if history is away, or there is none and a large batch has to be read. The page must not wait."""
    with suppress(TimeoutError, Unavailable):
        async with asyncio.timeout(3):
            return await failure_causes(caller, filters, within)
    return None


def _button(caller: Caller, problem: Problem) -> Button | None:
    if problem["control"] is None:
        return None
    action, given = problem["control"]["action"], problem["control"]["arguments"]
    match action:
        case "show_run":
            return Button("Open the run", url("runs", given["run_id"]))
        case "list_runs":
            return Button("See the runs", url("runs", **given))
        case "list_waiting":
            return Button("Open the inbox", url("inbox"))
        case "diff_definitions":
            return Button("See what changed", url("diff", **given))
        case _ if not caller.may("operate"):
            return None
        case "resume" if "provider" in given:
            return Button("Reopen provider", url("providers", given["provider"], "resume"), posts=True)
        case "resume" | "pause":
            return Button(
                f"{action.capitalize()} {next(iter(given))}", url("confirm", action, **given, back="/")
            )
        case "raise_budget":
            return Button("Raise the budget", url("tenants", given["tenant"]))
        case "dismiss_worker":
            return Button("Dismiss", url("workers", given["worker"], "dismiss"), posts=True)


@router.post("/providers/{provider}/resume")
async def reopen(provider: str, visit: Visiting) -> Response:
    was_paused = await resume_provider(visit.caller, provider)
    return go_to("/", f"Provider {provider} is {'open again' if was_paused else 'not paused'}.")
