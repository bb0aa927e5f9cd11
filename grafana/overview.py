"""The main dashboard: whether the fleet keeps up, and what fails."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.panels import board, graph, number
from grafana.queries import FAILED, FINISHED, gauge, gauges, p95, percentiles, quantile, rate, rates, share


def dashboard() -> Dashboard:
    now = [
        number("Workers", "Workers whose heartbeat is current.", "short", gauge("fleet_workers"), least=1),
        number("Backlog", "Runs that a free slot could take now.", "short", gauge("fleet_backlog")),
        number(
            "Oldest ready run",
            "How long the backlog's oldest lane has had the same run at its head.",
            "s",
            "max(fleet_backlog_oldest_age_seconds)",
            warn=300,
        ),
        number("Finishing", "Runs that finish each second, children included.", "ops", rate(FINISHED)),
        number(
            "Failing",
            "The share of finished runs that failed.",
            "percentunit",
            share(rate(FAILED), rate(FINISHED)),
            warn=0.1,
        ),
        number(
            "Need a person",
            "Runs that wait for a decision, a top-up or a resume. See `fleet status`.",
            "short",
            gauge("fleet_runs_needing_person"),
            warn=1,
        ),
    ]
    keeping_up = [
        graph(
            "Backlog",
            "If it grows while every slot is in use, add workers.",
            "short",
            gauges("fleet_backlog", "queue"),
        ),
        graph(
            "Slots",
            "Slots in use, against those of workers that are not draining.",
            "short",
            {"in use": gauge("fleet_runs_running"), "in all": gauge("fleet_slots")},
        ),
        graph(
            "Wait for a slot, p95",
            "From ready to claimed, with any time that the lane was blocked.",
            "s",
            p95("fleet_queue_wait_seconds", "queue"),
        ),
        graph(
            "Blocked",
            "Runs held by a budget, a limit or a pause. More workers would not help them.",
            "short",
            gauges("fleet_backlog_blocked", "reason"),
        ),
        graph(
            "Waiting",
            "Runs that have started and are parked. They hold no slot.",
            "short",
            gauges("fleet_runs_waiting", "reason"),
        ),
        graph(
            "Turn time",
            "From a turn's first step to its finish. The dots lead to traces.",
            "s",
            percentiles("fleet_run_duration_seconds", 'kind="agent"'),
        ),
    ]
    failing = [
        graph("Finished", "Runs by how they ended.", "ops", rates(FINISHED, "status")),
        graph(
            "Why runs fail",
            "List them with `fleet runs --reason REASON`.",
            "ops",
            rates('fleet_runs_finished_total{status="failed"}', "stop_reason"),
        ),
        graph(
            "Retries and takeovers",
            "A takeover means that a worker died or stalled while it held a run.",
            "ops",
            {
                "{{kind}} retried": rate("fleet_retries_total", "kind"),
                "taken over": rate("fleet_lease_takeovers_total"),
            },
        ),
    ]
    machinery = [
        graph(
            "Event loop lag, p99",
            "Above 100 ms, a worker is short of CPU or an async tool blocks.",
            "s",
            {"{{instance}}": quantile(0.99, "fleet_event_loop_lag_seconds", "instance")},
        ),
        graph(
            "Redis memory",
            "New work is refused at 80% of maxmemory. A limit of 0 means that none is set.",
            "bytes",
            {
                "used": gauge("fleet_redis_memory_used_bytes"),
                "maxmemory": gauge("fleet_redis_memory_max_bytes"),
            },
        ),
        graph(
            "Traces not yet exported",
            "About the number of running runs, unless the collector is down.",
            "short",
            {"claims": gauge("fleet_traces_pending")},
        ),
        graph(
            "Workers",
            "A lost worker fell silent without signing off. `fleet status` names it.",
            "short",
            {"alive": gauge("fleet_workers"), "lost in the last hour": gauge("fleet_workers_lost")},
        ),
        graph(
            "Oldest waits",
            "The oldest step in flight, and the oldest call or question that waits for a person.",
            "s",
            {
                "step": gauge("fleet_oldest_step_age_seconds"),
                "decision": gauge("fleet_decision_oldest_age_seconds"),
            },
        ),
        graph(
            "Waiting for history",
            "Finished jobs that are still in Redis. Each waits a few seconds, unless history is behind.",
            "short",
            {"jobs": gauge("fleet_history_pending")},
        ),
    ]
    api = [
        graph("Requests", "Of every `fleet serve`.", "reqps", rates("fleet_http_requests_total", "status")),
        graph(
            "Request time, p95",
            "Until the reply begins. A request that waits for a result takes as long as it asked to.",
            "s",
            p95("fleet_http_request_duration_seconds", "route"),
        ),
        graph(
            "Submissions refused",
            "The server's log has the tenant of each, as `api.refused`.",
            "reqps",
            rates("fleet_submissions_refused_total", "reason"),
        ),
    ]
    rows = {
        "Now": now,
        "Is it keeping up?": keeping_up,
        "What is failing?": failing,
        "Workers, Redis and history": machinery,
        "HTTP API": api,
    }
    return board("fleet", "Fleet", "Whether the fleet keeps up, and what fails.", rows)
