"""Follows one run: its reply on standard output as it is written, and its steps on standard error."""

import asyncio
import sys
from functools import partial

from fleet.cli import output
from fleet.cli.local_worker import wait_with_worker
from fleet.cli.output import harmless, print_json, say
from fleet.core.jobs import Result
from fleet.core.values import as_text, to_json
from fleet.service.caller import Caller
from fleet.service.controls.dispatch import control
from fleet.service.inspecting.events import follow_events
from fleet.service.progress import NO_WORKER, run_obstacles
from fleet.service.results import run_result
from fleet.views.batches import Accepted
from fleet.views.events import RunEvent
from fleet.views.wording import dollars


class _Printer:
    def __init__(self, silent: bool) -> None:
        self.has_streamed = False
        self._silent, self._mid_line = silent, False

    async def follow(self, caller: Caller, run_id: str) -> None:
        try:
            async for event in follow_events(caller, run_id):
                self._show(event)
        finally:
            self._end_line()

    def _show(self, event: RunEvent) -> None:
        if event.type == "text" and not self._silent:
            self.has_streamed, self._mid_line = True, not event.text.endswith("\n")
            print(harmless(event.text) if sys.stdout.isatty() else event.text, end="", flush=True)
        elif event.position is not None:
            self._end_line()
        if event.type == "tool_called":
            say(f"> {event.data['tool']} {to_json(event.data['arguments'])[:200]}")
        elif event.type == "nudged":
            say(f"> sent back by rule {event.data['rule']}")

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            print(flush=True)


async def stream_run(caller: Caller, run: Accepted, *, slots: int, as_json: bool) -> int:
    run_id, printer = run.name, _Printer(silent=as_json)
    watchers = printer.follow(caller, run_id), _until_stuck(caller, run_id)
    cancel = partial(control, caller, "cancel", run_id, {}, now=True)
    if not await wait_with_worker(caller, slots, run.queues, *watchers, on_interrupt=cancel):
        say(f"Run {run_id} is cancelled.")
        return output.INTERRUPTED
    return await _conclude(caller, await run_result(caller, run_id), printer.has_streamed, as_json)


async def _until_stuck(caller: Caller, run_id: str) -> None:
    told, steady = {NO_WORKER} if caller.starts_worker else set(), 0
    while steady < 3:
        await asyncio.sleep(0.2)
        obstacles = await run_obstacles(caller, run_id)
        steady = steady + 1 if obstacles.need_a_person else 0
        for message in () if steady else [m for m in obstacles.messages if m not in told]:
            told.add(message)
            say(message)


async def _conclude(caller: Caller, result: Result, has_streamed: bool, as_json: bool) -> int:
    if as_json:
        print_json(result.to_row())
    elif result.output is not None and not has_streamed:
        print(harmless(as_text(result.output)))
    for warning in result.warnings:
        say(warning)
    if not result.finished:
        for message in (await run_obstacles(caller, result.run_id or "")).messages:
            say(message)
        say(
            f"Run {result.run_id} waits, and a worker finishes it once it can. See: fleet show {result.run_id}"
        )
        return output.WAITS_FOR_A_PERSON
    ending = "" if result.ok else f" {result.status} ({result.stop_reason})"
    tokens = f"{result.usage.total_tokens:,} tokens, cost {dollars(result.usage.cost)}"
    say(f"Run {result.run_id}{ending}: {tokens}. {result.error or ''}".rstrip())
    return output.SUCCEEDED if result.ok else output.SOME_FAILED
