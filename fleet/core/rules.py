"""Continuation rules: small pure functions that send a turn back to work, or stop one that is stuck.

A rule is asked after every round of tool calls and at every answer. It judges by the record of
what ran, never by what the model says it did. Users' rules have the same form as these.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fleet.core.json_text import parse_json_or
from fleet.core.messages import Text
from fleet.core.plans import Agent, ToolKind
from fleet.core.state import Attempt, CallState
from fleet.core.tools import PLAN, kind_of
from fleet.core.values import Json


@dataclass(frozen=True, slots=True)
class Nudge:
    """A rule's verdict: send the model this message, and let it go on."""

    text: str


@dataclass(frozen=True, slots=True)
class Stop:
    """A rule's verdict: end the turn as `no_progress`."""

    reason: str


@dataclass(frozen=True, slots=True)
class CallRecord:
    tool: str
    kind: ToolKind | None  # None for a tool that the agent does not have
    arguments: Json
    result: str
    ok: bool


class Turn:
    """What a rule is shown. Texts are as the model saw them, so personal data is masked."""

    def __init__(self, agent: Agent, attempt: Attempt) -> None:
        self.agent = agent
        self.answer = attempt.answer  # None after a round of tool calls
        self.nudges: Mapping[str, int] = dict(attempt.nudges)  # so far, by rule
        self.rounds = [[_record(agent, call) for call in calls] for calls in attempt.rounds]
        self.open_steps = attempt.checklist.open_steps if attempt.checklist else []  # of its plan
        self._transcript, self._nudged_after = attempt.transcript, attempt.nudged_after

    @property
    def calls(self) -> list[CallRecord]:
        return [call for calls in self.rounds for call in calls]

    @property
    def request(self) -> str:
        """The last thing that the user wrote."""
        parts = (part for m in reversed(self._transcript) if m.role == "user" for part in reversed(m.parts))
        return next((part.text for part in parts if isinstance(part, Text) and part.trust == "user"), "")

    def rounds_since_nudge(self, rule: str) -> int:
        """All of them, if that rule has not nudged."""
        return len(self.rounds) - self._nudged_after.get(rule, 0)

    def has_tool(self, kind: ToolKind) -> bool:
        return any(kind_of(self.agent, spec) == kind for spec in self.agent.tools)


def _record(agent: Agent, call: CallState) -> CallRecord:
    assert call.answer
    arguments = parse_json_or(call.request.arguments, call.request.arguments)
    kind = kind_of(agent, call.spec) if call.spec else None
    result = call.answer.whole or call.answer.content
    return CallRecord(call.request.name, kind, arguments, result, call.succeeded)


Rule: TypeAlias = Callable[[Turn], Nudge | Stop | None]

_MEMORY_PUT = "memory-put"  # a write that needs no check after it
_ENGLISH = {
    "delivery": "You have described the work, but no tool call has succeeded. Do it now, with your tools.",
    "exploration": "You have only read so far. Read on if the task needs it; if you know enough, act or answer.",
    "verify_before_done": "No check has passed since your last change. Run one before you finish.",
    "green_light": "You have the go-ahead. Act on it now with your tools, without asking again.",
    "no_progress": "Your last calls failed or repeated earlier ones. Try another way, or answer now.",
    "plan": "Your plan has open steps. Do them and mark each done with its evidence, or revise the plan:",
}
_FRENCH = {
    "delivery": "Vous avez décrit le travail sans qu'aucun outil ait abouti. Faites-le avec vos outils.",
    "exploration": "Vous n'avez fait que lire. Continuez s'il le faut ; sinon, agissez ou répondez.",
    "verify_before_done": "Rien n'a vérifié votre dernière modification. Vérifiez-la avant de conclure.",
    "green_light": "Vous avez le feu vert. Agissez maintenant avec vos outils, sans redemander.",
    "no_progress": "Vos derniers appels ont échoué ou se répètent. Essayez autrement, ou répondez.",
    "plan": "Votre plan a des étapes ouvertes. Faites-les et prouvez chacune, ou révisez le plan :",
}
_ASSENT = (
    r"yes|yep|yeah|ok(?:ay)?|sure|go(?: ahead| for it| on)?|do it|proceed|continue|approved|ship it|lgtm"
    r"|sounds good|looks good|please do|make it so|let's do it|let's go|oui|ouais|d'accord|vas[- ]y|allez[- ]y"
    r"|allons[- ]y|on y va|fais[- ]le|faites[- ]le|c'est parti|c'est bon|feu vert|fonce|lance[- ]toi|je valide"
    r"|valid[ée]|continuez"
)
_FILLER = r"please|now|then|and|stp|svp|s'il (?:te|vous) pla[iî]t"
_GO_AHEAD = re.compile(rf"(?=.*\b(?:{_ASSENT})\b)(?:(?:{_ASSENT}|{_FILLER})\b[\s,.!]*)+", re.DOTALL)


def _nudge(turn: Turn, rule: str) -> Nudge:
    return Nudge((_FRENCH if turn.agent.locale == "fr" else _ENGLISH)[rule])


def delivery(turn: Turn) -> Nudge | Stop | None:
    """With `require_delivery`, an answer needs a successful tool call behind it."""
    if turn.answer is None or not turn.agent.require_delivery:
        return None
    plans = turn.agent.max_plan_revisions is not None  # and to plan is not to deliver
    if any(call.ok and not (plans and call.tool == PLAN.name) for call in turn.calls):
        return None
    if turn.nudges.get("delivery"):
        return Stop("The agent answered twice without one successful tool call.")
    return _nudge(turn, "delivery")


def exploration(turn: Turn) -> Nudge | None:
    """An agent that can write should not read for ever."""
    most = 8 if turn.agent.audit_mode else 4
    if turn.answer is not None or len(turn.rounds) < most or turn.nudges.get("exploration"):
        return None
    only_read = all(call.kind == "read" for calls in turn.rounds[-most:] for call in calls)
    return _nudge(turn, "exploration") if only_read and turn.has_tool("write") else None


def verify_before_done(turn: Turn) -> Nudge | Stop | None:
    """An agent that can check its work must do so after its last write."""
    if turn.answer is None:
        return None
    work = (call for call in reversed(turn.calls) if call.ok and call.tool != _MEMORY_PUT)
    last = next((call for call in work if call.kind in ("write", "verify")), None)
    if last is None or last.kind == "verify" or not turn.has_tool("verify"):
        return None
    if turn.nudges.get("verify_before_done", 0) >= 2:
        return Stop(f"No check passed after the agent's last call of {last.tool}.")
    return _nudge(turn, "verify_before_done")


def green_light(turn: Turn) -> Nudge | None:
    """An agent that is told to go ahead should act, not talk."""
    if turn.answer is None or turn.rounds or not turn.agent.tools or turn.nudges.get("green_light"):
        return None
    said = turn.request.strip().lower().replace("’", "'")
    return _nudge(turn, "green_light") if len(said) <= 60 and _GO_AHEAD.fullmatch(said) else None


def no_progress(turn: Turn) -> Nudge | Stop | None:
    """Rounds that only fail, or only repeat earlier calls with the same results, lead nowhere."""
    if turn.answer is not None:
        return None
    idle = 0
    while idle < min(5, len(turn.rounds)) and _is_idle(turn.rounds[: len(turn.rounds) - idle]):
        idle += 1
    if idle == 5:
        return Stop("Five rounds of tool calls in a row only failed or repeated earlier ones.")
    # Once in a streak: at its third round, or at its fourth if another rule spoke first.
    return _nudge(turn, "no_progress") if 3 <= idle <= turn.rounds_since_nudge("no_progress") else None


def plan(turn: Turn) -> Nudge | Stop | None:
    """An agent that has made a plan must finish it."""
    if turn.answer is None or not turn.open_steps:
        return None
    if turn.nudges.get("plan", 0) >= 2:
        return Stop(f"The agent answered with steps of its plan open: {'; '.join(turn.open_steps)}")
    return Nudge("\n".join([_nudge(turn, "plan").text, *turn.open_steps]))


def _is_idle(rounds: Sequence[Sequence[CallRecord]]) -> bool:
    *earlier, last = rounds
    return all(not call.ok or any(call in calls for calls in earlier) for call in last)


BUILT_IN: dict[str, Rule] = {
    rule.__name__: rule
    for rule in (delivery, exploration, verify_before_done, green_light, no_progress, plan)
}
