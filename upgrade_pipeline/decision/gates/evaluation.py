"""Evaluation of the configured gates, and application of sign-offs."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from upgrade_pipeline.config.consistency import validate_gate_limits
from upgrade_pipeline.config.schema.gates import WILDCARD_SLICE
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.gates import cases as gates_cases
from upgrade_pipeline.decision.gates import limits
from upgrade_pipeline.decision.gates.outcome import merge_gate_results
from upgrade_pipeline.decision.gates.pass_rates import (
    CaseRates,
    build_pass_indicator,
    get_gate_metric,
    merge_prior_failures,
)
from upgrade_pipeline.decision.gates.unstable import find_unstable_cases
from upgrade_pipeline.decision.metric_names import build_unknown_metric_error
from upgrade_pipeline.decision.release_regression import build_release_regression_reasons
from upgrade_pipeline.decision.score_matrix import CaseIndex, ScoreMatrix
from upgrade_pipeline.decision.sign_offs import ActiveSignOffs
from upgrade_pipeline.domain.case import normalize_slice_name
from upgrade_pipeline.domain.findings import CandidateResult, Flip, Reason
from upgrade_pipeline.domain.gates import GateResult
from upgrade_pipeline.domain.release import ReleaseState
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import UsageError, suggest_closest_name

_PASS_RATE_GATES = ("critical", "flips", "floors", "max_drop", "min_pass", "slice_min_pass")


def apply_gates(
    candidate: CandidateResult,
    results: Results,
    context: DecisionContext,
    score_matrix: ScoreMatrix | None = None,
    *,
    checks_release: bool = True,
) -> CandidateResult:
    """Return `candidate` with gate results, sign-offs and release regressions, but no verdict."""
    policy, provenance, release_state = context.policy, context.provenance, context.release_state
    score_matrix = score_matrix or ScoreMatrix(
        CaseIndex.from_cases(results.cases), results.scores, policy
    )
    sign_offs = ActiveSignOffs.from_sign_offs(
        release_state.sign_offs, provenance, results, candidate.arm
    )
    rates = _compute_pass_rates(score_matrix, results, candidate.arm, policy)
    gates = [
        *(_evaluate_pass_rate_gates(rates, policy, sign_offs) if rates else ()),
        *_evaluate_aggregate_gates(candidate, score_matrix, results, policy),
    ]
    reasons = [
        *(
            Reason(
                code=gate.code,
                severity="block",
                message=gate.message,
                cases=gate.cases,
                lists_cases=gate.lists_cases,
            )
            for gate in gates
            if not gate.passed
        ),
        *candidate.reasons,
        *(
            build_release_regression_reasons(
                candidate.arm, score_matrix, results.cases, policy, provenance, release_state
            )
            if checks_release
            else ()
        ),
        *sign_offs.build_accepted_flip_reasons(),
    ]
    return candidate.model_copy(
        update={
            "gates": [_mark_waived(gate, sign_offs) for gate in gates],
            "reasons": [sign_offs.apply_waiver(reason) for reason in reasons],
            "flips": [_mark_accepted(flip, sign_offs) for flip in candidate.flips],
            "unstable": find_unstable_cases(rates, policy, release_state) if rates else [],
        }
    )


def check_gate_names(cases: pl.DataFrame, policy: Policy) -> None:
    """Raise `UsageError` if a gate names a slice absent from `cases`, or can never fail."""
    validate_gate_limits(policy)
    gates = policy.gates
    slices_by_gate = {
        "critical": gates.critical,
        "floors": list(gates.floors),
        "slice_min_pass": list(gates.slice_min_pass),
    }
    if not any(slices_by_gate.values()):
        return
    slices = set(cases["slices"].explode().drop_nulls().unique())
    for key, names in slices_by_gate.items():
        allowed = slices | {WILDCARD_SLICE} if slices and key != "critical" else slices
        for name in names:
            if normalize_slice_name(name) not in map(normalize_slice_name, allowed):
                raise UsageError(
                    f'gates.{key} names the slice "{name}", which no case is in. '
                    f"{suggest_closest_name(name, slices)}"
                )


def find_deleted_cases(results: Results, release_state: ReleaseState) -> list[str]:
    """Return the ids of the promoted release's cases that are absent from `results`."""
    promoted_ids = release_state.calls.select("example_id").unique()
    return sorted(promoted_ids.join(results.cases, on="example_id", how="anti")["example_id"])


def check_gate_metrics(results: Results, policy: Policy) -> None:
    """Raise `UsageError` if a gate names a slice or a metric that `results` lacks."""
    check_gate_names(results.cases, policy)
    metric_references = [("min", metric) for metric in policy.gates.min]
    metric_references += [("metric", policy.gates.metric)] if policy.gates.metric else []
    for key, metric in metric_references:
        if not (results.scores["metric"] == metric).any():
            raise build_unknown_metric_error(
                f"gates.{key}", metric, results.scores["metric"].unique()
            )
    if gate_metric_name := policy.gates.metric:
        statuses = results.scores.filter(pl.col("status") != "failed", metric=gate_metric_name)[
            "status"
        ]
        if statuses.len() and (statuses == "not_applicable").all():
            raise UsageError(
                f'gates.metric names "{gate_metric_name}", which applies to no case, so no gate '
                "could fail. "
                "Give the cases what it checks, or name another metric."
            )


def _compute_pass_rates(
    score_matrix: ScoreMatrix, results: Results, arm: str, policy: Policy
) -> CaseRates | None:
    """Return the per-case pass rates of `arm`, or None for a graded metric if no gate
    needs them.
    """
    scores = merge_prior_failures(score_matrix, results.calls, arm, get_gate_metric(policy))
    never_scored = np.isnan(scores.baseline.values).all() & np.isnan(scores.candidate.values).all()
    if pass_indicator := build_pass_indicator(
        scores.spec, pass_fail=scores.pass_fail or bool(never_scored)
    ):
        return CaseRates.from_scores(scores, score_matrix.case_index, pass_indicator)
    if pass_rate_gates := [name for name in policy.gates.enabled_gates if name in _PASS_RATE_GATES]:
        raise UsageError(
            f'gates.{pass_rate_gates[0]} counts passes, and "{scores.name}" is graded. Set '
            "gates.pass_at "
            "to the lowest score that passes, or name a pass/fail metric in gates.metric."
        )
    return None


def _evaluate_pass_rate_gates(
    rates: CaseRates, policy: Policy, sign_offs: ActiveSignOffs
) -> Iterator[GateResult]:
    gates = policy.gates
    if gates.critical:
        yield gates_cases.evaluate_critical_gate(rates, gates.critical)
    if gates.flips:
        yield gates_cases.evaluate_flips_gate(rates, sign_offs.flips)
    if gates.floors:
        yield gates_cases.evaluate_floors_gate(rates, gates.floors)
    if gates.max_drop is not None:
        yield gates_cases.evaluate_max_drop_gate(rates, gates.max_drop)
    if gates.min_pass is not None:
        yield gates_cases.evaluate_min_pass_gate(rates, gates.min_pass)
    if gates.slice_min_pass:
        yield gates_cases.evaluate_slice_min_pass_gate(rates, gates.slice_min_pass)


def _evaluate_aggregate_gates(
    candidate: CandidateResult, score_matrix: ScoreMatrix, results: Results, policy: Policy
) -> Iterator[GateResult]:
    gates = policy.gates
    if gates.min:
        scores = (
            merge_prior_failures(score_matrix, results.calls, candidate.arm, metric)
            for metric in gates.min
        )
        gate_results = [
            limits.evaluate_min_mean_gate(metric_scores, score_matrix.case_index, policy)
            for metric_scores in scores
        ]
        yield merge_gate_results(
            "min", gate_results, " ".join(gate_result.message for gate_result in gate_results)
        )
    if (limit := gates.max_validation_failures) is not None:
        yield limits.evaluate_validation_gate(results.calls, candidate.arm, limit)
    if (limit := gates.max_cost_increase) is not None:
        yield limits.evaluate_cost_gate(candidate.cost, limit)
    if (limit := gates.max_p95_increase) is not None:
        yield limits.evaluate_latency_gate(candidate.latency, limit)


def _mark_waived(gate: GateResult, sign_offs: ActiveSignOffs) -> GateResult:
    return gate.model_copy(update={"waived": not gate.passed and gate.code in sign_offs.waivers})


def _mark_accepted(flip: Flip, sign_offs: ActiveSignOffs) -> Flip:
    if flip.example_id in sign_offs.flips and flip.direction == "regressed":
        return flip.model_copy(update={"accepted": True})
    return flip
