"""The pattern finder: from the results of two arms to measured patterns with examples."""

import numpy as np
import polars as pl

from upgrade_pipeline.comparison.explanation.groups import MIN_GROUP_SIZE, Group
from upgrade_pipeline.comparison.explanation.input_groups import build_input_groups
from upgrade_pipeline.comparison.explanation.outcomes import Outcomes
from upgrade_pipeline.comparison.explanation.output_groups import build_output_groups
from upgrade_pipeline.comparison.explanation.search import select_input_groups, select_output_groups
from upgrade_pipeline.domain.findings import MetricResult
from upgrade_pipeline.domain.patterns import Pattern, PatternExample, Side
from upgrade_pipeline.domain.results import BASELINE, TEXT_REFERENCE, Results
from upgrade_pipeline.statistics.paired import Indices

_EXAMPLE_COUNT = 3


def find_patterns(results: Results, arm: str, metric: MetricResult) -> list[Pattern]:
    """Return what the cases on which `arm` regressed have in common, most regressions first.

    Only the cases in `results.cases` take part. It makes no call.
    """
    outcomes = Outcomes.from_results(results, arm, metric)
    if outcomes.regressed.sum() < MIN_GROUP_SIZE:
        return []
    groups_by_side: dict[Side, list[Group]] = {
        "output": select_output_groups(build_output_groups(outcomes), outcomes),
        "input": select_input_groups(build_input_groups(outcomes), outcomes),
    }
    patterns = [
        _measure_pattern(group, side, outcomes)
        for side, groups in groups_by_side.items()
        for group in groups
        if outcomes.regressed[group.rows].any()
    ]
    return sorted(patterns, key=lambda pattern: -pattern.regressed_count)


def _measure_pattern(group: Group, side: Side, outcomes: Outcomes) -> Pattern:
    differences, regressed = outcomes.sample.differences, outcomes.regressed
    gains = outcomes.metric.spec.sign * differences
    rows = group.rows[np.lexsort((gains[group.rows], ~regressed[group.rows]))]
    sample, other_differences = outcomes.select_sample(rows), np.delete(differences, rows)
    regressed_count = int(regressed[rows].sum())
    return Pattern(
        kind=group.kind,
        side=side,
        description=group.description,
        generic_description=group.generic_description,
        metric=outcomes.metric.name,
        size=len(rows),
        regressed_count=regressed_count,
        regressed_share=regressed_count / int(regressed.sum()),
        delta=sample.delta,
        ci=sample.compute_interval(),
        other_delta=float(other_differences.mean()) if other_differences.size else None,
        examples=_load_examples(rows[: min(regressed_count, _EXAMPLE_COUNT)], outcomes),
        example_ids=outcomes.cases["example_id"].gather(rows).to_list(),
    )


def _load_examples(rows: Indices, outcomes: Outcomes) -> list[PatternExample]:
    results = outcomes.results
    cases = results.load_case_text(
        outcomes.cases[rows].select("example_id", "inputs", *TEXT_REFERENCE)
    )
    oriented_score = outcomes.metric.spec.sign * pl.col("score")
    calls = (
        outcomes.calls.join(cases, "example_id", "semi")
        .drop_nulls("score")
        .sort(pl.when(arm=BASELINE).then(-oriented_score).otherwise(oriented_score), "repeat")
        .unique(["example_id", "arm"], keep="first")
        .select("example_id", "arm", "answer", "error", *TEXT_REFERENCE)
    )
    texts = results.load_call_text(calls).select(
        "example_id", "arm", pl.coalesce("answer", "error")
    )
    answers = {(case_id, arm): answer for case_id, arm, answer in texts.iter_rows()}
    return [
        PatternExample(
            example_id=case_id,
            inputs=inputs,
            baseline_answer=answers[case_id, BASELINE],
            candidate_answer=answers[case_id, outcomes.arm],
        )
        for case_id, inputs in cases.select("example_id", "inputs").iter_rows()
    ]
