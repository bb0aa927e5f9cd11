"""Tokens and money. Money is whole billionths of a dollar ("nanos"), so sums are exact."""

from decimal import ROUND_HALF_EVEN, Decimal

from fleet.core.values import Json, value

NANOS_PER_DOLLAR = 10**9


def to_nanos(dollars: float | str | Decimal) -> int:
    return int((Decimal(str(dollars)) * NANOS_PER_DOLLAR).to_integral_value(ROUND_HALF_EVEN))


def to_dollars(nanos: int) -> float:
    return nanos / NANOS_PER_DOLLAR


def format_dollars(nanos: int) -> str:
    """$5.00, $0.0410 or $0.000021: enough places to tell a small amount from nothing."""
    places = 2 if nanos % 10**7 == 0 or nanos >= 10**11 else 4 if nanos >= 10**6 else 6
    return f"${Decimal(nanos) / NANOS_PER_DOLLAR:,.{places}f}"


@value
class Usage:
    """What a call, a run or a tree consumed. `cost` is None if any of it has no price."""

    input_tokens: int = 0  # cache reads and writes included
    output_tokens: int = 0  # reasoning included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0  # those kept for an hour included
    cache_write_1h_tokens: int = 0
    reasoning_tokens: int = 0
    cost_nanos: int | None = 0
    model_calls: int = 0
    tool_calls: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float | None:
        """In dollars."""
        return None if self.cost_nanos is None else to_dollars(self.cost_nanos)

    def __add__(self, other: "Usage") -> "Usage":
        mine, theirs = self.cost_nanos, other.cost_nanos
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            None if mine is None or theirs is None else mine + theirs,
            self.model_calls + other.model_calls,
            self.tool_calls + other.tool_calls,
        )

    def to_row(self) -> dict[str, Json]:
        return {
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost": self.cost,
            "model_calls": self.model_calls,
            "tool_calls": self.tool_calls,
        }
