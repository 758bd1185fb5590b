"""Run progress on standard error: a live line in a terminal, periodic lines in a log."""

import shutil
import sys
import time
from collections.abc import Callable
from typing import Self

from upgrade_pipeline.domain.call import Progress
from upgrade_pipeline.formatting import format_remaining_time, format_usd
from upgrade_pipeline.redaction import escape_log_text

_INITIAL_DELAY_S = 0.5  # A shorter run prints no progress.
_LOG_INTERVAL_S = 15
_BAR_WIDTH = 24


class ProgressReporter:
    """Progress output without colour or cursor codes. It depends only on the terminal width."""

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        log_line: Callable[[str], None] | None = None,
    ) -> None:
        """`log_line` receives the periodic lines in place of standard error."""
        self._clock = clock
        self._stream = sys.stderr
        self._log_line = log_line or (lambda line: self._write_text(f"{line}\n"))
        self._is_terminal = log_line is None and self._stream.isatty()
        self._started_at = clock()
        self._next_update_at = self._started_at + (
            _INITIAL_DELAY_S if self._is_terminal else _LOG_INTERVAL_S
        )
        self._rendered_width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear_line()

    def report_message(self, message: str) -> None:
        """Print `message` on a line of its own, above the live line."""
        self._clear_line()
        self._log_line(escape_log_text(message))

    def report_progress(self, progress: Progress) -> None:
        """Print `progress` if an update is due."""
        total_count, completed_count, cached_count, spent_usd, is_waiting = progress
        now = self._clock()
        if now < self._next_update_at:
            return
        parts = [f"{completed_count:,}/{total_count:,} calls"]
        if is_waiting:
            parts.append("waiting for another run of the same arm")
        if spent_usd is not None:
            parts.append(f"{format_usd(spent_usd)} spent")
        if cached_count < completed_count < total_count:
            # Cached calls take no time, so exclude them from seconds_per_call.
            seconds_per_call = (now - self._started_at) / (completed_count - cached_count)
            remaining_s = seconds_per_call * (total_count - completed_count)
            parts.append(f"about {format_remaining_time(remaining_s)} left")
        if cached_count:
            parts.append(f"{cached_count:,} cached")
        if self._is_terminal:
            self._render_line(progress, parts)
        else:
            self._log_line(", ".join(parts))
            self._next_update_at = now + _LOG_INTERVAL_S

    def _clear_line(self) -> None:
        if self._rendered_width:
            self._write_text("\r" + " " * self._rendered_width + "\r")

    def _render_line(self, progress: Progress, parts: list[str]) -> None:
        width = shutil.get_terminal_size().columns - 1
        while len(parts) > 1 and len(", ".join(parts)) > width:
            parts = parts[:-1]
        line = ", ".join(parts)[:width]
        if width - len(line) > _BAR_WIDTH:
            filled_width = min(
                _BAR_WIDTH, _BAR_WIDTH * progress.completed_count // max(progress.total_count, 1)
            )
            filled_char, empty_char = (
                "█░" if self._stream.encoding.lower().startswith("utf") else "#."
            )
            line = f"{filled_char * filled_width}{empty_char * (_BAR_WIDTH - filled_width)} {line}"
        self._write_text("\r" + line.ljust(self._rendered_width))
        self._rendered_width = len(line)

    def _write_text(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
