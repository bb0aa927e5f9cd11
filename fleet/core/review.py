"""A review is a child turn that judges its parent's output. It never leads to another attempt."""

import re

from fleet.core import children
from fleet.core.actions import Action, Append, Finish, Spawn, SpawnReviewer
from fleet.core.events import ChildEnded, Warned
from fleet.core.json_in_prose import candidates, meant
from fleet.core.lineage import Briefing
from fleet.core.plans import Target
from fleet.core.state import Ending, SteppedState
from fleet.core.values import Json, as_text

_INSTRUCTION = (
    "Review another agent's work: the task it was given and its output follow. "
    'Reply with JSON: {"approved": true or false, "feedback": "the reason"}.'
)
# The word must stand alone or be affirmed: "approved: false" and "OK, but" begin in the same way.
_APPROVAL = re.compile(
    r"""\W*(approved?|pass(ed)?|accept(ed)?|ok|lgtm|true|yes)[ *"']*($|[.!\n]|[:=][ *"']*(true|yes)\b)""",
    re.IGNORECASE,
)


def decide_review(run: SteppedState) -> Action | None:
    """None if there is no review, or nothing in it stands in the way of finishing."""
    review = run.plan.review
    if review is None:
        return None
    key = f"review at {run.current_attempt.judged_at}"
    if key not in run.family.fan_outs:
        return SpawnReviewer(key)
    endings = children.joined(run, key)
    if endings is None:
        return children.WAIT_FOR_CHILDREN
    objection = _objection(run, review.agent, endings[0])
    if objection is None or objection in run.warnings:
        return None
    if review.on_fail == "warn":
        return Append(Warned(objection))
    return Finish(Ending.failed("output_rejected", objection))


def spawn_reviewer(run: SteppedState, key: str, output: Json) -> Spawn:
    assert run.plan.review
    target = Target("agent", run.plan.review.agent)
    task = run.job.input if run.job.input is not None else [message.text for message in run.job.messages]
    child = children.child_of(run, target, {"task": task, "output": output}, Briefing(_INSTRUCTION))
    spawn = children.spawn_more(run, key, 1, lambda _: child)
    assert spawn
    return spawn


def _objection(run: SteppedState, reviewer: str, ended: ChildEnded) -> str | None:
    """Only a clear approval passes: a reviewer that fails or rambles has not approved."""
    result = ended.result
    if result.stop_reason == "output_rejected":
        return f"Reviewer {reviewer} did not approve: {result.error}"
    if not result.ok:
        return f"Reviewer {reviewer} gave no verdict. {children.cause(ended)}"
    contract = run.definition.agents[reviewer].contract
    if contract and contract.rejection:
        return None
    verdict = said = reason = result.output
    found = candidates(verdict) if isinstance(verdict, str) else []
    if chosen := meant(found, lambda data: isinstance(data, dict)):
        verdict = chosen.data
    if isinstance(verdict, dict):
        said = next((verdict[key] for key in ("approved", "verdict", "status", "pass") if key in verdict), "")
        reason = verdict.get("feedback") or verdict.get("reason") or verdict
    if _APPROVAL.match(as_text(said)):
        return None
    return f"Reviewer {reviewer} did not approve: {as_text(reason)}"
