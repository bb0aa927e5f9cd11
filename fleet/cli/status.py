"""`fleet status`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from fleet.cli.options import JsonOption, ProjectOption
from fleet.cli.output import dollars, harmless, print_json, print_table
from fleet.core.values import Json

if TYPE_CHECKING:
    from fleet.cli.connection import Connection

_COUNTS = ("total", "succeeded", "failed", "cancelled", "running", "waiting", "queued")


def status(
    batch: Annotated[
        str | None, Argument(metavar="[BATCH]", help="One batch, in place of the fleet.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show counts, spend and workers, for the fleet or for one batch."""
    # The Redis client loads OpenTelemetry's SDK if it can, which would be an eighth of this command's time.
    sys.modules.setdefault("opentelemetry", None)  # type: ignore[arg-type]
    from fleet.cli.connection import with_fleet
    from fleet.client.overview import fleet_overview
    from fleet.client.progress import batch_progress

    async def work(fleet: "Connection") -> None:
        report = (
            (await batch_progress(fleet.store, batch)).to_row()
            if batch
            else await fleet_overview(fleet.store)
        )
        (print_json if as_json else _print_batch if batch else print_overview)(report)

    with_fleet(project, work)


def _print_batches(batches: list[dict[str, Json]]) -> None:
    rows = ([b["batch"], *(b[name] for name in _COUNTS), dollars(b["cost"])] for b in batches)
    print_table(["batch", *_COUNTS, "cost"], rows)


def _print_batch(batch: dict[str, Json]) -> None:
    _print_batches([batch])
    if batch["stop_reasons"]:
        print("\n" + ", ".join(f"{reason} {count:,}" for reason, count in batch["stop_reasons"].items()))
    if batch["max_cost"] is not None:
        print(f"It may spend {dollars(batch['max_cost'])} in all.")
    if batch["submitting"]:
        print("Its rows are still being submitted, or that was cut short.")
    for message in batch["messages"]:
        print(harmless(message))


def print_overview(report: dict[str, Json]) -> None:
    waits = "".join(f", {count:,} {reason}" for reason, count in report["waits"].items())
    print(f"Runs: {report['running']:,} running, {report['queued']:,} queued{waits}.")
    print(f"Spent today (UTC): {dollars(report['spent_today'])}.")
    if workers := report["workers"]:
        print()
        rows = (
            [
                w["id"],
                f"{w['host']}:{w['pid']}",
                ",".join(w["queues"]),
                f"{w['running']}/{w['slots']}" + " draining" * w["draining"],
            ]
            for w in workers
        )
        print_table(["worker", "process", "queues", "slots in use"], rows)
    else:
        print("No worker is alive.")
    if report["batches"]:
        print()
        _print_batches(report["batches"])
    for message in report["messages"]:
        print(harmless(message))
