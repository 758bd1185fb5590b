"""Time and memory of `shadow` on a million synthetic decisions, and the cost of logging one."""

import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.measuring import (
    check_target,
    exit_with_status,
    print_header,
    print_row,
    time_command,
)
from upgrade_pipeline import log_decision

TRACE_COUNT, TRACES_PER_DAY = 1_000_000, 70_000
MAX_SECONDS, MAX_MEGABYTES = 10, 500
START = datetime(2026, 3, 1, tzinfo=UTC)
CONFIG = 'shadow: {source: logs/*.jsonl, sample_rate: 0.05, evaluators: ["checks:policy"]}'
CHECKS = "def policy(inputs, outputs): return outputs['refund'] <= inputs['paid']"


def log_traffic(log_path, numbers):
    """Log one trace for each of `numbers`; return the microseconds per trace, including
    arguments.
    """
    start_time = time.perf_counter()
    for n in numbers:
        log_decision(
            log_path,
            decision_id=f"decision-{n}",
            timestamp=START + timedelta(days=n / TRACES_PER_DAY),
            slice=f"region-{n % 10}",
            model="model-a",
            confidence=0.5 + n % 50 / 100,
            inputs={"request": f"Order {n} came damaged. Write to c{n}@example.com", "paid": 95},
            outputs={"answer": "Sorry about that. Your refund is on its way.", "refund": n % 101},
        )
    return (time.perf_counter() - start_time) / len(numbers) * 1e6


def main():
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "config.yaml").write_text(CONFIG)
        (root / "checks.py").write_text(CHECKS)
        log_path = root / "logs" / "decisions.jsonl"
        print(f"log_decision: {log_traffic(log_path, range(TRACE_COUNT)):.1f} µs a decision")
        first = time_command(root, "shadow", "--json")
        log_traffic(log_path, range(TRACE_COUNT, TRACE_COUNT + TRACES_PER_DAY))
        second, drift = (time_command(root, name, "--json") for name in ("shadow", "drift"))
    assert second.json["scored"] == second.json["sampled"] - first.json["sampled"]
    print_header("Command", "Time", "Memory")
    for name, timing, max_seconds in (
        (f"`shadow`, {TRACE_COUNT:,} decisions at 5%", first, MAX_SECONDS),
        (f"`shadow`, {TRACES_PER_DAY:,} more", second, first.seconds / 2),
        ("`drift` on them", drift, MAX_SECONDS),
    ):
        print_row(
            name,
            check_target(f"{timing.seconds:.1f} s", timing.seconds < max_seconds),
            check_target(f"{timing.megabytes:.0f} MB", timing.megabytes < MAX_MEGABYTES),
        )
    exit_with_status()


if __name__ == "__main__":
    main()
