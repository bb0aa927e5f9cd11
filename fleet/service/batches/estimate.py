"""What a batch would cost, from the size of its prompts and the rows that it has finished.

No model is called and nothing is stored.
"""

from collections import Counter
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict, get_args

from fleet.core.jobs import Job
from fleet.core.plans import Agent, Route
from fleet.core.pricing import Tier
from fleet.core.units import to_dollars
from fleet.core.usage import Usage
from fleet.files.reading import Row
from fleet.providers.billing import Terms
from fleet.providers.prices import Prices
from fleet.providers.tokens import input_bounds, output_cap
from fleet.service.access import stored_name
from fleet.service.batches.resubmitting import TRIAL_SUFFIX
from fleet.service.batches.rounds import OUTPUT_TOKENS, first_request
from fleet.service.batches.submitter import Submitter
from fleet.service.caller import Caller
from fleet.service.submitting.targets import Resolved
from fleet.service.used_definitions import first_rows
from fleet.store.definitions import short_hash

_TYPICAL = Usage(1000, OUTPUT_TOKENS)


class EstimateRow(TypedDict):
    rows: int
    invalid: int
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    cost_at_max_tokens: float | None
    cost_by_tier: dict[Tier, float]  # those that all the providers offer
    fans_out: bool
    learned_from: int  # finished rows


@dataclass(slots=True)
class Estimate:
    rows: int = 0
    invalid: int = 0
    usage: Usage = Usage()
    full_length_nanos: int | None = 0  # if every reply were as long as max_tokens allows
    fans_out: bool = False  # so the true number of calls cannot be known
    learned_from: int = 0
    # The sums above are at the standard tier. This is the first guess at them, by route and by the tier chosen.
    shares: Counter[tuple[Route, Tier]] = field(default_factory=Counter)

    def factor(self, prices: Prices, tier: Tier | None = None) -> float:
        """By which a tier changes the cost, or by which the chosen ones do."""
        changed = sum(
            nanos
            * (prices.cost_nanos(route, _TYPICAL, Terms(tier or chosen)) or 0)
            / (prices.cost_nanos(route, _TYPICAL) or 1)
            for (route, chosen), nanos in self.shares.items()
        )
        return changed / self.shares.total() if changed else 1

    def add(self, prices: Prices, job: Job, resolved: Resolved) -> None:
        self.fans_out |= resolved.target.kind == "pipeline" or bool(resolved.definition.pipelines)
        for agent in _agents_run(resolved):
            _add_turn(self, prices, job, agent)

    def correct(self, guessed: Usage, actual: Usage, input_share: float) -> None:
        """By how wrong the guess was for some rows. Input grows with the prompts, and output with the calls."""
        by_input = self.usage.input_tokens / guessed.input_tokens
        by_calls = self.usage.model_calls / guessed.model_calls
        by_cost = input_share * by_input + (1 - input_share) * by_calls
        cost = None
        if actual.cost_nanos is not None and self.usage.cost is not None:
            cost = round(actual.cost_nanos * by_cost)
        if cost is not None and self.full_length_nanos is not None:
            more_calls = max(1.0, actual.model_calls / guessed.model_calls)
            self.full_length_nanos = max(cost, round(self.full_length_nanos * more_calls))
        self.usage = Usage(
            round(actual.input_tokens * by_input),
            round(actual.output_tokens * by_calls),
            cost_nanos=cost,
            model_calls=round(actual.model_calls * by_calls),
        )

    def to_row(self, prices: Prices, offers: Mapping[str, Sequence[Tier]]) -> EstimateRow:
        def at(tier: Tier | None, nanos: int) -> float:
            return to_dollars(round(nanos * self.factor(prices, tier)))

        cost, most = self.usage.cost_nanos, self.full_length_nanos
        tiers = [
            t for t in get_args(Tier) if all(t in offers.get(route.provider, ()) for route, _ in self.shares)
        ]
        return {
            "rows": self.rows,
            "invalid": self.invalid,
            "model_calls": self.usage.model_calls,
            "input_tokens": self.usage.input_tokens,
            "output_tokens": self.usage.output_tokens,
            "cost": None if cost is None else at(None, cost),
            "cost_at_max_tokens": None if most is None else at(None, most),
            "cost_by_tier": {tier: at(tier, cost) for tier in tiers} if cost else {},
            "fans_out": self.fans_out,
            "learned_from": self.learned_from,
        }


async def estimate_batch(
    caller: Caller, submitter: Submitter, rows: AsyncIterable[Row], batch: str
) -> EstimateRow:
    estimate, project = Estimate(), await caller.project()
    prices, providers = project.prices, project.providers
    async for _, checked in submitter.checked_rows(rows):
        estimate.rows += 1
        if isinstance(checked, str):
            estimate.invalid += 1
            continue
        estimate.add(prices, *checked)
    await _learn(caller, estimate, prices, submitter.targets.used, stored_name(caller, batch))
    submitter.advise_on_rounds()
    names = {route.provider for route, _ in estimate.shares}
    return estimate.to_row(
        prices, {name: providers.settings(name).tiers for name in names if providers.knows(name)}
    )


async def _learn(
    caller: Caller, estimate: Estimate, prices: Prices, used: list[Resolved], batch: str
) -> None:
    """From the rows of the batch, and of its trial, that ran under these very definitions."""
    by_hash, guess, actual = {short_hash(each.hash): each for each in used}, Estimate(), Usage()
    for name in (batch, batch + TRIAL_SUFFIX):
        async for row in first_rows(caller, name):
            result, resolved = row.result, by_hash.get(row.result.definition or "")
            has_run = result.status in ("succeeded", "failed") and result.usage.model_calls
            if resolved and has_run and row.job and not row.record.forgotten:
                guess.add(prices, row.job, resolved)
                guess.rows, actual = guess.rows + 1, actual + result.usage
    if guess.usage.model_calls:
        route = next(agent.routes[0] for each in used for agent in _agents_run(each))
        of_input, of_output = (
            prices.cost_nanos(route, part, Terms()) or 0
            for part in (Usage(actual.input_tokens), Usage(0, actual.output_tokens))
        )
        if actual.cost_nanos:
            actual = replace(actual, cost_nanos=round(actual.cost_nanos / guess.factor(prices)))
        estimate.correct(guess.usage, actual, of_input / (of_input + of_output or 1))
        estimate.learned_from = guess.rows


def _agents_run(resolved: Resolved) -> list[Agent]:
    """Each agent of a pipeline once; for a turn, its agent and any reviewer."""
    agents, plan = resolved.definition.agents, resolved.definition.plan(resolved.target)
    if not isinstance(plan, Agent):
        return list(agents.values())
    return [plan, agents[plan.review.agent]] if plan.review else [plan]


def _add_turn(estimate: Estimate, prices: Prices, job: Job, agent: Agent) -> None:
    """One call, and a second after a tool's result if the agent has tools."""
    route, request = agent.routes[0], first_request(job, agent)
    prompt, cap = input_bounds(request)[1], output_cap(request)
    for size in (prompt, prompt + 2 * OUTPUT_TOKENS) if agent.tools else (prompt,):
        likely = min(OUTPUT_TOKENS, cap)
        cost = prices.cost_nanos(route, Usage(size, likely), Terms.asked_by(request))
        estimate.usage += Usage(size, likely, cost_nanos=cost, model_calls=1)
        estimate.shares[route, job.pricing.over(agent.pricing).tier or "standard"] += cost or 0
        most = prices.cost_nanos(route, Usage(size, cap), Terms.asked_by(request))
        so_far = estimate.full_length_nanos
        estimate.full_length_nanos = None if most is None or so_far is None else so_far + most
