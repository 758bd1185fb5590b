"""The primary metric's estimate, reason and advice, once human labels correct it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from upgrade_pipeline.decision import rules
from upgrade_pipeline.decision.criteria import Criteria
from upgrade_pipeline.decision.imputation import OBSERVED, ImputationScenario
from upgrade_pipeline.decision.label_sampling import LabelledPairs
from upgrade_pipeline.domain.findings import (
    TOO_SMALL,
    Advice,
    MetricError,
    MetricResult,
    Reason,
)
from upgrade_pipeline.domain.metric import EffectEstimate, MetricSpec
from upgrade_pipeline.formatting import (
    format_confidence,
    format_count,
    format_delta,
    format_score,
    format_signed_points,
)
from upgrade_pipeline.statistics.multiplicity import LABELLING_TAIL
from upgrade_pipeline.statistics.paired import Z_DETECTABLE
from upgrade_pipeline.statistics.prediction_powered import LabelledSample

MAX_SKIPPED_FRACTION = 0.1
_PROJECTION_STEPS = 80


@dataclass(frozen=True)
class LabelCorrection:
    pairs: LabelledPairs
    uncorrected: EffectEstimate
    criteria: Criteria
    scenario: ImputationScenario = OBSERVED

    @property
    def spec(self) -> MetricSpec:
        return self.pairs.scores.spec

    @cached_property
    def sample(self) -> LabelledSample:
        return self.pairs.build_sample(self.scenario)

    @cached_property
    def estimate(self) -> EffectEstimate:
        """The reported estimate, whose interval is for a fixed number of labels."""
        return self.sample.estimate_effect(self.criteria.get_tail(self.spec))

    @cached_property
    def deciding_estimate(self) -> EffectEstimate:
        """The estimate for the rules. Its interval allows for checking after every label."""
        return self.sample.estimate_effect(self._get_deciding_tail(extra_count=0))

    @cached_property
    def reason(self) -> Reason:
        """The primary's reason. Labels overturn the metric's finding only on evidence."""
        spec, estimate, mode = self.spec, self.deciding_estimate, self.criteria.mode
        uncorrected_reason = rules.evaluate_primary(spec, self.uncorrected, mode)
        if uncorrected_reason.severity != "info" and self.sample.unlabelled_count:
            mode = "upgrade"
        reason = rules.evaluate_primary(spec, estimate, mode)
        if reason.code != TOO_SMALL or not self.sample.unlabelled_count:
            return reason
        is_block_upheld = uncorrected_reason.severity == "block" and (
            spec.orient_estimate(estimate).delta < -(spec.margin or 0)
        )
        return rules.build_few_labels_reason(
            spec, estimate, self.sample.label_count, is_block=is_block_upheld
        )

    def correct_result(self, result: MetricResult) -> MetricResult:
        """Return `result`, which has the corrected interval, with the other corrected figures."""
        means, errors = self.sample.arm_means, self.sample.absolute_errors or (None, None)
        baseline_error, candidate_error = (
            MetricError(bias=(uncorrected_mean or 0) - mean, absolute_error=error)
            for uncorrected_mean, mean, error in zip(
                (result.baseline, result.candidate), means, errors, strict=True
            )
        )
        figures = {
            "baseline": means[0],
            "candidate": means[1],
            "mde": Z_DETECTABLE * self.sample.standard_error,
            "p_value": None,
            "label_count": self.sample.label_count,
            "uncorrected_delta": self.uncorrected.delta,
            "uncorrected_ci": self.uncorrected.interval,
            "baseline_error": baseline_error,
            "candidate_error": candidate_error,
        }
        return result.model_copy(update=figures)

    def generate_reasons(self, result: MetricResult) -> Iterator[Reason]:
        """Yield what the labels changed in the corrected `result`, and what limits them."""
        yield Reason.create_info("labels_applied", self._describe_correction(result))
        if held_back_count := self.pairs.held_back_count:
            yield Reason.create_info(
                "labels_held_back",
                f"Not counted yet: {format_count(held_back_count, 'labelled example')}, chosen for "
                f"other answers. Label {format_count(self.pairs.gap_count, 'more example')} to "
                "make them part of a random sample.",
            )
        skipped_count = self.pairs.skipped_count
        if skipped_count > MAX_SKIPPED_FRACTION * (skipped_count + self.sample.label_count):
            yield Reason.create_caveat(
                "labels_skipped",
                f"Skipped while labelling: {format_count(skipped_count, 'example')}. The "
                "correction assumes that they are like the labelled ones.",
            )

    def estimate_additional_labels(self) -> int | None:
        """Return how many more labelled cases settle the verdict if the delta stays as it is.

        None if labelling every case would not.
        """
        if self.reason.code not in rules.UNDERPOWERED_CODES:
            return 0
        if not (unlabelled_count := self.sample.unlabelled_count):
            return None
        spec = self.spec
        gain = spec.orient_estimate(self.estimate).delta
        counts = np.geomspace(1, unlabelled_count, _PROJECTION_STEPS).round().astype(int)
        for count in map(int, np.unique(counts)):
            tail = self._get_deciding_tail(count)
            low = gain - self.sample.compute_margin_of_error(-spec.sign, tail, count)
            high = gain + self.sample.compute_margin_of_error(spec.sign, tail, count)
            if low >= -(spec.margin or 0) or high < 0:
                return max(count - self.pairs.held_back_count, self.pairs.gap_count, 1)
        return None

    def build_advice(self) -> Advice | None:
        """Return the advice to label more, or None if the verdict is settled or none is left."""
        more_labels, unlabelled_count = (
            self.estimate_additional_labels(),
            self.sample.unlabelled_count,
        )
        if more_labels == 0 or not unlabelled_count:
            return None
        message = (
            f"Label about {format_count(more_labels, 'more example')} with `label serve`. That "
            "settles it if the corrected delta stays where it is."
            if more_labels
            else "The corrected delta is close to the margin. If it stays there, even labels for "
            f"{format_count(unlabelled_count, 'more example')}, all that are left, will not settle "
            "it: add examples too, or accept a larger margin."
        )
        return Advice(
            helps="labels",
            more_labels=more_labels or unlabelled_count,
            more_examples=None,
            more_repeats=None,
            cost_usd=None,
            supported_margin=None,
            message=message,
        )

    def _get_deciding_tail(self, extra_count: int) -> float:
        criteria = self.criteria
        if extra_count < self.sample.unlabelled_count:
            criteria = criteria._replace(tail=min(criteria.tail, LABELLING_TAIL))
        return criteria.get_tail(self.spec)

    def _describe_correction(self, result: MetricResult) -> str:
        unit_range = self.spec.unit_range
        sentences = [
            f"Human labels on {format_count(self.sample.label_count, 'example')} correct the delta "
            f"in {self.spec.name} from "
            f"{format_delta(self.uncorrected.delta, unit_range=unit_range)} "
            f"to {format_signed_points(self.estimate.delta, unit_range=unit_range)}."
        ]
        errors = [
            f"{format_signed_points(error.bias, unit_range=unit_range)} in the {role} "
            f"(mean absolute error {format_score(error.absolute_error, unit_range=unit_range)})"
            for role, error in (
                ("baseline", result.baseline_error),
                ("candidate", result.candidate_error),
            )
            if error and error.absolute_error is not None
        ]
        if errors:
            sentences.append(f"The metric is off by {' and by '.join(errors)}.")
        if (confidence := self.deciding_estimate.confidence) != self.estimate.confidence:
            sentences.append(
                f"The verdict uses a {format_confidence(confidence)} interval, so you may stop "
                "labelling as soon as it is clear."
            )
        return " ".join(sentences)
