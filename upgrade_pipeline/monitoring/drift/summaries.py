"""Detects drift between two summary files. Requires no project."""

from pathlib import Path

from pydantic import ValidationError

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.domain.drift import DriftReport, Summary
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.opening import format_path
from upgrade_pipeline.files.reading import read_document
from upgrade_pipeline.monitoring.drift.signals import compare_samples

_SUMMARY_EXAMPLE = '{"release": "v1", "metrics": {"accuracy": {"mean": 0.94, "n": 2400}}}'


def compare_summaries(baseline_path: Path, current_path: Path, policy: Policy) -> DriftReport:
    baseline, current = read_summary(baseline_path), read_summary(current_path)
    signals = compare_samples(baseline.metrics, current.metrics, policy, "summary")
    return DriftReport(release=baseline.release, signals=signals)


def read_summary(path: Path) -> Summary:
    try:
        return Summary.model_validate(read_document(path))
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ", ".join(
            filter(None, [format_path(path), ".".join(map(str, first_error["loc"]))])
        )
        message = first_error["msg"].removeprefix("Value error, ")
        raise UsageError(
            f"{location}: {message}. A summary looks like {_SUMMARY_EXAMPLE}"
        ) from None
