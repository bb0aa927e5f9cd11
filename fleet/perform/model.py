"""CallModel: work out the worst that a call can cost, and once that is held, make it or park it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fleet.core.events import Event, Halted, ModelAnswered, ModelCalled, ModelFailed, Warned
from fleet.core.jobs import WireRequest
from fleet.core.messages import Message, Opaque
from fleet.core.plans import Agent, Route
from fleet.core.pricing import Tier
from fleet.core.shared_state import recent_turns
from fleet.core.state import TurnState
from fleet.core.tools import offered_tools
from fleet.core.usage import Usage
from fleet.core.values import to_json
from fleet.errors import Refused
from fleet.perform.before_model import ask_before_model
from fleet.perform.cache import cache_key, may_be_served, served
from fleet.perform.compaction import make_room
from fleet.perform.context import Context, hides
from fleet.perform.placeholders import lost_vault, system_prompt
from fleet.perform.prompt import mask_messages
from fleet.perform.references import without_references
from fleet.perform.reply_stream import ReplyStream
from fleet.perform.rules import apply_rules
from fleet.perform.silent_cuts import silent_cuts
from fleet.perform.step import Fallback, Lacking, Missing, ParkedRequest, Step
from fleet.perform.summaries import asking_for_summary
from fleet.perform.view import shown
from fleet.providers.billing import Terms
from fleet.providers.directory import lacks_tier
from fleet.providers.overflow import ran_into_window
from fleet.providers.prices import Prices
from fleet.providers.protocol import BatchOutcome, ModelReply, ModelRequest, Provider, ProviderError
from fleet.providers.rate_limits import uncounted_tokens
from fleet.providers.request_fields import for_free_text
from fleet.providers.settings import ProviderSettings
from fleet.providers.tokens import BYTES_PER_TOKEN, input_bounds, output_cap, unbounded
from fleet.providers.translation import more_to_leave_out, read_batched, request_body, wire_for

_GRACE_SECONDS = 5  # a provider keeps its own deadline, and knows better than we do what was sent
_FLEX_SECONDS = 900  # what OpenAI's guide allows a call at that tier
_NO_BATCHES = "The model was called at the standard tier, since only a fleet can wait for a provider batch."


async def call_model(context: Context[TurnState], route: Route) -> Step:
    if verdict := await apply_rules(context):
        return Step([verdict])
    if verdicts := await ask_before_model(context):
        return Step(verdicts)
    providers = context.project.providers
    providers.admit(context.run.plan.endpoint)
    try:
        providers.require(route.provider)
    except Refused as refusal:
        raise Lacking(str(refusal)) from None
    if halt := await _forbidden(context, route) or await lost_vault(context):
        return Step([halt])

    tier, settings = context.run.tier_at(context.host.now_ms()), providers.settings(route.provider)
    if tier != "standard" and tier not in settings.tiers:
        return Step([Halted("error", lacks_tier(route.provider, tier))])
    if tier == "batch" and not context.host.parks_calls:
        if _NO_BATCHES not in context.run.warnings:
            return Step([Warned(_NO_BATCHES)])
        tier = "standard"
    request = await _request(context, route, "standard" if settings.kind == "mock" else tier)
    provider = providers.get(route.provider, request.verbatim.wire if request.verbatim else None)
    (most, likely), cap = input_bounds(request), output_cap(request)
    fallbacks = await _fallbacks(context, request)
    if changes := make_room(context, request, likely, fallbacks):
        return Step(changes)
    key = cache_key(context, _settings_for(context, request), request)
    shared_key = key if key and may_be_served(context.run, key) else None
    if shared_key and (earlier := await context.host.cached(shared_key)):
        warnings = silent_cuts(context.run, request, earlier, likely)
        return Step([*served(request, shared_key, earlier), *warnings])
    prices, asked = context.project.prices, Terms.asked_by(request)
    worst = None if unbounded(request) else prices.worst_case_nanos(route, most, cap, asked)

    async def call() -> Sequence[Event]:
        return await _call(context, provider, request, likely)

    parked = _parked(context, request) if request.tier == "batch" else None
    return Step(
        intent=[ModelCalled(route, worst, most + cap, request.tier, key)],
        effect=None if parked else call,
        parked=parked,
        cache_key=shared_key,
        seconds=request.timeout_seconds + _GRACE_SECONDS,
        need=f"gather:{route}" if parked else f"model:{route}",
        likely_tokens=likely,
        fallbacks=fallbacks,
        why_unpriced=_why_unpriced(prices, request) if worst is None else "",
    )


async def read_outcome(context: Context[TurnState], outcome: BatchOutcome) -> list[Event]:
    """Of a parked call. Nothing has changed the transcript since, so the request is made again to read it by."""
    run = context.run
    assert run.model_call
    if outcome.kind == "lost":
        warning = Warned(f"{outcome.error} Its whole hold was charged.")
        return [ModelFailed("lost", outcome.error, unconfirmed=True), warning]
    if outcome.kind == "unanswered" and outcome.reply is None:
        return [ModelFailed("unanswered", outcome.error)]
    request = await _request(context, run.model_call.route, "batch")
    settings, without = _settings_for(context, request), run.without.get(request.route, frozenset())
    try:
        reply = read_batched(settings, request, without, outcome)
    except ProviderError as error:
        failed = _failed(context, request, error)
        if fewer := more_to_leave_out(wire_for(settings), request, without, error, stream=False):
            return [replace(failed, kind="unanswered", without=tuple(sorted(fewer)))]
        # The batch went through, so the request is blamed. Otherwise it would be sent a hundred times.
        return [replace(failed, blame="request") if failed.kind == "overloaded" else failed]
    likely = input_bounds(request)[1]
    answered = _answered(context, request, reply, likely)
    return [answered, *silent_cuts(run, request, answered, likely)]


def _parked(context: Context[TurnState], request: ModelRequest) -> ParkedRequest:
    settings, without = _settings_for(context, request), context.run.without.get(request.route, frozenset())
    assert settings.kind != "mock"
    body = request_body(wire_for(settings), request, without, stream=False)
    return ParkedRequest(settings.kind, to_json(body).encode())


def _settings_for(context: Context[TurnState], request: ModelRequest) -> ProviderSettings:
    """With the wire that the request goes by."""
    providers = context.project.providers
    providers.admit(context.run.plan.endpoint)
    if not providers.knows(request.route.provider):
        raise Missing(f"the provider {request.route.provider}")
    settings = providers.settings(request.route.provider)
    return replace(settings, kind=request.verbatim.wire) if request.verbatim else settings


async def _fallbacks(context: Context[TurnState], request: ModelRequest) -> list[Fallback]:
    """Leaves out any on which the job would only fail."""
    run, project, found = context.run, context.project, []
    for index, route in list(enumerate(run.plan.routes))[run.route_index + 1 :]:
        with suppress(Refused):
            project.providers.get(route.provider, request.verbatim.wire if request.verbatim else None)
            if not await _forbidden(context, route):
                is_priced = project.prices.worst_case_nanos(route, 1, 1, Terms.asked_by(request)) is not None
                found.append(Fallback(index, str(route), is_priced))
    return found


def _why_unpriced(prices: Prices, request: ModelRequest) -> str:
    if unbounded(request):
        return "The request has a tool that the provider runs and bills by itself, so no money limit can bound it."
    return prices.how_to_price(request.route, Terms.asked_by(request))


async def _forbidden(context: Context, route: Route) -> Halted | None:
    """A session's earlier turns count too, even those trimmed away, since later replies may repeat them."""
    allowed = context.project.providers.settings(route.provider).classifications
    if allowed is None:
        return None
    earlier = [("an earlier turn of its session", label) for label in await context.host.classifications()]
    for whose, label in (("this job", context.run.job.classification), *earlier):
        if label is not None and label not in allowed:
            only = f"Provider {route.provider} may receive only jobs classified {', '.join(allowed)}"
            return Halted("policy_blocked", f"{only}, and {whose} is {label}.")
    return None


async def _request(context: Context[TurnState], route: Route, tier: Tier) -> ModelRequest:
    run, agent, attempt = context.run, context.run.plan, context.run.current_attempt
    transcript = shown(attempt, attempt.view)
    verbatim, is_free_text = None, attempt.view.summarising or attempt.unfinished
    if run.job.request:
        [as_sent] = transcript[0].parts
        assert isinstance(as_sent, Opaque)
        verbatim = WireRequest(run.job.request.wire, as_sent.block | {"model": route.model})
    request = ModelRequest(
        route,
        [*await _history(context, agent), *transcript] if run.job.session else transcript,
        system=system_prompt(run),
        tools=offered_tools(run),
        max_tokens=agent.max_tokens,
        temperature=agent.temperature,
        effort=agent.effort,
        top_p=agent.top_p,
        stop=agent.stop,
        seed=agent.seed,
        thinking=agent.thinking,
        extra_body=for_free_text(agent.extra_body or {}) if is_free_text else agent.extra_body,
        masked=hides(run.privacy),
        prompt_cache=agent.prompt_cache,
        output_schema=agent.contract.json_schema if agent.contract and not is_free_text else None,
        timeout_seconds=_timeout_seconds(run, tier, context.host.now_ms()),
        tier=tier,
        verbatim=verbatim,
        agent=agent.name,
        contract=agent.contract.name if agent.contract else None,
    )
    return asking_for_summary(run, request) if attempt.view.summarising else request


def _timeout_seconds(run: TurnState, tier: Tier, now_ms: int) -> float:
    seconds = run.plan.model_timeout_seconds
    if tier != "flex":
        return min(seconds, run.seconds_left or seconds)
    seconds = max(seconds, _FLEX_SECONDS)
    return min(seconds, max(1, (run.deadline.give_up_ms - now_ms) / 1000)) if run.deadline else seconds


async def _history(context: Context[TurnState], agent: Agent) -> list[Message]:
    messages: list[Message] = []
    left = context.run.current_attempt.view.history_bytes
    for turn in recent_turns(await context.host.history(), agent.max_history_bytes if left is None else left):
        exposed = hides(context.run.privacy) and not hides(turn.privacy)
        messages += await mask_messages(context, turn.messages) if exposed else turn.messages
    return list(map(without_references, messages))


async def _call(
    context: Context[TurnState], provider: Provider, request: ModelRequest, likely_tokens: int
) -> list[Event]:
    watched = context.host.watched or context.observers.wants("tokens") or context.observers.wants("thinking")
    stream = None
    if watched and not (request.verbatim or context.run.current_attempt.view.summarising):
        stream = ReplyStream(context, await context.host.vault() if hides(context.run.privacy) else None)
    try:
        async with asyncio.timeout(request.timeout_seconds + _GRACE_SECONDS):
            reply = await provider.call(request, stream.feed if stream else None)
    except ProviderError as error:
        context.host.metered(error.limits, 0)
        return [_failed(context, request, error)]
    except TimeoutError:
        return [ModelFailed("cut", f"{request.route} did not answer in {request.timeout_seconds:g} s.", True)]
    if stream:
        stream.flush()
    answered = _answered(context, request, reply, likely_tokens)
    kind = context.project.providers.settings(request.route.provider).kind
    context.host.metered(reply.limits, uncounted_tokens(kind, request.route.model, answered.usage))
    if stream:
        answered = replace(answered, first_token_ms=stream.first_token_ms)
    return [answered, *silent_cuts(context.run, request, answered, likely_tokens)]


def _answered(
    context: Context[TurnState], request: ModelRequest, reply: ModelReply, likely_tokens: int
) -> ModelAnswered:
    usage = reply.usage or _estimate(reply, likely_tokens)
    prices, asked = context.project.prices, Terms.asked_by(request)
    cost = prices.billed_nanos(request.route, usage, asked, reply.body)
    in_unpriced_tier = cost is None and prices.cost_nanos(request.route, usage, asked) is not None
    is_cheaper = request.tier != "standard"
    usual = prices.cost_nanos(request.route, usage, replace(asked, tier=None)) if is_cheaper else None
    return ModelAnswered(
        reply.message,
        "answered" if reply.stop == "tool_calls" and not reply.message.tool_calls else reply.stop,
        replace(usage, cost_nanos=cost, model_calls=1),
        estimated=reply.usage is None or in_unpriced_tier,
        detail=None if reply.stop in ("answered", "tool_calls") else reply.detail,
        response_id=reply.response_id,
        response_model=None if reply.response_model == request.route.model else reply.response_model,
        saved_nanos=max(0, usual - cost) if usual and cost and reply.usage else 0,
        response=reply.raw,
        request_id=reply.request_id,
        temperature=reply.temperature,
        too_long=ran_into_window(reply) and _has_more_than_its_task(context.run, request),
    )


def _has_more_than_its_task(run: TurnState, request: ModelRequest) -> bool:
    return run.plan.compact == "auto" and len(request.messages) > run.current_attempt.view.task_length


def _failed(context: Context, request: ModelRequest, error: ProviderError) -> ModelFailed:
    usage, after = error.usage, error.retry_after_seconds
    if usage:
        cost = context.project.prices.cost_nanos(request.route, usage, Terms.asked_by(request))
        usage = replace(usage, cost_nanos=cost, model_calls=1)
    is_busy = error.kind == "throttled" and "rate limit" not in str(error).lower()
    return ModelFailed(
        "unanswered" if is_busy and request.tier == "flex" else error.kind,
        context.project.secrets.text(str(error)),
        unconfirmed=error.maybe_billed and not usage,
        retry_after_ms=None if after is None else round(after * 1000),
        usage=usage,
        status=error.status,
        request_id=error.request_id,
        too_long=error.too_long,
    )


def _estimate(reply: ModelReply, input_tokens: int) -> Usage:
    written = len(reply.message.text) + sum(len(call.arguments) for call in reply.message.tool_calls)
    return Usage(input_tokens, written // BYTES_PER_TOKEN + 1)
