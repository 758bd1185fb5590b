"""Runs a comparison's stages without Dagster, which is ten times faster."""

import asyncio
from dataclasses import replace

from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.comparison.stages import Comparison
from upgrade_pipeline.domain.provenance import generate_comparison_id
from upgrade_pipeline.project import load_project
from upgrade_pipeline.storage.comparisons import find_comparison


def run_comparison(project, request=None):
    """Run the stages for `request` in the order of the `compare` job."""
    comparison = Comparison(project, generate_comparison_id())
    comparison.create_snapshot(request or RunRequest())
    asyncio.run(comparison.run_missing_calls())
    return comparison.compute_verdict()


def run_workspace(workspace, **options):
    return run_comparison(
        load_project(workspace.config_path), RunRequest(**{"full": True} | options)
    )


def load_run_results(workspace, report):
    store = load_project(workspace.config_path).store
    results = find_comparison(store, report.comparison_id).load_results(report)
    return replace(
        results,
        calls=results.load_call_text(results.calls),
        cases=results.load_case_text(results.cases),
    )


def dump_findings(report):
    """Return the candidate results of `report` without latency, which varies between runs."""
    return [candidate.model_dump(exclude={"latency"}) for candidate in report.candidates]
