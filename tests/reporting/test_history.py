from datetime import UTC, datetime

import polars as pl

from tests.support import reports
from tests.support.reports import ParsedPage
from upgrade_pipeline.storage import tables
from upgrade_pipeline.storage.comparisons import StoredComparison


def save_comparison(store, month_day, score, **overrides):
    candidate = reports.build_candidate(metrics=[reports.build_metric(candidate=score)])
    identity_fields = {
        "comparison_id": f"2026{month_day}",
        "created_at": datetime(2026, int(month_day[:2]), 1, tzinfo=UTC),
    }
    report = reports.build_report(candidate, **identity_fields, **overrides)
    StoredComparison(store, report.comparison_id).save_report(report)


def test_first_comparison_has_no_history(render_format):
    assert "History" not in ParsedPage(render_format("html", reports.build_report())).text


def test_trend_shows_earlier_comparisons_only(store, render_format):
    save_comparison(store, "0101", 0.711)
    save_comparison(store, "0102", 0.722, kind="aa")
    save_comparison(store, "0201", 0.733)
    save_comparison(store, "0401", 0.744)
    history = ParsedPage(render_format("html", reports.build_report())).text.rpartition("History")[
        2
    ]
    assert history.index("71.1%") < history.index("73.3%") < history.index("90.5%")
    assert "72.2%" not in history
    assert "74.4%" not in history


def test_corrupt_earlier_comparison_does_not_fail_the_report(store, render_format):
    save_comparison(store, "0101", 0.711)
    save_comparison(store, "0201", 0.733)
    store.get_part_path(tables.METRIC_RESULTS, "20260101").write_bytes(b"cut")
    assert "73.3%" in ParsedPage(render_format("html", reports.build_report())).text


def test_history_shows_latest_drift_check_with_drifting_slices_only(store, render_format):
    def build_signal(slice_name, status, current):
        key_fields = {
            "checked_at": datetime(2026, 2, 2, tzinfo=UTC),
            "metric": "passes",
            "slice": slice_name,
        }
        values = {"baseline": 0.9, "current": current, "delta": current - 0.9}
        return (
            key_fields | values | {"source": "live", "status": status, "drift": status == "drift"}
        )

    store.write_part(
        tables.DRIFT_SIGNALS, "1", pl.DataFrame([build_signal("earlier", "drift", 0.5)])
    )
    latest = [(None, "not_enough_data", 0.9), ("calm", "steady", 0.9), ("fees", "drift", 0.8)]
    store.write_part(
        tables.DRIFT_SIGNALS, "2", pl.DataFrame([build_signal(*arguments) for arguments in latest])
    )
    text = ParsedPage(render_format("html", reports.build_report())).text
    assert "passes (live) fees 90.0% 80.0% −10.0 ✗ drift" in text
    assert "! not enough data" in text
    assert "earlier" not in text
    assert "calm" not in text
