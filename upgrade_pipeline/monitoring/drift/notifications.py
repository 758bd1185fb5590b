"""Deduplicates alerts: one when a metric starts to drift, and no more until it recovers."""

from collections.abc import Sequence

from upgrade_pipeline.domain.drift import Alert, Signal
from upgrade_pipeline.integrations.webhook import send_notification
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.state import MonitoringState, load_state, save_state

RECOVERY_RATIO = 0.25
"""An episode ends when the current delta is below this fraction of the recorded delta."""


class AlertEpisodes(MonitoringState):
    file_stem = "episodes"
    promotion: int = 0
    """The promoted release's number. A new release ends every episode."""
    open: dict[str, list[Signal]] = {}
    """The drifting signals of the last check that detected drift, keyed by source and metric."""


def send_new_alerts(
    project: Project, release_number: int, signals: Sequence[Signal], alerts: Sequence[Alert]
) -> None:
    """Send the `alerts` that have no open episode, and update the episodes from `signals`."""
    state = load_state(project.store, AlertEpisodes)
    ongoing = state.open if state.promotion == release_number else {}
    current_signals = {_get_series_key(signal): signal for signal in signals}
    episodes = {
        name: [
            previous
            for previous in drifting_signals
            if not _has_recovered(previous, current_signals.get(_get_series_key(previous)))
        ]
        for name, drifting_signals in ongoing.items()
    }
    for alert in alerts:
        name = f"{alert.source}/{alert.metric}"
        # An undelivered alert opens no episode, so the next check retries it.
        if ongoing.get(name) or send_notification(
            project.config.notify, project.name, f"Drift: {alert.message}"
        ):
            episodes[name] = [
                signal
                for signal in signals
                if signal.drift and f"{signal.source}/{signal.metric}" == name
            ]
    save_state(project.store, AlertEpisodes(promotion=release_number, open=episodes))


def _get_series_key(signal: Signal) -> tuple[str, str, str | None]:
    return signal.source, signal.metric, signal.slice


def _has_recovered(previous: Signal, current: Signal | None) -> bool:
    """Return whether `current` has recovered from the drift in `previous`.

    RECOVERY_RATIO adds hysteresis: without it, a gradual decline near the alarm limit would alert
    repeatedly.
    """
    if current is None or current.current_n == 0:
        return True
    if current.status != "steady" or current.delta is None or not previous.delta:
        return False
    return current.delta / previous.delta < RECOVERY_RATIO
