"""Turns the signals in a run's inbox into events."""

from collections.abc import Mapping

from fleet.core import events as e
from fleet.core.lineage import child_id
from fleet.core.state import Run
from fleet.store.codec import Unreadable
from fleet.store.connection import Store
from fleet.store.journals import read_standings


async def events_of(store: Store, run: Run, signals: Mapping[str, bytes]) -> list[e.Event]:
    """An inbox has no order, so a retry is put first and a cancel last."""
    by_kind: dict[str, list[str]] = {kind: [] for kind in ("retry", "decision", "child", "cancel", "abort")}
    for name in signals:
        kind = name.partition(":")[0]
        if kind not in by_kind:
            raise Unreadable(f"The signal {kind} needs a newer release of Fleet.")
        by_kind[kind].append(name)

    events: list[e.Event] = [e.Retried()] if by_kind["retry"] and run.result else []
    events += (store.codec.decode(e.Decided, signals[name]) for name in by_kind["decision"])
    if numbers := sorted(int(name.partition(":")[2]) for name in by_kind["child"]):
        standings = await read_standings(store, [child_id(run.id, number) for number in numbers])
        for number, standing in zip(numbers, standings, strict=True):
            assert standing
            last = standing.finished or e.Finished(standing.result)
            events.append(e.ChildEnded(number, last.result, last.tool_results, last.reused))
    if by_kind["cancel"] or by_kind["abort"]:
        events.append(e.Cancelled(now=bool(by_kind["abort"])))
    return events
