"""What a call cost, and the most that one can cost, in whole billionths of a dollar.

Rates come from config.yaml or else from genai-prices. Its own calculation is too slow to run at every
step, so a model's rates are read once a day and applied here in integers.
"""

import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from fleet.core.plans import Route
from fleet.core.usage import Usage
from fleet.providers import price_list
from fleet.providers.billing import STANDARD, TIERS, Terms, is_unbilled, reported_nanos, reported_terms
from fleet.providers.bodies import Body
from fleet.providers.settings import ProviderSettings

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_SCALE = 10**12  # a rate is kept in trillionths of a dollar for a million tokens
_PER_NANO = 10**9  # so tokens times a rate, over this, is nanos
_SLOT_SECONDS = 1800  # off-peak prices start and end on the half hour
_SLOTS_A_DAY = 48
_MOST_SCHEDULES = 1024  # model names come from job files, so their number has no other limit
_DISCOUNTED = ("batch", "flex")
_REGIONAL = Fraction(11, 10)  # for Claude that is kept in the US, or in one of Vertex's regions
_BEFORE_REGIONAL = re.compile(r"claude-(3|4-[os]|\w+-4(-[01])?$)")
_BY_DEFAULT = Terms()


@dataclass(frozen=True, slots=True)
class TokenRates:
    """Dollars for a million tokens."""

    input: float | Decimal
    output: float | Decimal
    cache_read: float | Decimal | None = None  # or else `input`
    cache_write: float | Decimal | None = None  # or else `input`
    cache_write_1h: float | Decimal | None = None  # or else `cache_write`
    tiers: Mapping[str, "TokenRates"] = field(default_factory=dict)


class _Band(NamedTuple):
    """Rates that apply to the whole of a call whose input is longer than `above`."""

    above: int
    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    output: int
    reasoning: int
    request: int = 0

    def times(self, factor: Fraction) -> "_Band":
        return _Band(self.above, *(round(rate * factor) for rate in self[1:]))


class _Schedule(NamedTuple):
    slots: list[list[_Band]]  # for each half hour of today, longest input first
    possible: set[_Band]  # tomorrow's too, since a call may end after midnight
    by_default: tuple[str, ...]  # the dearer tiers that an account can make its default
    may_stay_in_us: bool  # by its account's default


class Prices:
    def __init__(
        self,
        overrides: Mapping[str, TokenRates] | None = None,
        clock: Callable[[], float] = time.time,
        *,
        providers: Mapping[str, ProviderSettings] | None = None,
    ) -> None:
        """`overrides` are keyed by `provider/model` or by `model`."""
        self._overrides = overrides or {}
        self._providers = providers or {}
        self._clock = clock
        self._schedules: dict[tuple[object, ...], _Schedule | None] = {}
        self._default_tiers: dict[Route, str] = {}  # as the latest reply to a request that named none had it

    def billed_nanos(self, route: Route, usage: Usage, asked: Terms, reply: Body) -> int | None:
        """What a call cost, by what its reply says. None if the model, or its tier, has no price."""
        said = reported_terms(reply)
        if said.tier and not asked.tier:
            self._default_tiers[route] = said.tier
        if is_unbilled(reply):
            return 0
        if not self._own_rates(route) and (nanos := reported_nanos(reply)):
            return nanos
        if asked.tier == "batch":  # what comes out of a provider batch is discounted, whichever tier it names
            tier: str | None = asked.tier
        elif asked.tier == "flex":  # a server that has no such tier ignores the field, and bills in full
            tier = said.tier
        else:
            tier = said.tier or asked.tier
        return self.cost_nanos(route, usage, replace(asked, tier=tier, geo=said.geo or asked.geo))

    def cost_nanos(self, route: Route, usage: Usage, terms: Terms = _BY_DEFAULT) -> int | None:
        """Rounded up to a whole nano. None if the model has no price on these terms."""
        day, slot = divmod(int(self._clock()) // _SLOT_SECONDS, _SLOTS_A_DAY)
        schedule = self._schedule(route, day, terms.tier or STANDARD, terms.long_cache)
        if schedule is None:
            return None
        band = next(band for band in schedule.slots[slot] if usage.input_tokens > band.above)
        read = min(usage.cache_read_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        kept_long = min(usage.cache_write_1h_tokens, written)
        reasoning = min(usage.reasoning_tokens, usage.output_tokens)
        return _nanos(
            (usage.input_tokens - read - written) * band.input
            + read * band.cache_read
            + (written - kept_long) * band.cache_write
            + kept_long * band.cache_write_1h
            + (usage.output_tokens - reasoning) * band.output
            + reasoning * band.reasoning
            + band.request,
            is_regional=terms.geo == "us",
        )

    def worst_case_nanos(
        self, route: Route, input_tokens: int, output_tokens: int, asked: Terms = _BY_DEFAULT
    ) -> int | None:
        """The most that a call within these counts can cost. None if the model has no price on its terms."""
        day = int(self._clock()) // (_SLOT_SECONDS * _SLOTS_A_DAY)
        tier = self._likely_tier(route, asked)
        schedule = self._schedule(route, day, tier, asked.long_cache)
        if schedule is None:
            return None
        others = () if tier == "batch" else (STANDARD,) if asked.tier else (STANDARD, *schedule.by_default)
        schedules = (self._schedule(route, day, other, asked.long_cache) for other in others)
        return _nanos(
            max(
                input_tokens
                * max(band.input, band.cache_read, band.cache_write, band.cache_write_1h * asked.long_cache)
                + output_tokens * max(band.output, band.reasoning)
                + band.request
                for band in schedule.possible.union(*(other.possible for other in schedules if other))
                if input_tokens > band.above
            ),
            is_regional=asked.geo == "us" or (asked.geo is None and schedule.may_stay_in_us),
        )

    def how_to_price(self, route: Route, asked: Terms = _BY_DEFAULT) -> str:
        tier = self._likely_tier(route, asked)
        rates = "input: 2, output: 10, cache_read: 0.2, cache_write: 2.5"
        what = f"Model {route.model} of provider {route.provider} has no known price"
        if tier not in (STANDARD, *TIERS):
            return f"{what} in the tier {tier!r}. Under a money limit, ask for one of {', '.join(TIERS)}, or none."
        if tier not in (STANDARD, *_DISCOUNTED):
            what, rates = f"{what} in the {tier} tier", f"{rates}, {tier}: {{input: 4, output: 20}}"
        return (
            f"{what}, so it cannot run under a money limit. Add its rates, in dollars per million tokens, "
            f"to config.yaml:\nprices:\n  {json.dumps(str(route))}: {{{rates}}}"
        )

    def with_rates(self, more: Mapping[str, TokenRates]) -> "Prices":
        return Prices({**self._overrides, **more}, self._clock, providers=self._providers)

    def preload(self) -> None:
        """Read the price list now, which would otherwise stall the loop for half a second."""
        from genai_prices.data_snapshot import get_snapshot

        get_snapshot()

    def _likely_tier(self, route: Route, asked: Terms) -> str:
        default = self._default_tiers.get(route, STANDARD)
        return asked.tier or (STANDARD if default in _DISCOUNTED else default)

    def _own_rates(self, route: Route) -> TokenRates | None:
        settings = self._providers.get(route.provider)
        base = settings.base_models.get(route.model, "") if settings else ""
        rates = next(filter(None, map(self._overrides.get, (str(route), route.model, base))), None)
        return rates or (TokenRates(0, 0) if route.provider == "mock" else None)

    def _schedule(self, route: Route, day: int, tier: str, long_cache: bool) -> _Schedule | None:
        key = (route.provider, route.model, day, tier, long_cache)
        if key not in self._schedules:
            if len(self._schedules) >= _MOST_SCHEDULES:
                self._schedules.clear()
            settings, rates = self._providers.get(route.provider), self._own_rates(route)
            if rates:
                self._schedules[key] = _flat(rates, tier, route, settings)
            else:
                listed = price_list.find(route, settings)
                self._schedules[key] = listed and _listed(listed, day, tier, long_cache, settings)
        return self._schedules[key]


def _nanos(amount: int, *, is_regional: bool) -> int:
    return -(-(amount * _REGIONAL if is_regional else amount) // _PER_NANO)


def _scaled(dollars: float | Decimal) -> int:
    return round(Decimal(str(dollars)) * _SCALE)


def _flat(rates: TokenRates, tier: str, route: Route, settings: ProviderSettings | None) -> _Schedule | None:
    factor, own = Fraction(1), rates.tiers.get(tier, rates)
    if tier in _DISCOUNTED and tier not in rates.tiers:
        factor = Fraction(1, 2)
    elif tier not in (STANDARD, *rates.tiers) and (rates.input or rates.output):
        return None
    read = own.input if own.cache_read is None else own.cache_read
    write = own.input if own.cache_write is None else own.cache_write
    write_1h = write if own.cache_write_1h is None else own.cache_write_1h
    band = _Band(-1, *map(_scaled, (own.input, read, write, write_1h, own.output, own.output))).times(factor)
    has_geo = "claude" in route.model and not (settings and settings.cloud in ("bedrock", "vertex"))
    return _Schedule([[band]] * _SLOTS_A_DAY, {band}, ("priority",), has_geo)


def _listed(
    listed: price_list.Listed, day: int, tier: str, long_cache: bool, settings: ProviderSettings | None
) -> _Schedule | None:
    context, is_claude = listed.context_for(tier), "claude" in listed.model.id
    if context is None and tier not in (STANDARD, *_DISCOUNTED):  # a discount that is not listed is not taken
        return None
    slots: list[list[_Band]] = []
    previous = None
    for slot in range(day * _SLOTS_A_DAY, (day + 2) * _SLOTS_A_DAY):
        price = listed.model.get_prices(datetime.fromtimestamp(slot * _SLOT_SECONDS, UTC), context)
        if price.input_mtok is None or price.output_mtok is None:
            return None
        slots.append(slots[-1] if previous and vars(price) == vars(previous) else _bands(price))
        previous = price
    if long_cache and listed.model.id.startswith("gpt-"):  # the list gives this rate only in a note
        slots = [[band._replace(cache_write=2 * band.input) for band in bands] for bands in slots]
    in_region = settings and settings.cloud == "vertex" and settings.region != "global"
    if in_region and is_claude and not _BEFORE_REGIONAL.match(listed.model.id):
        slots = [[band.times(_REGIONAL) for band in bands] for bands in slots]
    return _Schedule(
        slots[:_SLOTS_A_DAY],
        {band for bands in slots for band in bands},
        ("priority",) if listed.seller in ("openai", "azure") else (),
        is_claude and listed.seller in ("anthropic", "azure"),
    )


def _bands(price: "ModelPrice") -> list[_Band]:
    from genai_prices.types import TieredPrices

    def rate(above: int, *names: str) -> int:
        """The first of these rates that the model has."""
        listed = next((found for name in names if (found := getattr(price, name)) is not None), 0)
        if isinstance(listed, TieredPrices):
            passed = [tier.price for tier in listed.tiers if tier.start <= above]
            return _scaled(passed[-1] if passed else listed.base)
        return _scaled(listed)

    tiered = [listed for listed in vars(price).values() if isinstance(listed, TieredPrices)]
    return [
        _Band(
            above,
            rate(above, "input_mtok"),
            rate(above, "cache_read_mtok", "input_mtok"),
            rate(above, "cache_write_mtok", "input_mtok"),
            rate(above, "cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
            rate(above, "output_mtok"),
            rate(above, "output_reasoning_mtok", "output_mtok"),
            rate(above, "requests_kcount") * 1000,
        )
        for above in sorted({-1, *(tier.start for listed in tiered for tier in listed.tiers)}, reverse=True)
    ]
