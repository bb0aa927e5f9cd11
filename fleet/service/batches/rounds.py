"""How many rounds of provider batches a cap makes of a batch's first calls.

Every call at a provider has its worst case held, for hours. So a cap that covers the bill many times over can still
let only a part of the rows go at once, and each part can take a day.
"""

from dataclasses import replace
from math import ceil

from fleet.core.jobs import Job
from fleet.core.messages import Message, Text
from fleet.core.plans import Agent
from fleet.core.templates import message_text
from fleet.core.tools import own_tools
from fleet.core.units import format_dollars
from fleet.core.usage import Usage
from fleet.providers.billing import Terms
from fleet.providers.prices import Prices
from fleet.providers.protocol import ModelRequest
from fleet.providers.tokens import input_bounds, output_cap
from fleet.service.caller import Caller
from fleet.service.submitting.targets import Resolved
from fleet.views.wording import counted

OUTPUT_TOKENS = 250  # assumed for each call, like the size of a tool's result

_ALL_MEASURED, _THEN_ONE_IN = 1000, 97
_MOST_ROUNDS = 1000
_CENT = 10**7
_MARGIN = 1.05  # for placeholders that are longer than their values, and for rows that were not measured


def first_request(job: Job, agent: Agent) -> ModelRequest:
    """Near enough for an estimate."""
    text = message_text(agent.prompt, job.input)
    messages = job.messages or (Message("user", (*job.attachments, Text(text))),)
    return ModelRequest(
        agent.routes[0], messages, agent.system, agent.tools, agent.max_tokens, verbatim=job.request
    )


def _as_held(job: Job, agent: Agent, *, masks: bool) -> ModelRequest:
    """With what costs few tokens in fact, but makes much of a short request's worst case."""
    from fleet.perform.placeholders import NOTICE  # which is slow to import

    masks = masks or job.anonymize or bool(job.pii) or agent.privacy == "mask"
    return replace(
        first_request(job, agent),
        system=f"{agent.system}\n\n{NOTICE}" if masks else agent.system,
        tools=(*agent.tools, *own_tools(agent)),
        output_schema=agent.contract.json_schema if agent.contract else None,
        extra_body=agent.extra_body,
        tier="batch",
    )


class Rounds:
    def __init__(self) -> None:
        self._rows = self._measured = 0
        self._held = self._held_for_input = self._likely = self._max_tokens = 0  # sums over the measured rows

    def add(self, prices: Prices, job: Job, resolved: Resolved, *, masks: bool) -> None:
        """A pipeline is taken to begin with the first of its agents that goes in a provider batch."""
        agents, plan = resolved.definition.agents.values(), resolved.definition.plan(resolved.target)
        batched = (
            a
            for a in ([plan] if isinstance(plan, Agent) else agents)
            if job.pricing.over(a.pricing).tier == "batch"
        )
        if (agent := next(batched, None)) is None:
            return
        self._rows += 1
        if self._rows > _ALL_MEASURED and self._rows % _THEN_ONE_IN:
            return
        request = _as_held(job, agent, masks=masks)
        terms = Terms.asked_by(request)
        (most, likely), cap, route = input_bounds(request), output_cap(request), request.route
        self._measured += 1
        self._max_tokens += cap
        self._held += prices.worst_case_nanos(route, most, cap, terms) or 0
        self._held_for_input += prices.worst_case_nanos(route, most, 0, terms) or 0
        self._likely += prices.cost_nanos(route, Usage(likely, min(cap, OUTPUT_TOKENS)), terms) or 0

    def count(self, room_nanos: int) -> int | None:
        """None if the money would run out first."""
        if not self._held:
            return 1
        hold, likely = self._held / self._measured, self._likely / self._measured
        left, room = self._rows, float(room_nanos)
        for rounds in range(1, _MOST_ROUNDS):
            if (calls := int(room // hold)) >= left:
                return rounds
            left, room = left - calls, room - calls * likely
        return None

    def advice(self, caller: Caller, cap_nanos: int, spent_nanos: int = 0) -> str | None:
        if not self._held:
            return None
        room, scale = cap_nanos - spent_nanos, _MARGIN * self._rows / self._measured
        if (rounds := self.count(room)) == 1:
            return "The cap lets every row's first call go to the provider in 1 round."
        max_cost, max_tokens = map(caller.option, ("max_cost", "max_tokens"))
        enough = format_dollars(ceil((spent_nanos + self._held * scale) / _CENT) * _CENT)
        remedy = f"{max_cost} {enough.lstrip('$').replace(',', '')}"
        share = (room / scale - self._held_for_input) / max(1, self._held - self._held_for_input)
        if (tokens := int(share * self._max_tokens / self._measured)) > 0:
            remedy += f" or {max_tokens} {tokens}"
        at_once = counted(max(0, room * self._measured // self._held), "call")
        outlook = (
            f"about {rounds:,} rounds of up to a day each" if rounds else "rounds until the cap runs out"
        )
        return f"The cap can hold {at_once} at once, so the rows' first calls take {outlook}. {remedy} would make it 1."
