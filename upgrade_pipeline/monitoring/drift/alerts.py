"""Builds drift alerts: the metric, its onset date, the affected slices and concurrent changes."""

from collections.abc import Callable, Sequence
from datetime import date

from upgrade_pipeline import formatting
from upgrade_pipeline.domain.drift import Alert, Signal
from upgrade_pipeline.statistics.drift import Z_THRESHOLD


def build_alerts(
    signals: Sequence[Signal], list_changes_since: Callable[[date], list[str]]
) -> list[Alert]:
    """Return one alert for each metric in `signals` that drifts, overall or in any slice."""
    metrics = dict.fromkeys(signal.metric for signal in signals if signal.drift)
    return [
        _build_alert([signal for signal in signals if signal.metric == metric], list_changes_since)
        for metric in metrics
    ]


def format_change(signal: Signal) -> str:
    """Format the change in `signal`, such as "fell from 92.1% to 88.0%"."""
    baseline_text, current_text = (
        formatting.format_score(value, unit_range=signal.unit_range)
        for value in (signal.baseline, signal.current)
    )
    return f"{'rose' if (signal.delta or 0) > 0 else 'fell'} from {baseline_text} to {current_text}"


def _build_alert(signals: list[Signal], list_changes_since: Callable[[date], list[str]]) -> Alert:
    overall = next((signal for signal in signals if signal.slice is None), None)
    contributing_slices = find_contributing_slices(signals, overall)
    primary = overall if overall and overall.drift else contributing_slices[0]
    slice_suffix = "" if primary is overall else f" in {primary.slice}"
    since_suffix = f", since {primary.since}" if primary.since else ""
    lines = [f"{primary.metric} {format_change(primary)}{slice_suffix}{since_suffix}."]
    if overall and primary is not overall and overall.delta:
        lines.append(f"Overall it {format_change(overall)}.")
    if other_slices := [
        f"{signal.slice} {format_change(signal)}"
        for signal in contributing_slices
        if signal is not primary
    ]:
        lines.append(
            f"{'Carried by' if primary is overall else 'Other slices'}: "
            f"{formatting.format_list(other_slices)}."
        )
    elif primary is overall and len(signals) > 1:
        lines.append("No single slice accounts for it.")
    changes = list_changes_since(primary.since) if primary.since else []
    if changes:
        lines.append(f"Changed around then: {'; '.join(changes)}.")
    else:
        lines.append("No recorded change of model, prompt or slice distribution coincides with it.")
    return Alert(
        metric=primary.metric,
        source=primary.source,
        slices=[signal.slice for signal in contributing_slices if signal.slice],
        since=primary.since,
        changes=changes,
        message="\n".join(lines),
    )


def find_contributing_slices(signals: list[Signal], overall: Signal | None) -> list[Signal]:
    """Return the drifting slices or, if none, those that shift significantly with `overall`."""
    slices = [signal for signal in signals if signal.slice is not None]
    contributing_slices = [signal for signal in slices if signal.drift]
    if overall and overall.delta and not contributing_slices:
        direction = 1 if overall.delta > 0 else -1
        contributing_slices = [
            signal for signal in slices if direction * (signal.z or 0) > Z_THRESHOLD
        ]
    return sorted(
        contributing_slices, key=lambda signal: -abs(signal.delta or 0) * signal.baseline_n
    )
