"""`fleet top`."""

import io
import json
import sys
from contextlib import ExitStack, redirect_stdout
from time import monotonic
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fleet.cli.options import JsonOption, ProjectOption
from fleet.cli.output import dollars, duration, say
from fleet.cli.status import print_overview
from fleet.core.values import Json
from fleet.errors import Unavailable

if TYPE_CHECKING:
    from fleet.cli.connection import Connection


def top(
    once: Annotated[bool, Option("--once", help="Measure for one interval, print, and return.")] = False,
    interval: Annotated[float, Option(min=0.1, max=3600, help="Seconds between views.")] = 1,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Watch the fleet's counts, rates, spend and workers until Ctrl-C."""
    import asyncio

    from rich.live import Live
    from rich.text import Text

    from fleet.cli.connection import with_fleet
    from fleet.client.overview import fleet_overview
    from fleet.client.rates import Rates

    async def work(fleet: "Connection") -> None:
        rates, is_live = Rates(), sys.stdout.isatty() and not (once or as_json)
        with ExitStack() as stack:
            screen = stack.enter_context(Live(screen=True, auto_refresh=False)) if is_live else None
            while True:
                try:
                    report = await fleet_overview(fleet.store)
                except Unavailable as outage:
                    if once:
                        raise
                    if screen:
                        screen.update(Text(str(outage)), refresh=True)
                    else:
                        say(str(outage))
                    await asyncio.sleep(interval)
                    continue
                report["rates"] = rates.add(monotonic(), report)
                if screen:
                    screen.update(Text(_view(report), no_wrap=True), refresh=True)
                elif report["rates"]:
                    print(json.dumps(report) if as_json else _view(report), flush=True)
                    if once:
                        return
                await asyncio.sleep(interval)

    with_fleet(
        project, work, stores=not once
    )  # to see work that is submitted later, it needs the real server


def _view(report: dict[str, Json]) -> str:
    with redirect_stdout(io.StringIO()) as view:
        if rates := report["rates"]:
            print(
                f"Last {duration(rates['seconds'])}: {rates['succeeded_per_second']:,.1f} batch jobs/s succeeded, "
                f"{rates['failed_per_second']:,.1f}/s failed, queue {rates['queued_change_per_second']:+,.1f}/s, "
                f"{dollars(round(rates['dollars_per_hour'], 2))} an hour."
            )
        else:
            print("Measuring rates.")
        print_overview(report)
    return view.getvalue()
