"""The terms on which a call is billed: those that its request asks for, and those that its reply reports.

The two can differ. A request that names no tier or region gets its account's default, and a provider
may serve a call in another tier than the one asked for.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from fleet.core.units import NANOS_PER_DOLLAR
from fleet.core.values import Json, to_json
from fleet.providers.protocol import ModelRequest

STANDARD = "standard"
TIERS = ("batch", "flex", "priority", "fast", "ultrafast", "scale", "performance")

_NAMES_FOR_STANDARD = ("default", "standard", "standard_only", "on_demand")
# Anthropic does not charge for a refusal in these categories, if it comes before any output.
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")


@dataclass(frozen=True, slots=True)
class Terms:
    """What changes a model's rates. None leaves it to the account's default."""

    tier: str | None = None
    geo: str | None = None
    long_cache: bool = False  # Anthropic's hour, or OpenAI's twelve

    @classmethod
    def asked_by(cls, request: ModelRequest) -> "Terms":
        body = request.verbatim.body if request.verbatim else request.extra_body
        chosen = None if request.tier == STANDARD else request.tier
        if not body:
            return cls(chosen)
        tier, text = chosen or _tier(body), to_json(body)
        long_cache = '"ttl":"1h"' in text or '"ttl":"12h"' in text
        return cls(tier, _word(body, "inference_geo"), long_cache)


def reported_terms(reply: Mapping[str, Json]) -> Terms:
    """Anthropic puts them in the usage, and OpenAI beside it."""
    usage = _usage(reply)
    tier = _tier(usage) or _tier(reply)
    if tier == "priority" and reply.get("type") == "message":  # prepaid capacity, used up at the usual rates
        tier = STANDARD
    return Terms(tier if tier in (STANDARD, *TIERS) else None, _word(usage, "inference_geo"))


def is_unbilled(reply: Mapping[str, Json]) -> bool:
    """Such a refusal reports its tokens all the same."""
    details = reply.get("stop_details")
    category = details.get("category") if isinstance(details, dict) else None
    return reply.get("stop_reason") == "refusal" and not reply.get("content") and category in _FREE_REFUSALS


def reported_nanos(reply: Mapping[str, Json]) -> int | None:
    """What a gateway says that the call cost. With the customer's own key, that is only its fee."""
    usage = _usage(reply)
    dollars = usage.get("cost") or usage.get("estimated_cost")
    if type(dollars) not in (int, float) or not 0 < dollars < 10**6 or usage.get("is_byok"):  # type: ignore[operator]
        return None
    return math.ceil(Decimal(str(dollars)) * NANOS_PER_DOLLAR)


def _usage(reply: Mapping[str, Json]) -> Mapping[str, Json]:
    return usage if isinstance(usage := reply.get("usage"), dict) else {}


def _tier(fields: Mapping[str, Json]) -> str | None:
    speed, tier = _word(fields, "speed"), _word(fields, "service_tier")
    if speed and speed != STANDARD:
        return speed
    if tier in _NAMES_FOR_STANDARD:
        return STANDARD
    return None if tier == "auto" else tier


def _word(fields: Mapping[str, Json], name: str) -> str | None:
    word = fields.get(name)
    return word.lower()[:40] if word and isinstance(word, str) else None
