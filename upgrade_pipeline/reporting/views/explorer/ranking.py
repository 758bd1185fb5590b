"""Ranking of cases by relevance, because the HTML report cannot always include all of them."""

import polars as pl

from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.reporting.views.selection import list_detailed_candidates


def compute_case_means(report: Report, results: Results) -> pl.LazyFrame:
    """Return one row per arm and case: the primary metric's mean and its gain over baseline."""
    primary = report.best.metrics[0]
    score = pl.col("score")
    means = (
        results.scores.lazy()
        .filter(metric=primary.name)
        .group_by("example_id", "arm")
        .agg(mean=score.mean().round(9), unstable=(score.min() < score.max()) & primary.pass_fail)
    )
    baseline_means = means.filter(arm=BASELINE).select("example_id", before="mean")
    gain = (pl.col("mean") - pl.col("before")) * primary.spec.sign
    return (
        means.join(baseline_means, on="example_id", how="left")
        .select("example_id", "arm", "mean", "unstable", gain=gain.round(9))
        .sort("arm")
    )


def rank_cases(report: Report, results: Results, means: pl.DataFrame) -> pl.DataFrame:
    """Return every executed case: those cited in `report` first, then by absolute change."""
    cited_cases = pl.DataFrame(
        {"example_id": _list_cited_case_ids(report)}, schema={"example_id": pl.String}
    )
    max_changes = means.lazy().group_by("example_id").agg(moved=pl.col("gain").abs().max())
    call_statuses = (
        results.calls.lazy().group_by("example_id").agg(clean=pl.col("status").eq("ok").all())
    )
    return (
        results.cases.lazy()
        .join(call_statuses, on="example_id")
        .join(max_changes, on="example_id", how="left")
        .join(cited_cases.lazy().with_row_index("rank"), on="example_id", how="left")
        .sort("rank", "clean", -pl.col("moved"), "example_id", nulls_last=True)
        .collect()
    )


def _list_cited_case_ids(report: Report) -> list[str]:
    candidates = list_detailed_candidates(report)
    flips = [flip for candidate in candidates for flip in candidate.flips]
    case_ids = [
        *(flip.example_id for flip in flips if flip.direction == "regressed"),
        *(
            case_id
            for candidate in candidates
            for reason in candidate.reasons
            for case_id in reason.cases
        ),
        *(flip.example_id for flip in flips),
        *(case.example_id for candidate in candidates for case in candidate.unstable),
    ]
    return list(dict.fromkeys(case_ids))
