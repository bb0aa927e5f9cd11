"""The dashboard of tenants: who spends what, and what they have left."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.panels import board, graph, number, ranking
from grafana.queries import COST, FINISHED, gauge, rate, top_tenants, total


def dashboard() -> Dashboard:
    now = [
        number(
            "Spent",
            "The cost of replies in the time range. `fleet usage` has the exact ledger.",
            "currencyUSD",
            total(COST),
        ),
        number("Spend an hour", "At the present rate.", "currencyUSD", f"3600 * {rate(COST)}"),
        number(
            "Cost of a run",
            "Spend over runs finished, children counted as runs.",
            "currencyUSD",
            f"{total(COST)} / {total(FINISHED)}",
        ),
        number(
            "Unconfirmed",
            "Holds charged for calls whose usage never arrived. `fleet tenant credit` writes them off.",
            "currencyUSD",
            f"{total('fleet_unconfirmed_usd_total')} or 0 * {total(COST)}",
        ),
        number("Tenants", "Tenants that the fleet knows.", "short", gauge("fleet_tenants")),
        number(
            "Nearly out",
            "Tenants, of the 20 nearest their limit, that have used 80% of a budget.",
            "short",
            "sum(max by (tenant) (fleet_tenant_budget_used_ratio) >= bool 0.8)",
            warn=1,
        ),
    ]
    spend = [
        graph(
            "Spend an hour by tenant",
            "A worker names its first 100 tenants, and counts the rest as *other.",
            "currencyUSD",
            {"{{tenant}}": f"topk(10, 3600 * {rate(COST, 'tenant')})"},
        ),
        graph(
            "Spend an hour by model",
            "Models with no price are missing.",
            "currencyUSD",
            {"{{model}}": f"3600 * {rate(COST, 'model')}"},
        ),
        ranking(
            "Top spenders",
            "From the accounts in Redis, each in its tenant's own budget window.",
            "currencyUSD",
            "tenant",
            top_tenants("fleet_tenant_spent_usd"),
        ),
    ]
    budgets = [
        ranking(
            "Budget used",
            "Of money or tokens, whichever is nearer its end.",
            "percentunit",
            "tenant",
            top_tenants("fleet_tenant_budget_used_ratio"),
            is_share=True,
        ),
        graph(
            "Budget left",
            "What is neither spent nor held, for the tenants with least.",
            "currencyUSD",
            {"{{tenant}}": f"bottomk(10, {gauge('fleet_tenant_budget_left_usd', 'tenant')})"},
        ),
        graph(
            "Jobs queued",
            "The tenants with most. They take turns, so one's queue does not delay another's.",
            "short",
            {"{{tenant}}": top_tenants("fleet_tenant_jobs_queued")},
        ),
    ]
    agents = [
        graph(
            "Spend an hour by agent",
            "Its own model calls. `fleet usage --by agent,definition` has the exact sums.",
            "currencyUSD",
            {"{{agent}}": f"topk(10, 3600 * {rate(COST, 'agent')})"},
            span=12,
        ),
        graph(
            "Cost of a run",
            "With its children. If it steps up at a deploy mark, see `fleet definition diff`.",
            "currencyUSD",
            {
                "{{name}}": f"{rate('fleet_run_cost_usd_sum', 'name')} / {rate('fleet_run_cost_usd_count', 'name')}"
            },
            span=12,
        ),
    ]
    rows = {"Now": now, "Who is spending?": spend, "On what?": agents, "Budgets": budgets}
    return board(
        "fleet-tenants", "Fleet: tenants and spend", "Who spends what, and what they have left.", rows
    )
