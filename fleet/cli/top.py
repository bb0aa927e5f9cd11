"""`fleet top`."""

import asyncio
import io
import json
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from time import monotonic
from typing import Annotated

from rich.live import Live
from rich.text import Text
from typer import Option

from fleet.cli.connection import connected
from fleet.cli.options import JsonOption
from fleet.cli.output import say
from fleet.cli.rates import RateMeter, RateRow
from fleet.cli.status import print_overview
from fleet.errors import Unavailable
from fleet.service.health.overview import overview
from fleet.views.overview import Overview
from fleet.views.wording import dollars, duration


async def top(
    once: Annotated[bool, Option("--once", help="Measure for one interval, print, and return.")] = False,
    interval: Annotated[float, Option(min=0.1, max=3600, help="Seconds between views.")] = 1,
    as_json: JsonOption = False,
) -> None:
    meter, is_live = RateMeter(), sys.stdout.isatty() and not (once or as_json)
    async with connected(stores=not once) as caller:  # to see later work, it needs the real server
        with (
            Live(screen=True, auto_refresh=False) if is_live else nullcontext() as screen,
            _listening_for_q(is_live and sys.stdin.isatty()) as quits,
        ):
            # Killed outright, it would leave the terminal raw and the embedded server running.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, quits.set)
            while not quits.is_set():
                try:
                    report = await overview(caller)
                except Unavailable as outage:
                    if once:
                        raise
                    if screen:
                        screen.update(Text(str(outage)), refresh=True)
                    else:
                        say(str(outage))
                else:
                    rates = meter.add(monotonic(), report)
                    if screen:
                        screen.update(Text(_view(report, rates), no_wrap=True), refresh=True)
                    elif rates:
                        view = json.dumps({**report, "rates": rates}) if as_json else _view(report, rates)
                        print(view, flush=True)
                        if once:
                            return
                with suppress(TimeoutError):
                    await asyncio.wait_for(quits.wait(), interval)


@contextmanager
def _listening_for_q(has_keyboard: bool) -> Iterator[asyncio.Event]:
    quits, loop = asyncio.Event(), asyncio.get_running_loop()
    if not has_keyboard:
        yield quits
        return

    def read_key() -> None:
        if os.read(keyboard, 1) in (b"q", b"Q", b""):
            quits.set()

    usual = termios.tcgetattr(keyboard := sys.stdin.fileno())
    tty.setcbreak(keyboard)
    loop.add_reader(keyboard, read_key)
    try:
        yield quits
    finally:
        loop.remove_reader(keyboard)
        termios.tcsetattr(keyboard, termios.TCSAFLUSH, usual)


def _view(report: Overview, rates: RateRow | None) -> str:
    with redirect_stdout(io.StringIO()) as view:
        if rates:
            print(
                f"Last {duration(rates['seconds'])}: {rates['succeeded_per_second']:,.1f} jobs/s succeeded, "
                f"{rates['failed_per_second']:,.1f}/s failed, queue {rates['queued_change_per_second']:+,.1f}/s, "
                f"{dollars(round(rates['dollars_per_hour'], 2))} an hour."
            )
        else:
            print("Measuring rates.")
        print_overview(report)
    return view.getvalue()
