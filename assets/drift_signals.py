from textwrap import indent

import dagster as dg

from .drift_baseline import drift_baseline
from .resources import ProjectResource
from .shadow_scores import shadow_scores
from .steps import translate_step_errors
from .verdict import verdict


@dg.asset(deps=[drift_baseline, shadow_scores, verdict], group_name="monitoring")
@translate_step_errors
def drift_signals(project: ProjectResource) -> dg.MaterializeResult[None]:
    """Eval metrics and live signals against the promoted baseline, overall and by slice."""
    from upgrade_pipeline.monitoring.drift.check import check_drift
    from upgrade_pipeline.monitoring.drift.rendering import format_drift_report

    drift_report = check_drift(project.get_project())
    return dg.MaterializeResult(
        metadata={
            "findings": dg.MetadataValue.md(indent(format_drift_report(drift_report), "    ")),
            "alerts": len(drift_report.alerts),
            # Dagster plots numeric metadata over time.
            **{
                f"{signal.source} {signal.metric}": signal.current
                for signal in drift_report.signals
                if signal.slice is None and signal.current is not None
            },
        }
    )
