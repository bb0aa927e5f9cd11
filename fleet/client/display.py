"""A batch's progress on standard error: a bar on a terminal, one line in a notebook, and else a line now and then."""

import asyncio
import sys
from collections.abc import Iterable
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from fleet.errors import DiskFull, Unavailable
from fleet.service.batches.feeding import Feed
from fleet.service.caller import Caller
from fleet.service.progress import UNSERVED, follow_batch
from fleet.views.batches import Progress
from fleet.views.terminal import say
from fleet.views.wording import dollars, duration

_RATE_SECONDS = 30
_LINE_SECONDS = 10  # between lines, where there is no terminal to draw on
_NOTEBOOK_SECONDS = 0.5
_OUTAGE_SECONDS = 120


class Display:
    def __init__(self, finished: int, *, draws: bool = True) -> None:
        """Unless it `draws`, it only tells what holds the batch up."""
        self._bar = Bar(
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True, force_jupyter=False),
            transient=True,
            speed_estimate_period=_RATE_SECONDS,
        )
        self._bar.add_task("", completed=finished)  # rows that finished earlier are no part of the rate
        self._told: dict[str, float] = {}
        self._last_line = monotonic()
        self._draws, self._is_in_notebook, self._width = draws, Console().is_jupyter, 0
        if draws and not self._is_in_notebook and sys.stderr.isatty():
            self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        self._rewrite("")

    def show(self, progress: Progress) -> None:
        done, failed, total = progress.finished, progress.status["failed"], progress.status["total"]
        [task] = self._bar.tasks
        self._bar.update(task.id, total=total, completed=done)
        rate = task.speed or 0
        left = f", {duration((total - done) / rate)} left" if rate else ""
        line = f"{done:,}/{total:,} done, {failed:,} failed, {rate:,.1f}/s, {spend(progress)}{left}"
        self._bar.update(task.id, description=line)
        pause, write = (_NOTEBOOK_SECONDS, self._rewrite) if self._is_in_notebook else (_LINE_SECONDS, say)
        if self._draws and not self._bar.live.is_started and monotonic() - self._last_line > pause:
            self._last_line = monotonic()
            write(line)

    def tell(self, messages: Iterable[str]) -> None:
        """Each at most once a minute, however its figures change meanwhile."""
        for message in messages:
            gist = "".join(character for character in message[:40] if not character.isdigit())
            if monotonic() - self._told.get(gist, -60) >= 60:
                self._told[gist] = monotonic()
                self._rewrite("")
                say(message)

    def _rewrite(self, line: str) -> None:
        if line or self._width:
            print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
        self._width = len(line)


async def watch(
    caller: Caller, name: str, display: Display, feed: Feed | None = None, *, until_fed: bool = False
) -> None:
    """Until every row has finished, or only a person can move the rest. Meanwhile it sees to the `feed`."""
    last_seen, untold = monotonic(), UNSERVED if caller.starts_worker else ()  # its own is on the way

    def show(progress: Progress) -> None:
        nonlocal last_seen
        last_seen = monotonic()
        display.show(progress)
        if not progress.status["waits_for_a_person"]:
            display.tell(m for m in progress.status["messages"] if not m.startswith(untold))

    while True:
        try:
            if feed and not feed.is_done:
                await feed.send_the_rest(show, display.tell)
            if until_fed:
                return
            async for progress in follow_batch(caller, name):
                show(progress)
            return
        except DiskFull:
            raise
        except Unavailable as error:
            if monotonic() - last_seen > _OUTAGE_SECONDS:
                raise Unavailable(
                    f"{error} Batch {name} was submitted, and doing the same again goes on with it."
                ) from None
            display.tell([f"{error} Trying again."])
            await asyncio.sleep(0.5)


def spend(progress: Progress) -> str:
    cost, saved = progress.status["cost"], progress.status["saved"]
    if cost is None:
        return "cost unknown (a model has no price)"
    return f"{dollars(cost)} spent, {dollars(saved)} saved" if saved else f"{dollars(cost)} spent"
