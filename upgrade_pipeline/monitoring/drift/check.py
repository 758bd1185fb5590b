"""Runs one drift check: stores signals and sends alerts, without modifying the baseline."""

from datetime import UTC, datetime

import polars as pl

from upgrade_pipeline.domain.drift import DriftReport
from upgrade_pipeline.monitoring.drift.live import detect_live_drift
from upgrade_pipeline.monitoring.drift.notifications import send_new_alerts
from upgrade_pipeline.monitoring.drift.offline import detect_offline_drift
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.tables import DRIFT_SIGNALS


def check_drift(project: Project) -> DriftReport:
    """Check `project` for offline and live drift, store the signals and send new alerts."""
    release_state = project.releases.load_state()
    release = release_state.release
    with project.store.create_lock("drift"):
        drift_report = (
            DriftReport(
                release=release.name if release else None,
                requires_live_data=project.config.shadow.source is not None,
            )
            + detect_offline_drift(project, release_state)
            + detect_live_drift(project, release)
        )
        _store_signals(project, drift_report)
        release_number = release.number if release else 0
        send_new_alerts(project, release_number, drift_report.signals, drift_report.alerts)
    return drift_report


def _store_signals(project: Project, drift_report: DriftReport) -> None:
    if not drift_report.signals:
        return
    now = datetime.now(UTC)
    check_columns = {"checked_at": now, "release": drift_report.release}
    rows = [signal.model_dump() | check_columns for signal in drift_report.signals]
    frame = pl.from_dicts(rows, schema=DRIFT_SIGNALS.schema)
    project.store.write_part(DRIFT_SIGNALS, f"{now:%Y%m%d-%H%M%S-%f}", frame)
