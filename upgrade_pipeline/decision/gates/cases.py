"""Gates on per-case pass rates."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from upgrade_pipeline import formatting
from upgrade_pipeline.config.schema.gates import WILDCARD_SLICE
from upgrade_pipeline.decision.gates.outcome import (
    build_gate_result,
    build_unmeasured_result,
    merge_gate_results,
)
from upgrade_pipeline.decision.gates.pass_rates import FLOAT_TOLERANCE, CaseRates
from upgrade_pipeline.domain.case import normalize_slice_name
from upgrade_pipeline.domain.gates import GateResult
from upgrade_pipeline.formatting import format_count, format_list
from upgrade_pipeline.statistics.paired import Indices

# A sum of many rates accumulates more rounding error than one rate, especially from float32.
_SUM_TOLERANCE = 1e-6
_FULL_PASS_RATE = 1 - FLOAT_TOLERANCE


def evaluate_critical_gate(rates: CaseRates, slices: list[str]) -> GateResult:
    is_critical = np.zeros(len(rates.candidate_low), bool)
    for name in slices:
        is_critical[rates.case_index.find_slice_rows(name)] = True
    has_failed = rates.candidate_high < _FULL_PASS_RATE
    has_passed = (rates.candidate_low >= _FULL_PASS_RATE) & ~rates.lacks_repeats
    failed_ids = rates.case_index.select_ids(is_critical & has_failed)
    missing_ids = rates.case_index.select_ids(is_critical & ~has_failed & ~has_passed)
    problems = [
        f"{format_count(len(cases), 'critical case')} {problem}: {format_list(cases)}."
        for cases, problem in ((failed_ids, "failed"), (missing_ids, "lacked a result"))
        if cases
    ]
    if not problems:
        message = f"{format_count(int(is_critical.sum()), 'critical case')} passed every repeat."
        return build_gate_result("critical", message, fails=False)
    message = " ".join([*problems, "No sign-off overrides this."])
    return build_gate_result(
        "critical", message, fails=True, cases=sorted(failed_ids + missing_ids), lists_cases=True
    )


def evaluate_flips_gate(rates: CaseRates, accepted_ids: Collection[str]) -> GateResult:
    certain_flips, possible_flips = (
        [
            case
            for case in rates.case_index.select_ids(loss >= _FULL_PASS_RATE)
            if case not in accepted_ids
        ]
        for loss in (rates.min_loss, rates.max_loss)
    )
    if not possible_flips:
        message = "No case went from always passing to always failing without a sign-off."
        return build_gate_result("flips", message, fails=False)
    cases, verb = (certain_flips, "went") if certain_flips else (possible_flips, "may have gone")
    message = (
        f"{format_count(len(cases), 'case')} {verb} from always passing to always failing, "
        f"with no sign-off: {format_list(cases)}."
    )
    return build_gate_result(
        "flips", message, fails=bool(certain_flips), may_fail=True, cases=cases, lists_cases=True
    )


def evaluate_max_drop_gate(rates: CaseRates, limit: float) -> GateResult:
    is_paired = ~np.isnan(rates.max_loss)
    if not is_paired.any():
        return build_unmeasured_result("max_drop", "no case has a score in both arms")
    baseline_rate, candidate_rate = (
        rates.baseline_high[is_paired].mean(),
        rates.candidate_low[is_paired].mean(),
    )
    return build_gate_result(
        "max_drop",
        f"The pass rate went from {formatting.format_score(baseline_rate)} to "
        f"{formatting.format_score(candidate_rate)}, "
        f"and may drop by {formatting.format_points(limit)} at most.",
        fails=bool(rates.min_loss[is_paired].mean() > limit + FLOAT_TOLERANCE),
        may_fail=bool(baseline_rate - candidate_rate > limit + FLOAT_TOLERANCE),
        cases=rates.case_index.select_ids(rates.max_loss > FLOAT_TOLERANCE),
    )


def evaluate_min_pass_gate(rates: CaseRates, limit: float) -> GateResult:
    scored_rows = np.flatnonzero(~np.isnan(rates.candidate_low))
    if not scored_rows.size:
        return build_unmeasured_result("min_pass", "no case has a score")
    return _evaluate_pass_rate("min_pass", "The pass rate", rates, scored_rows, limit)


def evaluate_slice_min_pass_gate(rates: CaseRates, limits: Mapping[str, float]) -> GateResult:
    def evaluate_slice(name: str, rows: Indices, limit: float) -> GateResult:
        return _evaluate_pass_rate(
            "slice_min_pass", f'The pass rate in "{name}"', rates, rows, limit
        )

    gate_results = _evaluate_slices("slice_min_pass", rates, limits, evaluate_slice)
    return merge_gate_results("slice_min_pass", gate_results, "Every slice reaches its pass rate.")


def evaluate_floors_gate(rates: CaseRates, limits: Mapping[str, float]) -> GateResult:
    min_loss, max_loss = rates.min_loss, rates.max_loss

    def evaluate_slice(name: str, rows: Indices, limit: float) -> GateResult:
        total_loss = float(np.nansum(max_loss[rows]))
        return build_gate_result(
            "floors",
            f'Slice "{name}" lost {round(total_loss, 2):g} of its {len(rows):,} rows, '
            f"and may lose {limit:g}.",
            fails=float(np.nansum(min_loss[rows])) > limit + _SUM_TOLERANCE,
            may_fail=total_loss > limit + _SUM_TOLERANCE,
            cases=rates.case_index.ids[rows[max_loss[rows] > FLOAT_TOLERANCE]].to_list(),
        )

    gate_results = _evaluate_slices("floors", rates, limits, evaluate_slice)
    return merge_gate_results(
        "floors", gate_results, "No slice lost more rows than its floor allows."
    )


def _evaluate_pass_rate(
    gate: str, subject: str, rates: CaseRates, rows: Indices, limit: float
) -> GateResult:
    low = rates.candidate_low[rows]
    return build_gate_result(
        gate,
        f"{subject} is {formatting.format_score(low.mean())}, "
        f"and must be at least {formatting.format_score(limit)}.",
        fails=bool(rates.candidate_high[rows].mean() < limit - FLOAT_TOLERANCE),
        may_fail=bool(low.mean() < limit - FLOAT_TOLERANCE),
        cases=rates.case_index.ids[rows[low < _FULL_PASS_RATE]].to_list(),
    )


def _evaluate_slices(
    gate: str,
    rates: CaseRates,
    limits: Mapping[str, float],
    evaluate_slice: Callable[[str, Indices, float], GateResult],
) -> list[GateResult]:
    """Apply `evaluate_slice` to each slice in `limits`.

    An explicitly named slice must have scores. "*" skips slices where the metric does not apply.
    """
    gate_results = []
    limits = {normalize_slice_name(name): limit for name, limit in limits.items()}
    for name, slice_rows in rates.case_index.slices.items():
        rows = slice_rows[~np.isnan(rates.candidate_low[slice_rows])]
        limit = limits.get(normalize_slice_name(name), limits.get(WILDCARD_SLICE))
        if limit is not None and rows.size:
            gate_results.append(evaluate_slice(name, rows, limit))
        elif normalize_slice_name(name) in limits:
            gate_results.append(build_unmeasured_result(gate, f'no case in "{name}" has a score'))
    return gate_results or [build_unmeasured_result(gate, "no case in any slice has a score")]
