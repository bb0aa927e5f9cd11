"""Something that is wrong with a fleet, with its cause and its remedy."""

from typing import Literal, TypeAlias

from typing_extensions import TypedDict

ProblemKind: TypeAlias = Literal[
    "no_workers",
    "queue_unserved",
    "backlog_not_moving",
    "nothing_finishing",
    "worker_lost",
    "worker_stuck",
    "step_too_old",
    "provider_paused",
    "key_paused",
    "route_down",
    "provider_throttled",
    "provider_batch_late",
    "provider_batch_held_up",
    "model_calls_failing",
    "tool_failing",
    "runs_failing",
    "cost_per_run_up",
    "spend_rate_up",
    "budget_low",
    "budget_empty",
    "paused",
    "decisions_late",
    "submissions_refused",
    "history_behind",
    "memory_high",
]
Action: TypeAlias = Literal[
    "resume",  # a provider, a batch or a tenant
    "pause",  # a tenant
    "raise_budget",  # of a tenant
    "dismiss_worker",
    "show_run",
    "list_runs",  # its arguments are filters
    "list_waiting",
    "diff_definitions",  # before and after
]


class SuggestedAction(TypedDict):
    """The operation that mends a problem or, where none can, that shows its cause."""

    action: Action
    arguments: dict[str, str]


class Problem(TypedDict):
    kind: ProblemKind
    severity: Literal["critical", "warning"]
    alert: str | None  # the Prometheus alert for the same thing, which also names its runbook
    subject: str | None  # the worker, route, tool, target, tenant, batch or queue
    cause: str
    remedy: str  # with the command to run, if there is one
    control: SuggestedAction | None


# The severity of each kind, its alert, and the check of `fleet doctor` that it comes under.
KINDS: dict[ProblemKind, tuple[Literal["critical", "warning"], str | None, str]] = {
    "no_workers": ("critical", "FleetNoWorkers", "workers"),
    "queue_unserved": ("critical", "FleetNoWorkers", "queue"),
    "backlog_not_moving": ("critical", "FleetBacklogNotMoving", "queue"),
    "nothing_finishing": ("critical", "FleetNothingFinishing", "progress"),
    "worker_lost": ("warning", "FleetWorkerLost", "workers"),
    "worker_stuck": ("critical", "FleetWorkerStuck", "workers"),
    "step_too_old": ("warning", "FleetStepTooOld", "progress"),
    "provider_paused": ("critical", "FleetProviderPaused", "provider"),
    "key_paused": ("warning", None, "provider"),
    "route_down": ("critical", "FleetRouteDown", "provider"),
    "provider_throttled": ("warning", "FleetProviderThrottled", "provider"),
    "provider_batch_late": ("warning", "FleetProviderBatchLate", "provider"),
    "provider_batch_held_up": ("warning", None, "provider"),
    "model_calls_failing": ("warning", "FleetModelCallsFailing", "provider"),
    "tool_failing": ("warning", "FleetToolFailing", "tool"),
    "runs_failing": ("warning", "FleetFailureRateHigh", "runs"),
    "cost_per_run_up": ("warning", "FleetCostPerRunUp", "cost"),
    "spend_rate_up": ("warning", "FleetSpendRateUp", "cost"),
    "budget_low": ("warning", "FleetBudgetNearlySpent", "budget"),
    "budget_empty": ("warning", "FleetRunsWaitingForPerson", "budget"),
    "paused": ("warning", "FleetRunsWaitingForPerson", "paused"),
    "decisions_late": ("warning", "FleetDecisionsLate", "decisions"),
    "submissions_refused": ("warning", "FleetSubmissionsRefused", "submissions"),
    "history_behind": ("critical", "FleetHistoryBehind", "history"),
    "memory_high": ("warning", "FleetRedisMemoryHigh", "memory"),
}


def problem(
    kind: ProblemKind,
    subject: str | None,
    cause: str,
    remedy: str,
    action: Action | None = None,
    /,
    **arguments: str,
) -> Problem:
    severity, alert, _ = KINDS[kind]
    return {
        "kind": kind,
        "severity": severity,
        "alert": alert,
        "subject": subject,
        "cause": cause,
        "remedy": remedy,
        "control": {"action": action, "arguments": arguments} if action else None,
    }


def as_message(found: Problem) -> str:
    return f"{found['cause']} {found['remedy']}"
