"""The dashboard of pipelines, their stages and their children."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.panels import board, graph
from grafana.queries import gauge, p95, percentiles, quantile, rate, rates, shares


def dashboard() -> Dashboard:
    runs, stages = 'fleet_plan_runs_total{kind=~"pipeline|sequence"}', "fleet_stages_finished_total"
    failed = runs.replace("}", ', status="failed"}')
    whole = [
        graph("Finished", "Pipelines and sequences, by how they ended.", "ops", rates(runs, "name, status")),
        graph(
            "Failing",
            "The share of each one's runs that failed.",
            "percentunit",
            shares(failed, runs, "name"),
        ),
        graph(
            "Pipeline time",
            "From the first step to the finish, waits included. The dots lead to traces.",
            "s",
            percentiles("fleet_run_duration_seconds", 'kind="pipeline"'),
        ),
    ]
    parts = [
        graph("Stages finished", "By the stage's name.", "ops", rates(stages, "stage")),
        graph(
            "Stages failing",
            "The share of each stage's runs that failed or were rejected.",
            "percentunit",
            shares(f'{stages}{{status="failed"}}', stages, "stage"),
        ),
        graph(
            "Time by agent or script, p95",
            "What a stage's time is made of.",
            "s",
            p95("fleet_run_duration_seconds", "name", only='kind!="pipeline"'),
        ),
    ]
    children = [
        graph(
            "Fan-out",
            "Children asked for together, by a stage, a map or a tool call.",
            "short",
            {
                "mean": f"{rate('fleet_fan_out_children_sum')} / {rate('fleet_fan_out_children_count')}",
                "p99": quantile(0.99, "fleet_fan_out_children"),
            },
        ),
        graph(
            "Parents waiting",
            "Runs parked until their children end.",
            "short",
            {"parents": gauge('fleet_runs_waiting{reason="waiting_children"}')},
        ),
        graph(
            "Attempts repeated",
            "Outputs that broke their contract and were tried afresh.",
            "ops",
            {"attempts": rate('fleet_retries_total{kind="attempt"}')},
        ),
    ]
    rows = {"Pipelines": whole, "Stages": parts, "Children": children}
    return board("fleet-pipelines", "Fleet: pipelines", "Pipelines, their stages and their children.", rows)
