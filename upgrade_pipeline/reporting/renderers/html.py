"""The report as one self-contained HTML file that makes no network requests."""

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.reporting import charts
from upgrade_pipeline.reporting.templating import render_html
from upgrade_pipeline.reporting.views.explorer.documents import build_explorer_payload
from upgrade_pipeline.reporting.views.history import build_drift_check, build_trend
from upgrade_pipeline.storage.history import History


def render_page(report: Report, results: Results, history: History) -> str:
    return render_html(
        "report.html.j2",
        report=report,
        charts=charts,
        distributions=charts.build_distributions(report, results.calls),
        scatter=charts.build_cost_quality_scatter(report),
        explorer=build_explorer_payload(report, results),
        trend=build_trend(history, report),
        drift=build_drift_check(history.drift_signals, report),
    )
