"""Which providers and routes are not serving."""

from fleet.service.caller import Caller
from fleet.store import lanes, routes
from fleet.views.overview import Outage


async def outages(caller: Caller) -> list[Outage]:
    caller.require_whole_fleet("see the providers")
    paused, down = await lanes.paused_providers(caller.store), await routes.down_routes(caller.store)
    return [Outage(name=name, state="paused", cause=cause) for name, cause in paused.items()] + [
        Outage(name=name, state="down", cause=" ".join(routes.outage(name, kind)))
        for name, kind in down.items()
    ]
