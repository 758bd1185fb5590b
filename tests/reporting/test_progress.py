import io
import sys

import pytest

from upgrade_pipeline.domain.call import Progress
from upgrade_pipeline.reporting.progress import ProgressReporter


class FakeTerminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def replay_updates(total_calls, updates):
    """Replay `updates`, each (elapsed seconds, completed count, spent USD, cached count)."""
    times = iter([0, *(update[0] for update in updates)])
    with ProgressReporter(clock=lambda: next(times)) as progress:
        for _, completed_count, spent_usd, cached_count in updates:
            progress.report_progress(
                Progress(total_calls, completed_count, cached_count, spent_usd)
            )


def test_non_terminal_stream_receives_periodic_plain_lines(capsys):
    replay_updates(1000, [(second, second * 10, second / 10, 0) for second in range(40)])
    assert tuple(capsys.readouterr()) == (
        "",
        "150/1,000 calls, $1.50 spent, about 85 s left\n"
        "300/1,000 calls, $3.00 spent, about 70 s left\n",
    )


def test_remaining_time_excludes_cached_calls_and_unknown_spend_is_omitted(capsys):
    replay_updates(1000, [(20, 820, None, 800)])
    assert capsys.readouterr().err == "820/1,000 calls, about 3 min left, 800 cached\n"


@pytest.mark.parametrize("width", [20, 45, 120])
def test_terminal_line_fits_width_and_is_cleared_on_exit(width, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    monkeypatch.setenv("COLUMNS", str(width))
    replay_updates(1000, [(1, 100, 0.5, 0), (2, 500, 2.5, 0)])
    *_, last_frame, clearing_frame, _ = frames = terminal.getvalue().split("\r")
    assert max(map(len, frames)) < width
    assert "500/1,000 calls" in last_frame
    assert (last_frame.count("█"), last_frame.count("░")) == ((12, 12) if width == 120 else (0, 0))
    assert clearing_frame == " " * len(last_frame.rstrip())
