"""The shapes of PromQL query that the dashboards share. Those that give a dict key each query by its legend."""

FINISHED, FAILED = "fleet_plan_runs_total", 'fleet_plan_runs_total{status="failed"}'
MODEL_CALLS, TOOL_CALLS = "fleet_model_calls_total", "fleet_tool_calls_total"
COST, TOKENS = "fleet_cost_usd_total", "fleet_tokens_total"


def rate(series: str, by: str = "") -> str:
    return f"{_sum(by)}(rate({series}[$__rate_interval]))"


def total(series: str, by: str = "") -> str:
    """Over the dashboard's whole time range."""
    return f"{_sum(by)}(increase({series}[$__range]))"


def share(part: str, whole: str) -> str:
    """A part that has never been counted is 0, and not missing."""
    return f"({part} or 0 * {whole}) / {whole}"


def quantile(fraction: float, histogram: str, by: str = "", *, only: str = "") -> str:
    buckets = f"{histogram}_bucket{{{only}}}" if only else f"{histogram}_bucket"
    return f"histogram_quantile({fraction}, {rate(buckets, f'le, {by}' if by else 'le')})"


def gauge(series: str, by: str = "") -> str:
    """Every `fleet serve` reports the whole fleet, so their figures must not be added together."""
    return f"{_sum(by)}(max without (instance, job, pod) ({series}))"


def top_tenants(series: str) -> str:
    return f"sort_desc(topk(10, {gauge(series, 'tenant')}))"


def rates(series: str, by: str) -> dict[str, str]:
    return {_legend(by): rate(series, by)}


def gauges(series: str, by: str) -> dict[str, str]:
    return {_legend(by): gauge(series, by)}


def shares(part: str, whole: str, by: str) -> dict[str, str]:
    return {_legend(by): share(rate(part, by), rate(whole, by))}


def p95(histogram: str, by: str, *, only: str = "") -> dict[str, str]:
    return {_legend(by): quantile(0.95, histogram, by, only=only)}


def percentiles(histogram: str, only: str) -> dict[str, str]:
    return {f"p{percent}": quantile(percent / 100, histogram, only=only) for percent in (50, 95, 99)}


def _legend(by: str) -> str:
    return " ".join("{{" + label + "}}" for label in by.split(", "))


def _sum(by: str) -> str:
    return f"sum by ({by}) " if by else "sum"
