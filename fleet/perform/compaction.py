"""Makes a request fit its model's context window, by changing the view (view.py) and never the transcript.

Sizes are in bytes. The *room* is what the window leaves for input, or the size that the provider has refused.
Compaction begins at nine tenths of it. The task, system prompt and tools come first, and half of what they leave is
the *budget* for all the rest, so that many steps pass before the next compaction. Within the budget:

1. A session's earlier turns are trimmed.
2. The latest rounds stay whole, and older results are cut down to references.
3. If the older rounds are still too large, the next model call summarises them.

An estimate is never a reason to fail a run, unless a person has stated the window: a refusal costs nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from fleet.core.events import Compacted, Diverted, Event, Halted, Warned
from fleet.core.limits import tightest
from fleet.core.messages import size_of
from fleet.core.plans import Route
from fleet.core.state import Attempt, TurnState
from fleet.perform.context import Context
from fleet.perform.step import Fallback
from fleet.perform.view import NOTICE_BYTES, Passage, fair_share, kept_whole, passages, shortened, shown
from fleet.providers.protocol import ModelRequest
from fleet.providers.tokens import BYTES_PER_TOKEN, input_bounds

_FULL = 0.9
_LEAST_BUDGET = 1024
_PREVIEW_BYTES = 120  # of an old result, so that the model can tell which it is
_SMALLEST_LISTED_WINDOW = 2048  # tokens; a smaller request is not worth loading the price list for
_CONTEXT_CUT = (
    "What other runs passed on did not fit the context window, so the model had to read it by reference."
)


def make_room(
    context: Context[TurnState], request: ModelRequest, tokens: int, fallbacks: Sequence[Fallback]
) -> list[Event]:
    """What must happen before a request of about so many tokens can be sent."""
    run = context.run
    stated = _stated_window(context, run.route)
    is_small = tokens + request.max_tokens < _SMALLEST_LISTED_WINDOW
    window = stated or (None if is_small else context.project.providers.listed_window(run.route))
    size = tokens * BYTES_PER_TOKEN
    room = size if run.overflow else run.refused_sizes.get(run.route_index)
    if window:
        input_tokens = max(window - request.max_tokens, window // 4)
        room = tightest(room, int(input_tokens * _bytes_per_token(run, tokens)))
    if room is None or size <= room * _FULL:
        return []

    may_compact = run.plan.compact == "auto" and not request.verbatim
    if may_compact and (change := _compaction(run, request, size, room)):
        warnings = [Warned(_CONTEXT_CUT)] if _cuts_task(run.current_attempt, change) else []
        return [*warnings, replace(change, refused_size=size if run.overflow else None)]
    if not run.overflow and not (stated and tokens > stated):
        return []
    for fallback in fallbacks:
        route = run.plan.routes[fallback.index]
        other = _stated_window(context, route) or context.project.providers.listed_window(route)
        if other is None or other > max(tokens, window or 0):
            return [Diverted(fallback.index, too_long=True)]
    return [Halted("context_overflow", _remedy(run, tokens, window))]


def _cuts_task(attempt: Attempt, change: Compacted) -> bool:
    cut = dict(change.shortened)
    return any(p.reference in cut for p in passages(attempt) if p.position < attempt.view.task_length)


def _stated_window(context: Context[TurnState], route: Route) -> int | None:
    agent, providers = context.run.plan, context.project.providers
    own = agent.context_window if route == agent.routes[0] else None
    return own or providers.settings(route.provider).context_windows.get(route.model)


def _bytes_per_token(run: TurnState, estimate: int) -> float:
    """Code, numbers and most languages have shorter tokens than English, which the provider's last count shows."""
    attempt = run.current_attempt
    position, counted = attempt.view.counted
    tokens = counted + size_of(attempt.transcript[position:]) // BYTES_PER_TOKEN if counted else estimate
    return max(1, BYTES_PER_TOKEN * estimate / max(tokens, estimate))


def _remedy(run: TurnState, tokens: int, window: int | None) -> str:
    known = f" of {window:,}" if window else ""
    remedy = "Send less, lower max_tokens, or give the agent a fallback with a larger window."
    if run.plan.compact == "off":
        remedy = "Set compact: auto, or give the agent a fallback with a larger window."
    sizes = f"about {tokens:,} tokens, with max_tokens at {run.plan.max_tokens:,},"
    problem = f"A request of {sizes} does not fit {run.route}'s context window{known}."
    return f"{problem} {remedy} {run.overflow or ''}".rstrip()


def _compaction(run: TurnState, request: ModelRequest, size: int, room: int) -> Compacted | None:
    """None if nothing would help. Each one makes the view smaller, so they come to an end."""
    attempt = run.current_attempt
    view, limit = attempt.view, int(room * _FULL)
    if view.summarising:  # this is the request for the summary, whose size follows the budget
        is_reducible = size >= room and view.budget // 2 >= _LEAST_BUDGET
        return Compacted(view.budget // 2, summarise=view.summarising) if is_reducible else None

    now = shown(attempt, view)
    history = size_of(request.messages) - size_of(now)
    rounds = size_of(now[view.task_length :])
    fixed = input_bounds(replace(request, messages=now[: view.task_length]))[1] * BYTES_PER_TOKEN
    cuts: dict[int, int] = {}
    if fixed > limit:
        context = [passage for passage in passages(attempt) if passage.position < view.task_length]
        bare = fixed - sum(_size_now(attempt, passage) for passage in context)
        if bare >= room:
            return None
        cuts = _shared_out(attempt, context, (limit - bare) // 2)
        fixed = bare + sum(_size_now(attempt, passage, cuts) for passage in context)
    budget = max((limit - fixed) // 2, _LEAST_BUDGET)
    history_bytes = max(budget - rounds, budget // 2) if fixed < limit else 0
    # Masking can lengthen a turn, so what it comes to may be over a limit that is already in force.
    in_force = run.plan.max_history_bytes if view.history_bytes is None else view.history_bytes
    trims_history = min(history, in_force) > history_bytes

    in_rounds, summarise = _fewer_rounds(attempt, budget)
    change = Compacted(
        budget, tuple((cuts | in_rounds).items()), summarise, history_bytes if trims_history else None
    )
    if change.summarise or trims_history:
        return change
    if size_of(shown(attempt, view.after(change))) < size_of(now):
        return change
    # Only the model's own latest words are left to give up.
    is_last_resort = size >= room and size_of(attempt.transcript[view.first_round :]) > budget
    return replace(change, summarise=len(attempt.transcript)) if is_last_resort else None


def _fewer_rounds(attempt: Attempt, budget: int) -> tuple[dict[int, int], int]:
    """The passages to cut down, and how far to summarise."""
    view, half = attempt.view, budget // 2
    latest = _start_of_latest_rounds(attempt, half)
    in_view = [passage for passage in passages(attempt) if passage.position >= view.first_round]
    kept = {passage.reference for passage in kept_whole(in_view, budget)}
    in_view = [passage for passage in in_view if passage.reference not in kept]
    old = [passage for passage in in_view if passage.position < latest]
    new = in_view[len(old) :]
    of_old, of_new = _cuts(attempt, old, _PREVIEW_BYTES), _shared_out(attempt, new, budget)
    old_rounds = shortened(attempt, view.shortened | of_old, view.first_round)[view.first_round : latest]
    if size_of(old_rounds) > half:
        return of_new, latest
    return of_old | of_new, 0


def _start_of_latest_rounds(attempt: Attempt, max_bytes: int) -> int:
    """At a reply, so that no call is parted from its result. The very last round counts however large it is."""
    first = attempt.view.first_round
    messages = shortened(attempt, attempt.view.shortened, first)
    positions = range(len(messages) - 1, first - 1, -1)
    sizes = accumulate(size_of([messages[position]]) for position in positions)
    replies = [
        (at, size) for at, size in zip(positions, sizes, strict=True) if messages[at].role == "assistant"
    ]
    return min((at for at, size in replies if size <= max_bytes), default=replies[0][0] if replies else first)


def _shared_out(attempt: Attempt, candidates: Sequence[Passage], total: int) -> dict[int, int]:
    share = fair_share([_size_now(attempt, passage) for passage in candidates], total)
    return _cuts(attempt, candidates, max(share - NOTICE_BYTES, 0))


def _cuts(attempt: Attempt, candidates: Iterable[Passage], max_bytes: int) -> dict[int, int]:
    """For those that would be the smaller for it."""
    return {p.reference: max_bytes for p in candidates if _size_now(attempt, p) > max_bytes + NOTICE_BYTES}


def _size_now(attempt: Attempt, passage: Passage, cuts: dict[int, int] | None = None) -> int:
    cut = (cuts or {}).get(passage.reference, attempt.view.shortened.get(passage.reference))
    return len(passage.shown.encode()) if cut is None else cut + NOTICE_BYTES
