"""`fleet run`, `fleet submit` and `fleet results`."""

from asyncio import CancelledError
from dataclasses import dataclass
from shlex import quote
from time import monotonic
from typing import Annotated

from typer import Argument, Option

from fleet.cli import output
from fleet.cli.agent_options import AgentOptions
from fleet.cli.connection import connected
from fleet.cli.following import export, follow, summarise
from fleet.cli.job_files import JobFile, ResultFile
from fleet.cli.options import (
    DEFAULT_SLOTS,
    DetectorsOption,
    JsonOption,
    SlotsOption,
    TargetOptions,
    given,
    listed,
)
from fleet.cli.output import print_json, say, say_if_mock, say_if_no_model, say_routes
from fleet.core.pricing import Tier
from fleet.service.batches.estimate import estimate_batch
from fleet.service.batches.resubmitting import TRIAL_SUFFIX
from fleet.service.batches.rounds import OUTPUT_TOKENS
from fleet.service.batches.submitter import Submitter, as_async_iterator, resume_interrupted
from fleet.service.caller import Caller
from fleet.service.health.overview import has_workers
from fleet.service.progress import NO_WORKER, batch_progress
from fleet.service.submitting.options import BatchOptions
from fleet.views.batches import Accepted
from fleet.views.wording import counted, dollars


@dataclass(frozen=True)
class Batching:
    batch: Annotated[
        str | None, Option(help="The batch's name; by default one made from the file's path.")
    ] = None
    max_cost: Annotated[
        float | None,
        Option(metavar="USD", help="The most that the batch may ever spend. The rest then waits."),
    ] = None
    tier: Annotated[Tier | None, Option(help="batch and flex cost half as much, and take longer.")] = None
    deadline: Annotated[
        str | None,
        Option(metavar="TIME", help="Such as 6h. To meet it, what is left goes at the standard tier."),
    ] = None
    cache: Annotated[
        bool | None, Option("--cache/--no-cache", help="Answer an identical request from the earlier reply.")
    ] = None
    fresh: Annotated[bool, Option("--fresh", help="Run every row again.")] = False
    keep: Annotated[bool, Option("--keep", help="The definition has changed: keep the finished rows.")] = (
        False
    )
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Give bad rows a result and run the rest.")
    ] = False
    samples: Annotated[
        int | None, Option(metavar="N", min=1, max=100, help="Run each row N times, as ID#1, ID#2 and so on.")
    ] = None
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Also go on with the rows that failed before.")
    ] = False
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the rows and estimate their cost; run nothing.")
    ] = False
    detectors: DetectorsOption = None

    def submitter(
        self, caller: Caller, file: JobFile, what: BatchOptions, *, stays: bool = False
    ) -> Submitter:
        options = given(self, **what, detectors=listed(self.detectors), batch=None, dry_run=None)
        return Submitter(
            caller,
            options,
            prompt=file.template,
            source=file.shown,
            checks_keys=not self.dry_run,
            is_trial=file.limit is not None,
            stays=stays,
            tell=say,
        )

    def name(self, file: JobFile, submitter: Submitter) -> str:
        return file.default_batch(submitter.defaults) if self.batch is None else self.batch


async def run(
    file: JobFile,
    what: TargetOptions,
    own: AgentOptions,
    batching: Batching,
    written: ResultFile,
    concurrency: SlotsOption = DEFAULT_SLOTS,
    as_json: Annotated[bool, Option("--json", help="Print --dry-run's estimate as JSON.")] = False,
) -> int | None:
    writing, started = written.checked(file.path, file.expect), monotonic()
    if batching.dry_run:
        await _estimate(file, what, own, batching, as_json)
        return None
    async with connected(stores=True) as caller:
        submitter = batching.submitter(caller, file, own.options(what), stays=True)
        accepted = await _submit(caller, submitter, file, batching)
        name, feed = accepted.name, submitter.feed
        if feed:
            caller.fleet.closing.callback(feed.close)
            say("Redis has no room for them all at once, so this command sends rows as others finish.")
        ended = await follow(caller, name, concurrency, accepted.queues, feed)
        failure = await export(caller, name, written.path, writing, only_finished=not ended)
        progress = await batch_progress(caller, name)
    if ended:
        return summarise(progress, failure, monotonic() - started)
    if feed and not feed.is_done:
        rest = f"Not every row has been sent. To run the rest, repeat with --batch {quote(name)}."
    elif not caller.starts_worker:
        rest = f"The fleet goes on with the rest. To stop it: fleet cancel {quote(name)}"
    elif file.path and not (file.limit and name.endswith(TRIAL_SUFFIX)):
        rest = f"The same command{' without --fresh' if batching.fresh else ''} runs the rest."
    else:
        rest = f"fleet results {name} --wait runs the rest."
    status = progress.status
    if status["held"] and status["stop_reasons"].keys() & {"waiting_batch", "waiting_children"}:
        rest += " What a provider already has goes on meanwhile, and is not sent again."
    say(f"Interrupted with {progress.finished:,} of {counted(status['total'], 'job')} finished. {rest}")
    return output.INTERRUPTED


async def submit(
    file: JobFile, what: TargetOptions, own: AgentOptions, batching: Batching, as_json: JsonOption = False
) -> None:
    if batching.dry_run:
        await _estimate(file, what, own, batching, as_json)
        return
    async with connected(stores=True) as caller:
        accepted = await _submit(caller, batching.submitter(caller, file, own.options(what)), file, batching)
        if not await has_workers(caller):
            say(NO_WORKER)
    if as_json:
        print_json(
            {"batch": accepted.name, "rows": accepted.rows, "new": accepted.new, "invalid": accepted.invalid}
        )
    else:
        print(accepted.name)


async def results(
    batch: Annotated[str, Argument(metavar="BATCH", help="The name that `fleet submit` printed.")],
    written: ResultFile,
    wait: Annotated[bool, Option("--wait", help="Wait until every job has finished.")] = False,
    concurrency: SlotsOption = DEFAULT_SLOTS,
) -> int:
    writing, ended = written.checked(None), True
    async with connected() as caller:
        if wait:
            await resume_interrupted(caller, batch)
            queues = {"default"}
            if caller.starts_worker and not (await batch_progress(caller, batch)).is_over:
                drafts = (await caller.project()).catalog.drafts.values()
                queues |= {draft.plan.queue for draft in drafts}
            ended = await follow(caller, batch, concurrency, queues)
        progress = await batch_progress(caller, batch)
        failure = await export(caller, batch, written.path, writing, only_finished=not ended)
    status = summarise(progress, failure, None)
    return status if ended else output.INTERRUPTED


async def _submit(caller: Caller, submitter: Submitter, file: JobFile, batching: Batching) -> Accepted:
    name = batching.name(file, submitter)
    await caller.project()
    last_said, so_far = monotonic(), ""

    def on_progress(sent: int, total: int) -> None:
        nonlocal last_said, so_far
        so_far = f"Submitted {sent:,} of {total:,} rows"
        if monotonic() - last_said > 5:
            last_said = monotonic()
            say(f"{so_far}.")

    try:
        accepted = await submitter.submit(name, as_async_iterator(file.rows(submitter.defaults)), on_progress)
    except CancelledError:
        if so_far:
            say(f"Interrupted. {so_far}, which will run. To add the rest, repeat with --batch {quote(name)}.")
        raise
    known = (
        f", {accepted.rows - accepted.new:,} of them submitted before" if accepted.new < accepted.rows else ""
    )
    invalid = f", {accepted.invalid:,} invalid" if accepted.invalid else ""
    say(f"Batch {accepted.name} has {counted(accepted.rows, 'job')}{known}{invalid}.")
    say_routes(accepted.routes)
    say_if_mock(accepted.routes)
    say_if_no_model(accepted.detectors)
    return accepted


async def _estimate(
    file: JobFile, what: TargetOptions, own: AgentOptions, batching: Batching, as_json: bool
) -> None:
    async with connected() as caller:
        submitter = batching.submitter(caller, file, own.options(what))
        rows = as_async_iterator(file.rows(submitter.defaults))
        row = await estimate_batch(caller, submitter, rows, batching.name(file, submitter))
    if as_json:
        print_json(row)
        return
    invalid = f" ({row['invalid']:,} invalid)" if row["invalid"] else ""
    tokens = f"{row['input_tokens']:,} input and {row['output_tokens']:,} output tokens"
    print(
        f"{counted(row['rows'], 'row')}{invalid}: about {counted(row['model_calls'], 'model call')}, {tokens}."
    )
    if row["cost"] is None:
        print("The cost is unknown: a model has no price. Add its rates under `prices` in config.yaml.")
    else:
        most = dollars(row["cost_at_max_tokens"])
        print(f"Estimated cost: {dollars(row['cost'])}, or {most} if every reply reaches max_tokens.")
    if len(row["cost_by_tier"]) > 1:
        print(
            f"By tier: {', '.join(f'{tier} {dollars(cost)}' for tier, cost in row['cost_by_tier'].items())}."
        )
    if row["learned_from"]:
        say(
            f"This goes by the {counted(row['learned_from'], 'row')} already run. Only --max-cost is a limit."
        )
        return
    each = (
        "each agent of a pipeline once"
        if row["fans_out"]
        else "one round of tools for an agent that has them"
    )
    say(f"This assumes replies of {OUTPUT_TOKENS} tokens and {each}. Only --max-cost is a limit.")
