"""Synthetic logs of live traces."""

import json
import random
from datetime import UTC, datetime, timedelta

from tests.support.projects import Workspace

START_TIME = datetime(2026, 3, 1, tzinfo=UTC)

EVALUATOR_SOURCE = """
def doubled(inputs, outputs):
    return outputs["answer"] == str(inputs["n"] * 2)
"""


def create_live_project(root, **config):
    """Create a project in `root` that scores all of logs/*.jsonl by whether the answer is 2 * n."""
    shadow = {"source": "logs/*.jsonl", "sample_rate": 1, "evaluators": ["live_checks:doubled"]}
    project = Workspace(root, **config | {"shadow": shadow | config.get("shadow", {})})
    project.write_file("live_checks.py", EVALUATOR_SOURCE)
    (root / "logs").mkdir()
    return project


def build_trace(number, *, is_correct=True, time=START_TIME, **fields):
    return {
        "decision_id": f"d{number}",
        "timestamp": time.isoformat(),
        "slice": "odd" if number % 2 else "even",
        "inputs": {"n": number},
        "outputs": {"answer": str(number * 2) if is_correct else "no idea"},
    } | fields


def generate_traffic(
    days, *, should_fail=lambda n: False, traces_per_day=240, start=START_TIME, fields=lambda n: {}
):
    """Return uniform traffic on `days`. One trace in 15 fails, plus those matching
    `should_fail`.
    """
    return [
        build_trace(
            n,
            is_correct=n % 15 != 0 and not should_fail(n),
            time=start + timedelta(days=n / traces_per_day),
            **fields(n),
        )
        for day in days
        for n in range(day * traces_per_day, (day + 1) * traces_per_day)
    ]


def format_jsonl(traces):
    return "".join(json.dumps(trace) + "\n" for trace in traces)


def append_to_log(project, traces, filename="live.jsonl"):
    path = project.root / "logs" / filename
    with path.open("a") as log:
        log.write(format_jsonl(traces))
    return path


def generate_rollout(count, *, share=0.5, pass_rate=lambda trace: 0.85, fields=lambda n: {}):
    """Return a trace every 30 s. `share`, the chance of the model "new", may be a function too."""
    rng, traces = random.Random(0), []
    for n in range(count):
        trace = build_trace(n, time=START_TIME + timedelta(seconds=30 * n), **fields(n))
        trace["model"] = (
            "new" if rng.random() < (share(trace) if callable(share) else share) else "old"
        )
        if rng.random() >= pass_rate(trace):
            trace["outputs"] = {"answer": "no idea"}
        traces.append(trace)
    return traces


def build_otlp_record(trace_id, span_id, attributes, *, parent_id="", start_s=0, end_s=1):
    """Return an OTLP JSON export with one span, whose times count from START_TIME."""
    span = {
        "traceId": trace_id,
        "spanId": span_id,
        "parentSpanId": parent_id,
        "startTimeUnixNano": str(int(START_TIME.timestamp() + start_s) * 10**9),
        "endTimeUnixNano": int(START_TIME.timestamp() + end_s) * 10**9,
        "attributes": [
            {"key": key, "value": {"stringValue": value}} for key, value in attributes.items()
        ],
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
