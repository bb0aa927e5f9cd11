"""A run that goes on under a new definition: what of its past still stands.

A pipeline keeps each child that it would start again as it was: in the same place, with the same input, and, if the
child succeeded, under a plan that does the same work. A child that failed goes on under the new definition itself.
"""

from collections import Counter
from dataclasses import replace
from hashlib import sha256

from fleet.core.events import Redefined, Submitted
from fleet.core.limits import NO_LIMITS
from fleet.core.plans import Agent, Pipeline, Plan, Retry, Script, ToolSequence, spec_named, strictest
from fleet.core.state import EarlierChild, PipelineState, RunState, SequenceState, SteppedState, TurnState
from fleet.core.tools import offered_tools


def redefine(run: RunState, event: Redefined) -> None:
    """A child whose plan the new definition lacks keeps its own, but takes what its parent passes down."""
    definition, before, target = run.later_definitions[event.definition], run.plan, run.job.target
    assert target
    if definition.has(target):
        run.definition, run.plan = definition, definition.plan(target)
        run.submitted = replace(run.submitted, definition=event.definition)
    if inherited := event.inherited:
        run.job = replace(run.job, limits=replace(inherited.limits, max_children=run.job.limits.max_children))
        run.lineage = replace(
            run.lineage, caps=inherited.caps, scopes=inherited.scopes, privacy=inherited.privacy
        )
    run.limits, run.is_redefined = run.plan.limits.tightened_by(run.job.limits), True
    privacy = strictest(run.privacy, run.plan.privacy, run.lineage.privacy)
    if isinstance(run, TurnState) and privacy != run.privacy:
        _start_afresh(run)  # its transcript holds what may no longer be sent
    elif isinstance(run, SteppedState) and run.attempt and run.plan != before:
        _adapt_attempt(run, before)
    if not isinstance(run, TurnState):
        run.privacy = privacy


def _adapt_attempt(run: SteppedState, before: Plan) -> None:
    attempt = run.current_attempt
    if run.plan.contract != before.contract:
        attempt.verdict = None
    if isinstance(run, TurnState):
        attempt.drop_thinking()
        if not (attempt.rounds or attempt.unfinished or attempt.answer):
            _start_afresh(run)  # which loses nothing, and lets a new `prompt` apply
    elif isinstance(run, SequenceState):
        assert isinstance(before, ToolSequence)
        if run.plan.steps != before.steps:
            same = [old == new for old, new in zip(before.steps, run.plan.steps, strict=False)]
            del attempt.rounds[[*same, False].index(False) :]
            attempt.verdict = None
    elif _without_limits(run.plan) != _without_limits(before) and not attempt.open_round:
        _start_afresh(run)
    for call in attempt.open_round:
        if not (call.unknown or call.delegated or call.decision):  # one that may have run keeps its spec
            call.spec = spec_named(call.request.name, offered_tools(run))


def _start_afresh(run: SteppedState) -> None:
    run.attempt, run.used.attempts, run.family.to_retry = None, 0, []


def _without_limits(plan: Plan) -> Plan:
    """The plan without what only says where it runs, and for how long it may try."""
    plan = replace(plan, name="", queue="", limits=NO_LIMITS, retry=Retry(), approval_timeout_seconds=0)
    if isinstance(plan, Agent):
        return replace(plan, model_timeout_seconds=0)
    return replace(plan, timeout_seconds=0) if isinstance(plan, Script) else plan


def _fingerprint(fan_out: str, child: Submitted) -> str:
    """Of a child's place in its pipeline, and all that it is given."""
    given = fan_out, child.lineage.stage, child.job.input, child.lineage.briefing
    return sha256(repr(given).encode()).hexdigest()


def as_earlier_children(
    run: PipelineState, fan_out: str, started: dict[int, Submitted]
) -> dict[str, list[EarlierChild]]:
    """A fan-out's children, which are given by their numbers, as `run.earlier` holds them."""
    aside: dict[str, list[EarlierChild]] = {}
    for number, child in started.items():
        target, ended = child.job.target, run.family.ended.get(number)
        assert target
        earlier = EarlierChild(number, target, run.definition.plan(target), bool(ended and ended.result.ok))
        aside.setdefault(_fingerprint(fan_out, child), []).append(earlier)
    return aside


def kept_children(run: PipelineState, fan_out: str, wanted: list[Submitted]) -> dict[int, int]:
    """By the index of a child that is wanted, the number of an earlier one that stands for it."""
    kept, taken = {}, Counter[str]()  # a map's list may hold an item twice
    for index, child in enumerate(wanted):
        key = _fingerprint(fan_out, child)
        alike = run.earlier.get(key, [])
        if taken[key] < len(alike) and _stands_for(run, alike[taken[key]], child):
            kept[index] = alike[taken[key]].number
            taken[key] += 1
    return kept


def _stands_for(run: PipelineState, earlier: EarlierChild, wanted: Submitted) -> bool:
    assert wanted.job.target
    plan = run.definition.plan(wanted.job.target)
    is_called = isinstance(plan, Pipeline) and not plan.is_part  # so its stages are not this one's
    if is_called or not earlier.had_succeeded:
        return earlier.target == wanted.job.target
    return _without_limits(earlier.plan) == _without_limits(plan)
