"""Open: settle how private the run is, run what comes first, and build the first messages."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fleet.core.events import CommandsStarted, Event, Halted, ModelCalled, Opened, Reused, Warned
from fleet.core.fold import own_messages
from fleet.core.pipeline import input_of, input_problem
from fleet.core.plans import Pipeline, PrivacyMode, Repo, strictest
from fleet.core.state import PipelineState, TurnState
from fleet.core.values import as_text
from fleet.perform.commands import run_operators_command, run_stage_hooks, seconds_for
from fleet.perform.context import Context, hides
from fleet.perform.expected_files import files_already_there
from fleet.perform.prompt import opening_messages, texts_of
from fleet.perform.step import Step
from fleet.privacy.fairness import LARGE
from fleet.providers.billing import Terms
from fleet.toolkit.cloning import clone
from fleet.toolkit.protocol import ToolError

_CLONE_SECONDS = 900


async def open_attempt(context: Context) -> Step:
    run, hooks = context.run, context.run.plan.hooks.on_start
    first = run.started_ms is None
    pipeline = run.plan if isinstance(run, PipelineState) else None
    if pipeline and (problem := input_problem(run.job, pipeline)):
        return Step([Halted("invalid_job", problem)])
    if first and run.lineage.reusable and (earlier := await context.host.earlier_success()):
        return Step([Reused(earlier.run_id or "", earlier.output)])
    repo = pipeline.repo if pipeline and run.job.workspace is None else None
    if not first or not (hooks or repo):
        if first and (call := await _call_after_long_masking(context)):
            return Step(effect=partial(_opened, context), leads_to=call)
        return Step(await _opened(context))

    async def start() -> Sequence[Event]:
        if pipeline:
            return await _start_pipeline(context, pipeline, repo)
        events = await run_stage_hooks(context, "on_stage_start", hooks, {"input": run.job.input})
        return events if events and isinstance(events[-1], Halted) else [*events, *await _opened(context)]

    return Step(intent=[CommandsStarted()], effect=start, seconds=seconds_for(hooks) + _CLONE_SECONDS)


async def _privacy(context: Context) -> PrivacyMode | None:
    """The strictest that anyone has asked for. A session that was masked once stays so."""
    run, default = context.run, context.project.privacy.mode
    asked = run.job.anonymize or bool(run.job.pii) or context.tenant_anonymizes
    earlier = [turn.privacy for turn in await context.host.history() if hides(turn.privacy)]
    return strictest(default if asked else None, run.plan.privacy, run.lineage.privacy, run.privacy, *earlier)


async def _call_after_long_masking(context: Context) -> ModelCalled | None:
    """The least that the first call can hold, if there is much to mask before it."""
    run, job = context.run, context.run.job
    if not isinstance(run, TurnState) or not await _privacy(context):
        return None
    given = (job.input, job.request and job.request.body, run.lineage.briefing.outputs)
    if sum(map(len, [*map(as_text, given), *texts_of(job.messages, None)])) <= LARGE:
        return None
    tokens = 1 if job.request else max(run.plan.max_tokens, 1)
    terms = Terms("batch") if run.tier_at(context.host.now_ms()) == "batch" else Terms()
    return ModelCalled(
        run.route, context.project.prices.worst_case_nanos(run.route, 0, tokens, terms), tokens
    )


async def _opened(context: Context) -> list[Event]:
    mode = await _privacy(context)
    if not isinstance(context.run, TurnState):
        return [Opened((), mode)]
    messages, warnings = await opening_messages(context, context.run, mode)
    files = await files_already_there(context) if context.run.started_ms is None else {}
    return [*warnings, Opened(None if messages == own_messages(context.run) else messages, mode, files=files)]


def _located(repo: Repo, project: Path) -> Repo:
    """A relative path starts at the project, wherever the worker was started."""
    is_remote = ":" in repo.url.partition("/")[0]  # as git tells them apart
    return repo if is_remote else replace(repo, url=str(project / repo.url))


async def _start_pipeline(context: Context, pipeline: Pipeline, repo: Repo | None) -> list[Event]:
    if repo:
        try:
            await clone(_located(repo, context.project.root), context.workspace())
        except ToolError as error:
            return [Halted("error", context.project.secrets.text(str(error)))]
    folder = context.workspace() if repo else None
    values = {"input": input_of(context.run.job, pipeline)}
    warnings, startup = [], {}
    for command in pipeline.hooks.on_start:
        ran = await run_operators_command(context, command, values, folder=folder)
        if ran.complaint is None:
            startup[command.name] = ran.output
        else:
            warnings.append(Warned(f"The start-up command for {command.name} failed: {ran.complaint}"))
    return [*warnings, Opened((), await _privacy(context), startup)]
