"""A tenant's settings as a program or a form gives them: in dollars, and with None to lift a limit."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from fleet.core.policy import Window
from fleet.core.units import MAX_DOLLARS, to_nanos
from fleet.core.validation import checked
from fleet.service.admin.tenants import NO_LIMIT, set_tenant
from fleet.service.caller import Caller
from fleet.views.tenants import TenantRow

Count = Annotated[int, Field(ge=0, lt=10**15)]


@with_config(ConfigDict(extra="forbid"))
class TenantSettings(TypedDict, total=False):
    budget: Annotated[float, Field(ge=0, le=MAX_DOLLARS)] | None
    tokens: Count | None
    window: Window
    on_empty: Literal["wait", "stop"]
    weight: Annotated[float, Field(ge=0.001, le=1_000_000)]
    max_concurrency: Annotated[int, Field(ge=1, lt=10**15)] | None
    max_queued: Count | None
    agents: list[str] | None
    anonymize: bool


async def change_tenant(caller: Caller, name: str, settings: TenantSettings) -> TenantRow:
    settings = checked(TenantSettings, settings, "The settings")
    stored = {field: NO_LIMIT if setting is None else setting for field, setting in settings.items()}
    if "budget" in settings:
        del stored["budget"]
        stored["budget_nanos"] = NO_LIMIT if settings["budget"] is None else to_nanos(settings["budget"])
    return await set_tenant(caller, name, stored)
