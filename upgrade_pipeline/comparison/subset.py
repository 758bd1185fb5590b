"""Resolves `run --only` to a subset of the cases."""

import polars as pl

from upgrade_pipeline.decision.score_matrix import CaseIndex
from upgrade_pipeline.domain.provenance import CaseSubset
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.releases.comparison_choice import is_from_model_watch
from upgrade_pipeline.storage.comparisons import StoredComparison, list_comparisons
from upgrade_pipeline.storage.layout import Store

REGRESSED = "regressed"


def resolve_subset(store: Store, selector: str, cases: pl.DataFrame) -> CaseSubset:
    """Return the `cases` that `selector` names: "regressed", or a slice."""
    if selector == REGRESSED:
        return _select_regressed_cases(store, cases)
    case_index = CaseIndex.from_cases(cases)
    if not len(rows := case_index.find_slice_rows(selector)):
        raise UsageError(
            f'--only: no case is in the slice "{selector}". '
            f"{suggest_closest_name(selector, [REGRESSED, *case_index.slices])}"
        )
    return CaseSubset(selector=selector, example_ids=sorted(set(case_index.ids.gather(rows))))


def _select_regressed_cases(store: Store, cases: pl.DataFrame) -> CaseSubset:
    from upgrade_pipeline.comparison.explanation.outcomes import Outcomes, choose_metric

    stored, report = _find_source_comparison(store)
    metric = choose_metric(report.best)
    outcomes = Outcomes.from_results(stored.load_results(report), report.recommended, metric)
    regressed_ids = set(outcomes.cases["example_id"].filter(outcomes.regressed))
    if not (case_ids := regressed_ids.intersection(cases["example_id"])):
        raise UsageError(
            f"--only regressed: no case of the dataset regressed on {metric.name} in comparison "
            f"{stored.id}. Name a slice, or run without --only."
        )
    return CaseSubset(
        selector=REGRESSED,
        example_ids=sorted(case_ids),
        source_comparison_id=stored.id,
        metric=metric.name,
    )


def _find_source_comparison(store: Store) -> tuple[StoredComparison, Report]:
    """Return the user's latest comparison that gave a candidate a verdict."""
    for stored in reversed(list_comparisons(store)):
        if stored.has_report and not is_from_model_watch(stored):
            report = stored.load_report()
            if report.verdict != "incomplete" and report.kind != "aa":
                return stored, report
    raise UsageError(
        "--only regressed needs an earlier comparison with a verdict. Run without --only first."
    )
