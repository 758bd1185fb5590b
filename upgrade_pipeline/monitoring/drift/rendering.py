"""Formats drift reports and the review queue for a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import indent

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.drift import DriftReport, Signal
from upgrade_pipeline.domain.json_values import format_json_excerpt
from upgrade_pipeline.reporting.escaping import replace_control_characters

_HEADLINES = {10: "Drift found", 0: "No drift", 3: "No verdict: not enough data"}
_HEADERS = ("Signal", "Slice", "Baseline", "n", "Current", "n", "Change", "z", "")
_MAX_ITEMS_PER_GROUP = 3


def format_drift_report(drift_report: DriftReport) -> str:
    """Format `drift_report`: its alerts, then each overall metric and each drifting slice."""
    baseline_suffix = f" (baseline: {drift_report.release})" if drift_report.release else ""
    blocks = [_HEADLINES[drift_report.exit_code] + baseline_suffix]
    blocks += [indent(alert.message, "  ") for alert in drift_report.alerts]
    if displayed_signals := [
        signal for signal in drift_report.signals if signal.slice is None or signal.drift
    ]:
        blocks.append(
            formatting.format_plain_table(
                [_HEADERS, *map(_format_signal_cells, displayed_signals)], "<<>>>>>><"
            )
        )
    sparse_slices = {
        signal.slice for signal in drift_report.signals if signal.status == "not_enough_data"
    } - {None}
    notes = list(drift_report.notes)
    if sparse_slices:
        notes.append(
            f"Not enough data in {formatting.format_count(len(sparse_slices), 'slice')}: see "
            "--json."
        )
    return replace_control_characters("\n\n".join([*blocks, "\n".join(notes)]).rstrip())


def format_review_queue(items: Sequence[Json]) -> str:
    """Format the review queue `items`, grouped by slice and cause."""
    if not items:
        return "The review queue is empty."
    groups = groupby(items, key=lambda item: (item["slice"] or "no slice", item["cause"]))
    lines = [line for key, group in groups for line in _format_group(*key, list(group))]
    hint = "Make one a golden case: upgrade-pipeline review add ID --answer TEXT (or see --help)"
    return replace_control_characters("\n".join([*lines, hint]))


def _format_group(slice_name: str, cause: str, items: list[Json]) -> Iterator[str]:
    yield f"{slice_name}, failed {cause}: {formatting.format_count(len(items), 'decision')}"
    for item in items[:_MAX_ITEMS_PER_GROUP]:
        yield f"  {item['decision_id']}  {item['timestamp']}"
        for field in ("inputs", "outputs"):
            yield f"    {field + ':':9}{format_json_excerpt(item[field])}"
        if item["comment"]:
            yield f"    {'why:':9}{format_json_excerpt(item['comment'])}"
    if len(items) > _MAX_ITEMS_PER_GROUP:
        yield f"  and {len(items) - _MAX_ITEMS_PER_GROUP} more: see --json"
    yield ""


def _format_signal_cells(signal: Signal) -> tuple[str, ...]:
    unit_range = signal.unit_range
    return (
        signal.metric,
        signal.slice or "all",
        formatting.format_score(signal.baseline, unit_range=unit_range),
        str(signal.baseline_n),
        formatting.format_score(signal.current, unit_range=unit_range),
        str(signal.current_n),
        formatting.format_delta(signal.delta, unit_range=unit_range),
        "" if signal.z is None else formatting.format_delta(signal.z, unit_range=False),
        signal.status.replace("_", " "),
    )
