"""What the proposer is shown of the train split: its patterns, and cases with their answers."""

from collections.abc import Sequence

import polars as pl

from upgrade_pipeline.comparison.explanation.patterns import find_patterns
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.findings import MetricResult
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.redaction import map_strings
from upgrade_pipeline.reporting.views.messages import truncate_middle

_MAX_FIELD_LENGTH = 1500
_MAX_PATTERN_COUNT = 3


def describe_patterns(results: Results, policy: Policy) -> list[str]:
    """Describe what the regressions in `results` have in common, on each deciding metric."""
    (arm,) = results.calls["arm"].filter(results.calls["arm"] != BASELINE).unique()
    descriptions = []
    for spec in map(policy.resolve_metric, policy.metrics.decision_metrics):
        scores = results.scores.filter(metric=spec.name, status="scored")
        metric = MetricResult(
            name=spec.name,
            role=spec.role,
            n=results.cases.height,
            pass_fail=scores["pass_fail"].all(),
            lower_is_better=spec.lower_is_better,
            range=spec.bounds,
        )
        patterns = find_patterns(results, arm, metric) if scores.height else []
        descriptions += [
            f"{pattern.description} ({pattern.regressed_share:.0%} of those on {spec.name})"
            for pattern in patterns[:_MAX_PATTERN_COUNT]
        ]
    return descriptions


def build_examples(cases: Sequence[Case], results: Results, baseline: Results) -> list[Json]:
    """Describe the candidate's `results` on `cases`, beside the answers in `baseline`."""
    calls = results.load_call_text(results.calls)
    is_shown = pl.col("example_id").is_in([case.id for case in cases])
    baseline_calls = baseline.load_call_text(baseline.calls.filter(is_shown, arm=BASELINE))
    return [_build_example(case, calls, results.scores, baseline_calls) for case in cases]


def _build_example(
    case: Case, calls: pl.DataFrame, scores: pl.DataFrame, baseline_calls: pl.DataFrame
) -> Json:
    call = calls.filter(example_id=case.id).row(0, named=True)
    score_rows = scores.filter(pl.col("status").is_in(["scored", "error"]), example_id=case.id)
    fields = {
        "inputs": case.inputs,
        "expected": case.checks | case.reference,
        "old_model_answer": baseline_calls.filter(example_id=case.id)["answer"].first(),
        "new_model_answer": call["answer"],
        "new_model_tool_calls": None if call["tool_calls"] == "[]" else call["tool_calls"],
        "new_model_error": call["error"],
        "was_cut_off": call["cut_off"] or None,
        "evaluations": score_rows.sort("metric").select("metric", "score", "comment").to_dicts(),
    }
    example: Json = map_strings(
        lambda text: truncate_middle(text, _MAX_FIELD_LENGTH),
        {name: value for name, value in fields.items() if value is not None},
    )
    return example
