"""Problems that show in the fleet's recent activity. The thresholds are those of grafana/alerts.yml."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from shlex import quote

from fleet.core.units import NANOS_PER_DOLLAR, format_dollars
from fleet.store.activity import HOUR_MS, Period, together
from fleet.telemetry.labels import OTHER
from fleet.views.definitions import Version
from fleet.views.problems import Problem, problem

WINDOW_MINUTES = 10
_LATELY = f"in the last {WINDOW_MINUTES} minutes"
_FEWEST_FAILURES, _FEWEST_REFUSALS, _FEWEST_RUNS_TO_COMPARE = 5, 10, 20
_MODEL_FAILURE_RATIO, _FAILURE_RATIO = 0.2, 0.1
_COST_FACTOR, _SPEND_FACTOR, _LEAST_HOURLY_NANOS = 2, 3, 10 * NANOS_PER_DOLLAR
_MODEL_ANSWERED = ("ok", "truncated", "refused")
_TOOL_FAILED = ("error", "interrupted")


def failures(recent: Period) -> Iterator[Problem]:
    yield from _model_failures(recent)
    for tool, calls in recent.of("tool").items():
        failed = sum(calls[outcome] for outcome in _TOOL_FAILED)
        if _is_high(failed, failed + calls["ok"], _FAILURE_RATIO):
            cause = f"Tool {tool} failed {failed:,} of {failed + calls['ok']:,} calls {_LATELY}."
            remedy = (
                "Find a run that met it, and read it with fleet show: fleet runs --tool-errors --since 10m"
            )
            yield problem("tool_failing", tool, cause, remedy, "list_runs", tool_errors="true", since="10m")
    runs = recent.total("run")
    if _is_high(runs["failed"], ended := runs.total() - runs["nanos"], _FAILURE_RATIO):
        worst = max(recent.of("run").items(), key=lambda pair: pair[1]["failed"])[0]
        cause = f"{runs['failed']:,} of {ended:,} runs failed {_LATELY}, most often of {worst}."
        remedy = "See why with: fleet runs --status failed --since 10m"
        yield problem("runs_failing", worst, cause, remedy, "list_runs", status="failed", since="10m")
    if (refused := recent.total("refused")).total() >= _FEWEST_REFUSALS:
        tenant = max(recent.of("refused").items(), key=lambda pair: pair[1].total())[0]
        whose = f", most often of tenant {tenant}" if tenant else ""
        cause = f"The HTTP API refused {refused.total():,} submissions {_LATELY} ({_listed(refused)}){whose}."
        yield problem("submissions_refused", tenant or None, cause, "The log of fleet serve says why.")


def _model_failures(recent: Period) -> Iterator[Problem]:
    providers: dict[str, Counter[str]] = defaultdict(Counter)
    for route, calls in recent.of("model").items():
        providers[route.partition("/")[0]] += calls
        failed = Counter({outcome: n for outcome, n in calls.items() if outcome not in _MODEL_ANSWERED})
        if _is_high(failed.total(), calls.total(), _MODEL_FAILURE_RATIO):
            cause = f"{failed.total():,} of {calls.total():,} calls to {route} failed {_LATELY} ({_listed(failed)})."
            remedy = "Find a run that met it, and read the provider's words with fleet show: fleet runs --since 10m"
            yield problem("model_calls_failing", route, cause, remedy, "list_runs", since="10m")
    for provider, calls in providers.items():
        if _is_high(turned_away := calls["throttled"] + calls["overloaded"], calls.total(), _FAILURE_RATIO):
            cause = f"Provider {provider} turned away {turned_away:,} of {calls.total():,} calls {_LATELY}."
            remedy = "More workers will not help. Set its limits in config.yaml, or give agents a fallback."
            yield problem("provider_throttled", provider, cause, remedy)


def is_at_a_standstill(minutes: Sequence[Period]) -> bool:
    """Work was open in each of the whole minutes, and no run ended and no step succeeded in any."""
    recent = together(minutes)
    succeeded = recent.total("tool")["ok"] + sum(recent.total("model")[each] for each in _MODEL_ANSWERED)
    return all(minute.total("work")["open"] for minute in minutes[:-1]) and not (
        succeeded or recent.of("run")
    )


def costlier_targets(recent: Period, hours: Sequence[Period]) -> dict[str, tuple[int, int]]:
    """What a run of each cost before and costs now, in nanos."""
    day, found = together(hours).of("run"), {}
    for target, now in recent.of("run").items():
        costs = _cost_per_run(day.get(target, Counter()) - now), _cost_per_run(now)
        if costs[0] and costs[1] > _COST_FACTOR * costs[0]:
            found[target] = costs
    return found


def cost_increase(target: str, before: int, now: int, versions: Sequence[Version], since_ms: int) -> Problem:
    """A version whose first run ended after `since_ms` is taken for the cause."""
    cause = (
        f"A run of {target} has cost {format_dollars(now)} {_LATELY}, "
        f"{now / before:.1f} times the {format_dollars(before)} of the day before."
    )
    own = [v for v in versions if f"{v['kind']} {v['name']}" == target and v["runs"]]
    if len(own) > 1 and (own[0]["first_ms"] or 0) > since_ms:
        new, old = own[0]["definition"], own[1]["definition"]
        remedy = f"It has a new definition. See what changed: fleet definition diff {old} {new}"
        return problem("cost_per_run_up", target, cause, remedy, "diff_definitions", before=old, after=new)
    name = target.partition(" ")[2]
    remedy = f"Its definition is not new, so look at its inputs: fleet runs --agent {quote(name)} --since 10m"
    return problem("cost_per_run_up", target, cause, remedy, "list_runs", agent=name, since="10m")


def spend_rate(last_hour: Period, hours: Sequence[Period]) -> Iterator[Problem]:
    """Against the busiest earlier hour and not the mean, so that a daily batch is no surprise."""
    earlier = [
        hour.total("spend")["nanos"] for hour in hours if hour.start_ms + HOUR_MS <= last_hour.start_ms
    ]
    has_past = any(earlier[:-1])  # a fleet's first hour is only a part of one
    spent = last_hour.total("spend")["nanos"]
    if has_past and spent > max(_SPEND_FACTOR * max(earlier), _LEAST_HOURLY_NANOS):
        tenant = max(last_hour.of("spend").items(), key=lambda pair: (pair[0] != OTHER, pair[1]["nanos"]))[0]
        cause = (
            f"The fleet has spent {format_dollars(spent)} in the last hour, against {format_dollars(max(earlier))} "
            f"in the busiest hour of the day before. Tenant {tenant} spent the most."
        )
        remedy = f"If that is not meant: fleet pause --tenant {quote(tenant)}"
        yield problem("spend_rate_up", tenant, cause, remedy, "pause", tenant=tenant)


def _is_high(failed: int, total: int, ratio: float) -> bool:
    return failed >= _FEWEST_FAILURES and failed > ratio * total


def _cost_per_run(counts: Counter[str]) -> int:
    runs = counts["succeeded"] + counts["failed"]
    return counts["nanos"] // runs if runs >= _FEWEST_RUNS_TO_COMPARE else 0


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
