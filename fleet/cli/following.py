"""Follows a batch to its end with a progress bar, writes its results, and sums it up."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from shlex import quote

from fleet.cli import output
from fleet.cli.local_worker import wait_with_worker
from fleet.cli.output import say
from fleet.client.display import Display, spend, watch
from fleet.errors import Conflict, OverCapacity
from fleet.files.writing import WriteOptions
from fleet.service.batches.feeding import Feed
from fleet.service.batches.submitter import pause_interrupted
from fleet.service.caller import Caller
from fleet.service.exporting import write_batch
from fleet.service.progress import batch_progress
from fleet.views.batches import Progress
from fleet.views.wording import counted, duration


async def follow(
    caller: Caller, name: str, slots: int, queues: Iterable[str], feed: Feed | None = None
) -> bool:
    """Returns False if it was interrupted. `slots` and `queues` are those of the local worker, if there is one."""
    progress = await batch_progress(caller, name)
    if progress.is_over and caller.starts_worker and not feed:
        return True

    async def show() -> None:
        with closing(Display(progress.finished)) as display:
            try:
                await watch(caller, name, display, feed)
            except (OverCapacity, Conflict) as stop:  # the rows that did go in still have results
                say(str(stop))
                await watch(caller, name, display)

    async def on_interrupt() -> None:
        if caller.starts_worker:
            await pause_interrupted(caller, name)

    return await wait_with_worker(caller, slots, queues, show(), on_interrupt=on_interrupt, batch=name)


async def export(
    caller: Caller, name: str, out: Path | None, options: WriteOptions, *, only_finished: bool
) -> str | None:
    """Returns the first failure among the rows, as an example."""
    count, failure = await write_batch(caller, name, out, options, only_finished=only_finished)
    if out:
        say(f"Wrote {counted(count, 'row')} to {out}.")
    return failure


def summarise(progress: Progress, first_failure: str | None, seconds: float | None) -> int:
    """Returns the exit status."""
    batch, took = progress.status, f" in {duration(seconds)}" if seconds is not None else ""
    share = f"{batch['succeeded']:,} of {counted(batch['total'], 'job')}"
    say(f"Batch {batch['batch']}: {share} succeeded{took}, {spend(progress)}.")
    for (status, reason), count in sorted(progress.outcomes.items(), key=lambda item: -item[1]):
        say(f"  {count:>9,}  {status:<9}  {reason}".rstrip())
    for caveat in output.caveats(batch):
        say(caveat)
    if batch["submitting"]:
        submitted = sum(progress.outcomes.values())
        say(f"Only {submitted:,} rows have been submitted. If that was cut short, submit the file again.")
    if first_failure:
        say(f"The first failure is {first_failure}")
    if batch["failed"] + batch["cancelled"] > progress.outcomes.get(("failed", "invalid_job"), 0):
        say(f"To go on with those jobs as they are: fleet retry {quote(batch['batch'])}")
        say(
            "If you mend their agent or pipeline first, add --current. "
            "For another --prompt or --model, run the file again with --keep."
        )
    for message in progress.status["messages"]:
        say(message)
    if progress.status["waits_for_a_person"]:
        return output.WAITS_FOR_A_PERSON
    return (
        output.SUCCEEDED if batch["succeeded"] == batch["total"] and not first_failure else output.SOME_FAILED
    )
