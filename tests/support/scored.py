"""Builders of literal results and their report.

An arm is a list with one entry per case: a cell, or a list with one cell per repeat. A cell is a
score, a dict of metric to score, None (not applicable), or one of the status constants below.
"""

from datetime import UTC, datetime

import polars as pl

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.provenance import Arm, Provenance
from upgrade_pipeline.domain.results import CALLS, CASES, SCORES, Results, conform_to_schema

FAILED, MISSING, UNSCORED, ABSENT = "failed", "missing", "error", "absent"


def format_case_id(case_index):
    return f"e{case_index:05}"


def build_results(baseline, candidate, *, slices=None, clusters=None, calls=None, **extra_arms):
    """Build results for the arms. `slices` and `clusters` are functions of the case index.

    `calls` is a function of (arm, case index, repeat) that returns extra call columns.
    """
    call_rows, score_rows = [], []
    for arm, arm_cases in {"baseline": baseline, "candidate": candidate, **extra_arms}.items():
        for case_index, cells in enumerate(arm_cases):
            for repeat, cell in enumerate(cells if isinstance(cells, list) else [cells]):
                key = {"arm": arm, "example_id": format_case_id(case_index), "repeat": repeat}
                if cell in (FAILED, MISSING):
                    call_rows.append(key | {"status": cell, "error": f"the call is {cell}"})
                elif cell != ABSENT:
                    extra_columns = calls(arm, case_index, repeat) if calls else {}
                    call_rows.append(key | {"status": "ok"} | extra_columns)
                    scores = cell if isinstance(cell, dict) else {"quality": cell}
                    score_rows += [
                        key | _build_score_row(*metric_and_score)
                        for metric_and_score in scores.items()
                    ]
    case_indices = range(len(baseline))
    cases = {
        "example_id": [format_case_id(case_index) for case_index in case_indices],
        "case_hash": [""] * len(case_indices),
        "slices": [slices(case_index) if slices else [] for case_index in case_indices],
        "cluster": [clusters(case_index) if clusters else None for case_index in case_indices],
    }
    return Results(
        conform_to_schema(pl.DataFrame(cases), CASES),
        pl.from_dicts(call_rows, schema=CALLS),
        pl.from_dicts(score_rows, schema=SCORES),
    )


def _build_score_row(metric, value):
    if value is None:
        return {"metric": metric, "status": "not_applicable"}
    if value == UNSCORED:
        return {"metric": metric, "status": "error", "comment": "the evaluator broke"}
    return {"metric": metric, "status": "scored", "score": float(value), "pass_fail": False}


def build_policy(metrics=None, **sections):
    return Policy(metrics={"primary": "quality", **(metrics or {})}, **sections)


def build_test_report(results, provenance=None, **policy):
    arms = ["baseline", *sorted(set(results.calls["arm"]) - {"baseline"}, reverse=True)]
    run_provenance = Provenance(
        comparison_id="test",
        created_at=datetime(2026, 1, 1, tzinfo=UTC),
        project="test",
        dataset_version="test",
        repeats=(results.calls["repeat"].max() or 0) + 1,
        arms=[Arm(arm=arm, model=arm) for arm in (arms if arms[1:] else ["baseline", "candidate"])],
        **(provenance or {}),
    )
    return build_report(results, build_policy(**policy), run_provenance)


def evaluate_candidate(baseline, candidate, **policy):
    """Return the `CandidateResult` of `candidate` against `baseline`."""
    return build_test_report(build_results(baseline, candidate), **policy).best


def repeat_three_times(scores):
    return [[score] * 3 for score in scores]


def get_reason_codes(candidate, severity):
    return [reason.code for reason in candidate.reasons if reason.severity == severity]


def find_reason(candidate, code):
    return next(match for match in candidate.reasons if match.code == code)
