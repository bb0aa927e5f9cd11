"""Which providers and routes are not serving, and reopening one that was paused."""

from fleet.errors import NotFound
from fleet.service import trail
from fleet.service.caller import Caller
from fleet.store import controls, lanes, routes
from fleet.views.overview import Outage


async def outages(caller: Caller) -> list[Outage]:
    caller.require_whole_fleet("see the providers")
    paused, down = await lanes.paused_providers(caller.store), await routes.down_routes(caller.store)
    return [Outage(name=name, state="paused", cause=cause) for name, cause in paused.items()] + [
        Outage(name=name, state="down", cause=" ".join(routes.outage(name, kind)))
        for name, kind in down.items()
    ]


async def resume_provider(caller: Caller, name: str) -> bool:
    """False if no provider was paused."""
    caller.require_operator("reopen a provider")
    if await controls.resume_provider(caller.store, name):
        await trail.record(caller, "resume provider", name)
        return True
    if others := ", ".join(await lanes.paused_providers(caller.store)):
        raise NotFound(f"Provider {name} is not paused. These are: {others}.")
    return False
