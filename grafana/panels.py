"""The three kinds of panel that the dashboards are made of, and the shapes of query that they share."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    Threshold,
    ThresholdsMode,
)

Panel = stat.Panel | timeseries.Panel | bargauge.Panel

_SOURCE = options.DataSourceRef("prometheus", "${datasource}")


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
    for letter, (name, query) in zip("ABCD", queries.items(), strict=False):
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
    ids = iter(range(1, 1000))
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            built.with_panel(panel.id(next(ids)))
    return built


def _sum(by: str) -> str:
    return f"sum by ({by}) " if by else "sum"


def _query(expression: str, legend: str, letter: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(_SOURCE).expr(expression).legend_format(legend).ref_id(letter)


def _thresholds(steps: list[Threshold]) -> dashboard.ThresholdsConfig:
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)
