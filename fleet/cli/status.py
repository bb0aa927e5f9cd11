"""`fleet status` and `fleet dismiss`."""

from collections.abc import Iterable
from typing import Annotated

from typer import Argument

from fleet.cli.connection import connected
from fleet.cli.options import JsonOption
from fleet.cli.output import caveats, harmless, print_json, print_rows, print_table, say
from fleet.service.health.overview import dismiss_worker, overview
from fleet.service.progress import batch_status
from fleet.views.batches import BatchCounts, BatchStatus
from fleet.views.overview import Overview, ProviderBatchRow, WorkerRow
from fleet.views.wording import dollars, duration

_MOST_PROBLEMS = 20


async def status(
    batch: Annotated[
        str | None, Argument(metavar="[BATCH]", help="One batch, in place of the fleet.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    async with connected() as caller:
        if batch:
            (print_json if as_json else _print_batch)(await batch_status(caller, batch))
        else:
            (print_json if as_json else print_overview)(await overview(caller))


async def dismiss(
    name: Annotated[str, Argument(metavar="WORKER", help="As `fleet status` names it.")],
) -> None:
    async with connected() as caller:
        await dismiss_worker(caller, name)
    say(f"Worker {name} is no longer reported as lost.")


def print_batches(batches: Iterable[BatchCounts]) -> None:
    counts = ("total", "succeeded", "failed", "cancelled", "running", "waiting", "queued")
    print_rows(["batch", *counts, "cost"], batches)


def _print_batch(batch: BatchStatus) -> None:
    print_batches([batch])
    if batch["stop_reasons"]:
        print("\n" + ", ".join(f"{reason} {count:,}" for reason, count in batch["stop_reasons"].items()))
    for caveat in caveats(batch):
        print(caveat)
    if batch["saved"]:
        print(f"It has saved {dollars(batch['saved'])} against the standard price.")
    if batch["max_cost"] is not None:
        print(f"It may spend {dollars(batch['max_cost'])} in all.")
    if batch["submitting"]:
        print("Its rows are still being submitted, or that was cut short.")
    for message in batch["messages"]:
        print(harmless(message))


def _worker_cells(worker: WorkerRow) -> list[str]:
    slots = f"{worker['running']}/{worker['slots']}" + " draining" * worker["draining"]
    oldest = duration(worker["oldest_step"]["seconds"]) if "oldest_step" in worker else "-"
    return [worker["id"], ",".join(worker["queues"]), slots, oldest]


def _sent_cells(sent: ProviderBatchRow) -> list[str]:
    name = sent["provider_id"] or sent["id"]
    return [name, sent["route"], sent["state"], f"{sent['calls']:,}", duration(sent["age_seconds"])]


def print_overview(report: Overview) -> None:
    waits = "".join(f", {count:,} {reason}" for reason, count in report["waits"].items())
    print(f"Runs: {report['running']:,} running, {report['queued']:,} queued{waits}.")
    print(f"Spent today (UTC): {dollars(report['spent_today'])}.")
    if workers := report["workers"]:
        print()
        print_table(["worker", "queues", "slots in use", "oldest step"], map(_worker_cells, workers))
    else:
        print("No worker is alive.")
    if report["batches"]:
        print()
        print_batches(report["batches"])
    if sent := report["provider_batches"]:
        print()
        print_table(["provider batch", "route", "state", "calls", "age"], map(_sent_cells, sent))
    for problem in report["problems"][:_MOST_PROBLEMS]:
        alert = f" [{problem['alert']}]" if problem["alert"] else ""
        print(harmless(f"\n{problem['severity']:<10}{problem['cause']}{alert}\n{'':<10}{problem['remedy']}"))
    if (more := len(report["problems"]) - _MOST_PROBLEMS) > 0:
        print(f"\nThere are {more:,} more; --json lists them all.")
