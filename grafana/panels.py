"""The three kinds of panel that the dashboards are made of, and the filters that every dashboard has."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    Threshold,
    ThresholdsMode,
    VariableOption,
    VariableRefresh,
)

Panel = stat.Panel | timeseries.Panel | bargauge.Panel

_SOURCE = options.DataSourceRef("prometheus", "${datasource}")
# Each filter's values come from a series. It narrows the series that begin like these, by that label.
_FILTERS = {
    "tenant": ("fleet_plan_runs_total", {"cost_usd|plan_runs|tenant_": "tenant"}),
    "agent": (
        "fleet_plan_runs_total",
        {"cost_usd|tokens": "agent", "plan_runs|run_duration|run_cost": "name"},
    ),
    "model": ("fleet_model_calls_total", {"cost_usd|tokens|model_call|first_token|unconfirmed": "model"}),
}
_SELECTOR = re.compile(r"fleet_(\w+)(?:\{([^}]*)\})?")
DEPLOYS = (
    'max by (kind, name, definition) (fleet_definition_offered{name=~"$agent"}) '
    "unless max by (kind, name, definition) (last_over_time(fleet_definition_offered[10m] offset 1m))"
)


def number(
    title: str,
    description: str,
    unit: str,
    query: str,
    *,
    warn: float | None = None,
    least: float | None = None,
) -> stat.Panel:
    """It turns orange from `warn` up, or red below `least`."""
    steps = [Threshold(None, "text")]
    if warn is not None:
        steps = [Threshold(None, "green"), Threshold(warn, "orange")]
    elif least is not None:
        steps = [Threshold(None, "red"), Threshold(least, "green")]
    panel = (
        stat.Panel().title(title).description(description).unit(unit).datasource(_SOURCE).span(4).height(4)
    )
    return (
        panel.thresholds(_thresholds(steps))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .with_target(_query(query, title, "A").instant())
    )


def graph(
    title: str, description: str, unit: str, queries: Mapping[str, str], *, span: int = 8
) -> timeseries.Panel:
    """`queries` are by their legends."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    tooltip = (
        common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING)
    )
    panel = timeseries.Panel().title(title).description(description).unit(unit).datasource(_SOURCE)
    for letter, (name, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(query, name, letter).range().exemplar("histogram_quantile" in query))
    legend.placement(options.LegendPlacement.BOTTOM)
    return panel.span(span).height(8).min(0).fill_opacity(10).legend(legend).tooltip(tooltip)


def ranking(
    title: str, description: str, unit: str, legend: str, query: str, *, is_share: bool = False
) -> bargauge.Panel:
    panel = bargauge.Panel().title(title).description(description).unit(unit).datasource(_SOURCE)
    steps = [Threshold(None, "blue")]
    if is_share:
        steps = [Threshold(None, "green"), Threshold(0.8, "orange"), Threshold(0.95, "red")]
        panel.max(1)
    return (
        panel.span(8)
        .height(8)
        .min(0)
        .thresholds(_thresholds(steps))
        .orientation(options.VizOrientation.HORIZONTAL)
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .display_name(f"${{__field.labels.{legend}}}")
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(_query(query, f"{{{{{legend}}}}}", "A").instant())
    )


def board(uid: str, title: str, description: str, rows: Mapping[str, Sequence[Panel]]) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Fleet").type(DashboardLinkType.DASHBOARDS).tags(["fleet"])
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["fleet"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True).include_vars(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for name, (series, _) in _FILTERS.items():
        values = f"label_values({series}, {'name' if name == 'agent' else name})"
        variable = dashboard.QueryVariable(name).label(name.title()).datasource(_SOURCE).query(values)
        variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).current(
            VariableOption(text="All", value="$__all")
        )
        built.with_variable(variable.multi(True).include_all(True).all_value(".*"))
    built.annotation(_Deploys())
    ids = count(1)
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            built.with_panel(panel.id(next(ids)))
    return built


class _Deploys:
    """Marks the minute in which workers began to offer a definition. The SDK lacks Prometheus's own fields."""

    def build(self) -> Any:
        return {
            "name": "Deploys",
            "datasource": _SOURCE,
            "enable": True,
            "iconColor": "purple",
            "expr": DEPLOYS,
            "step": "60s",
            "titleFormat": "{{kind}} {{name}}",
            "textFormat": "fleet definition show {{definition}}",
        }


def _filtered(selector: re.Match[str]) -> str:
    matchers = [selector[2]] if selector[2] else []
    for variable, (_, labels) in _FILTERS.items():
        matchers += [
            f'{label}=~"${variable}"' for start, label in labels.items() if re.match(start, selector[1])
        ]
    return f"fleet_{selector[1]}" + (f"{{{', '.join(matchers)}}}" if matchers else "")


def _query(expression: str, legend: str, letter: str) -> prometheus.Dataquery:
    expression = _SELECTOR.sub(_filtered, expression)
    return prometheus.Dataquery().datasource(_SOURCE).expr(expression).legend_format(legend).ref_id(letter)


def _thresholds(steps: list[Threshold]) -> dashboard.ThresholdsConfig:
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)
