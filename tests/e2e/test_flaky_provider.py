"""A provider that fails 20% of requests, across every fault type."""

import asyncio
import random
from collections import Counter

import pytest

from tests.support.judging import build_judge_config, grade_by_reference
from tests.support.projects import Workspace
from tests.support.provider import ConnectionReset, Fault, ProviderServer, RawResponse
from tests.support.runs import run_workspace

STALL = "stall"
FAULTS = [
    Fault(429, retry_after=0.05),
    Fault(500),
    ConnectionReset(),
    STALL,
    RawResponse('{"choices": [{"mess'),
]


def respond_to_call(call):
    if call.model not in ("old", "same", "worse"):
        return grade_by_reference(call)
    return (
        "no idea" if call.model == "worse" and int(call.text) % 5 == 0 else str(int(call.text) * 2)
    )


def run_with_provider(directory, script, vendor, model, case_count):
    with ProviderServer(script) as server:
        connection = {"base_url": server.get_base_url(vendor)}
        config = {
            "target": f"builtin:{vendor}",
            "baseline": {"model": "old", **connection},
            "candidate": {"model": model, **connection},
            "judge": build_judge_config(server, vendor),
            "evaluators": ["correctness"],
            "metrics": {"primary": "correctness"},
        }
        return run_workspace(
            Workspace(directory, case_count, concurrency=32, timeout_s=2, **config)
        )


@pytest.mark.parametrize(
    ("vendor", "model", "case_count", "verdict"),
    [
        ("openai", "worse", 40, "dont_ship"),
        pytest.param("anthropic", "worse", 200, "dont_ship", marks=pytest.mark.slow),
        pytest.param("anthropic", "same", 200, "ship", marks=pytest.mark.slow),
        pytest.param("openai", "same", 200, "ship", marks=pytest.mark.slow),
    ],
)
def test_verdict_with_provider_faults_matches_fault_free_run(
    tmp_path, vendor, model, case_count, verdict
):
    rng, fault_counts = random.Random(0), Counter()

    async def respond_with_faults(call):
        if rng.random() >= 0.2:
            return respond_to_call(call)
        fault_counts[fault_index := rng.randrange(len(FAULTS))] += 1
        return (
            await asyncio.sleep(60, "too late")
            if FAULTS[fault_index] is STALL
            else FAULTS[fault_index]
        )

    fault_free_report = run_with_provider(
        tmp_path / "clean", respond_to_call, vendor, model, case_count
    )
    flaky_report = run_with_provider(
        tmp_path / "flaky", respond_with_faults, vendor, model, case_count
    )
    assert len(fault_counts) == len(FAULTS)
    assert fault_free_report.verdict == flaky_report.verdict == verdict
    assert flaky_report.best.metrics == fault_free_report.best.metrics
