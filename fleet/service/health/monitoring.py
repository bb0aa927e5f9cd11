"""What `fleet serve` gives to monitoring: readiness, the fleet's gauges, and its own counts."""

from contextlib import aclosing
from functools import partial

from fleet.housekeeping.schedule import Housekeeping
from fleet.service.caller import Fleet
from fleet.telemetry import gauges
from fleet.telemetry.tally import Tally


async def require_reachable(fleet: Fleet) -> None:
    await fleet.store.ping()


async def metrics_page(fleet: Fleet) -> tuple[bytes, str]:
    """The whole fleet's gauges, and their content type."""
    return await gauges.render(fleet.store)


def reporting_activity(fleet: Fleet, tally: Tally) -> aclosing[Housekeeping]:
    """Until it is closed, adds what a server counts to the fleet's recent activity."""
    return aclosing(Housekeeping([partial(tally.report, fleet.store)]))
