"""One candidate's findings and verdict."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import polars as pl

from upgrade_pipeline.config.schema.gates import Gates
from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC, Policy
from upgrade_pipeline.decision import missing_data, rules
from upgrade_pipeline.decision.advice import append_advice, build_advice, estimate_pair_cost
from upgrade_pipeline.decision.behavior import (
    compare_behavior,
    generate_behavior_reasons,
    generate_ignored_model_reasons,
)
from upgrade_pipeline.decision.cost import compare_cost, generate_cost_reasons
from upgrade_pipeline.decision.criteria import Criteria, DecisionContext
from upgrade_pipeline.decision.flips import find_flips
from upgrade_pipeline.decision.gates.evaluation import apply_gates
from upgrade_pipeline.decision.label_sampling import LabelledPairs
from upgrade_pipeline.decision.latency import compare_latency
from upgrade_pipeline.decision.metric_names import list_reported_metrics
from upgrade_pipeline.decision.preference import compare_preferences, generate_preference_reasons
from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores, ScoreMatrix
from upgrade_pipeline.decision.scores import complete_scores
from upgrade_pipeline.decision.sensitivity import analyze_sensitivity
from upgrade_pipeline.domain.findings import NO_CHANGE, UNDECIDED, CandidateResult, Measure, Reason
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.results import BASELINE, Results
from upgrade_pipeline.statistics.multiplicity import get_interim_tail

_ABSOLUTE_GATES = ("min", "min_pass", "slice_min_pass", "critical", "max_validation_failures")
_GATE_METRIC_SETTINGS = ("metric", "pass_at")


class CandidateComparison:
    """The results of one candidate arm, paired with the baseline's."""

    def __init__(
        self, arm: Arm, results: Results, context: DecisionContext, *, may_be_partial: bool
    ) -> None:
        """Select the rows of `arm` and the baseline from `results`.

        If `may_be_partial`, a scheduler chose the calls, so one that `arm` lacks was skipped and is
        not missing.
        """
        self.arm, self.context = arm, context
        self.case_count = results.cases.height
        results = _select_arm_pair(results, arm.arm, only_shared_calls=may_be_partial)
        self.call_count = int((results.calls["arm"] == arm.arm).sum())
        planned_count = self.case_count * context.provenance.repeats
        self.is_partial = may_be_partial and self.call_count < planned_count
        self.results = replace(results, scores=complete_scores(results, context.policy))
        cases = results.cases
        if self.is_partial:
            cases = cases.join(results.calls, on="example_id", how="semi")
        self.case_index = CaseIndex.from_cases(cases)
        self.score_matrix = ScoreMatrix(
            self.case_index, self.results.scores, context.policy, results.preferences
        )

    @property
    def observed_fraction(self) -> float:
        return len(self.case_index.ids) / max(self.case_count, 1)

    @property
    def criteria(self) -> Criteria:
        """The criteria for the calls so far. Those of a partial run allow for interim analyses."""
        criteria = self.context.criteria
        if not self.is_partial or self.context.provenance.subset:
            return criteria
        return criteria._replace(tail=get_interim_tail(self.observed_fraction))

    @cached_property
    def scores(self) -> list[MetricScores]:
        metrics = list_reported_metrics(self.results.scores, self.context.policy)
        return [self.score_matrix.get_metric_scores(self.arm.arm, metric) for metric in metrics]

    def pair_labels(self, labels: pl.DataFrame) -> LabelledPairs:
        return LabelledPairs(self.scores[0], self.case_index, labels.filter(arm=self.arm.arm))

    def build_result(self, *, include_flips: bool = True) -> CandidateResult:
        """Apply every rule. Flips need the outputs' text, and do not affect the verdict."""
        context, policy = self.context, self.context.policy
        candidate = self._measure_candidate()
        if include_flips:
            flips = find_flips(
                self.scores, candidate.metrics, self.case_index, self.results, self.arm.arm, policy
            )
            candidate = candidate.model_copy(update={"flips": flips})
        if halt := context.provenance.get_halt(self.arm):
            # A halted arm covers an arbitrary subset of the cases, so it supports no conclusion.
            reasons = [Reason.create_caveat(UNDECIDED, halt.message)]
            candidate = candidate.model_copy(update={"reasons": reasons, "advice": None})
        else:
            if is_unchanged := context.is_unchanged(self.arm):
                candidate, policy = _clear_findings(candidate), _keep_gates(policy, _ABSOLUTE_GATES)
            if self.is_partial:
                policy = _keep_gates(policy, ())  # A gate is exact, so it needs every call.
            candidate = apply_gates(
                candidate,
                self.results,
                replace(context, policy=policy),
                self.score_matrix,
                checks_release=not is_unchanged,
            )
        call_reasons = missing_data.generate_call_reasons(self.results.calls, self.arm.arm)
        reasons = sorted([*candidate.reasons, *call_reasons], key=rules.get_reason_sort_key)
        return candidate.model_copy(
            update={"reasons": reasons, "verdict": rules.derive_verdict(reasons)}
        )

    def _measure_candidate(self) -> CandidateResult:
        policy, provenance = self.context.policy, self.context.provenance
        results, name = self.results, self.arm.arm
        labels = None if results.labels is None else self.pair_labels(results.labels)
        analysis = analyze_sensitivity(self.scores, self.case_index, self.criteria, labels=labels)
        cost = compare_cost(results.calls, name, policy)
        behavior = compare_behavior(results, name, policy.behavior_flags)
        pairwise = compare_preferences(results, name, self.case_index)
        correction = analysis.correction
        if pairwise and correction and policy.primary == PAIRWISE_METRIC:
            pairwise = pairwise.model_copy(update={"flagged": False})  # The labels decide.
        advice = build_advice(
            analysis,
            provenance.repeats,
            estimate_pair_cost(cost, provenance),
            self.context.criteria,
            unused_case_count=self.case_count - len(self.case_index.ids),
            stopped_early=self.is_partial,
        )
        reasons = [
            *append_advice(analysis.reasons, advice, self.scores[0].spec),
            *(correction.generate_reasons(analysis.metrics[0]) if correction else ()),
            *missing_data.generate_floor_effect_reasons(analysis.metrics[0]),
            *generate_ignored_model_reasons(results.calls, provenance.baseline_arm, self.arm),
            *generate_behavior_reasons(behavior, policy.behavior_flags),
            *generate_cost_reasons(cost),
            *generate_preference_reasons(pairwise, results, name, policy),
            *missing_data.generate_score_reasons(self.scores, self.case_index, results, name),
            *self._generate_extra_repeat_reasons(),
        ]
        return CandidateResult(
            arm=name,
            model=self.arm.model,
            prompt=self.arm.prompt,
            verdict=analysis.verdict,
            reasons=reasons,
            metrics=analysis.metrics,
            slices=analysis.slices,
            slice_confidence=1 - 2 * self.criteria.tail,
            cost=cost,
            behavior=behavior,
            latency=compare_latency(results, name),
            pairwise=pairwise,
            advice=advice,
            stopped_early=self.is_partial,
        )

    def _generate_extra_repeat_reasons(self) -> Iterator[Reason]:
        provenance = self.context.provenance
        repeats = self.call_count // max(self.case_count, 1)
        if provenance.kind == "run" and repeats > provenance.repeats:
            yield Reason.create_info(
                "extra_repeats",
                f"The delta was close to the margin, so each example ran {repeats} times instead "
                f"of {provenance.repeats} (decision.extra_repeats).",
            )


def _select_arm_pair(results: Results, arm: str, *, only_shared_calls: bool) -> Results:
    is_paired_arm = pl.col("arm").is_in([BASELINE, arm])
    calls, scores = results.calls.filter(is_paired_arm), results.scores.filter(is_paired_arm)
    if only_shared_calls and 2 * (calls["arm"] == arm).sum() != calls.height:
        keys = calls.filter(arm=arm).select("example_id", "repeat")
        calls, scores = (
            frame.join(keys, on=keys.columns, how="semi", maintain_order="left")
            for frame in (calls, scores)
        )
    return replace(results, calls=calls, scores=scores)


def _keep_gates(policy: Policy, names: tuple[str, ...]) -> Policy:
    settings = {name: getattr(policy.gates, name) for name in (*_GATE_METRIC_SETTINGS, *names)}
    return policy.model_copy(update={"gates": Gates(**settings)})


def _clear_findings(candidate: CandidateResult) -> CandidateResult:
    """Return `candidate` without findings, as every difference between unchanged arms is noise."""
    unflagged = {"flagged": False}
    measures = {
        name: measure.model_copy(update=unflagged)
        for name, measure in candidate.behavior
        if isinstance(measure, Measure)
    }
    message = (
        "No change: both arms have the same model, prompt, params, code and dependencies, so any "
        "difference in the scores is noise."
    )
    updates = {
        "reasons": [Reason.create_info(NO_CHANGE, message)],
        "advice": None,
        "pairwise": None,
        "metrics": [
            metric.model_copy(update={"status": "unchanged"}) for metric in candidate.metrics
        ],
        "slices": [result.model_copy(update=unflagged) for result in candidate.slices],
        "cost": candidate.cost.model_copy(update=unflagged),
        "behavior": candidate.behavior.model_copy(update=measures),
    }
    return candidate.model_copy(update=updates)
