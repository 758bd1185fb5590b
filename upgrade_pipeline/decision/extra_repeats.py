"""A scheduler for `regression` mode, which adds repeats while noise could decide the verdict."""

import math
from collections.abc import Sequence

from upgrade_pipeline.decision.candidate import CandidateComparison
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.imputation import OBSERVED
from upgrade_pipeline.decision.scheduler import interleave_arms
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.provenance import Arm
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.statistics.paired import PairedSample
from upgrade_pipeline.statistics.power import estimate_repeat_variance

# The distance from the margin that counts as close, in standard deviations of the repeat noise.
_CLOSE_Z = 1.0


class ExtraRepeatScheduler:
    """Runs every call, and then up to `decision.extra_repeats` more repeats of every case.

    Repeating only the cases on which the arms differ would bias the delta towards zero.
    """

    def __init__(self, case_ids: Sequence[str], context: DecisionContext) -> None:
        self._case_ids, self._context = case_ids, context
        self._completed_repeats = 0

    def select_calls(self, results: Results) -> Sequence[CallKey]:
        provenance, start = self._context.provenance, self._completed_repeats
        max_repeats = provenance.repeats + self._context.policy.decision.extra_repeats
        if start and not (
            start < max_repeats
            and any(self._needs_repeat(arm, results) for arm in provenance.candidate_arms)
        ):
            return []
        self._completed_repeats = max(start + 1, provenance.repeats)
        repeats = range(start, self._completed_repeats)
        case_repeats = ((case_id, repeat) for repeat in repeats for case_id in self._case_ids)
        return interleave_arms([arm.arm for arm in provenance.arms], case_repeats)

    def _needs_repeat(self, arm: Arm, results: Results) -> bool:
        comparison = CandidateComparison(arm, results, self._context, may_be_partial=False)
        scores = comparison.scores[0]
        sample = OBSERVED.build_sample(scores, comparison.case_index)
        return bool(sample.n) and is_close_to_margin(sample, scores.spec)


def is_close_to_margin(sample: PairedSample, spec: MetricSpec) -> bool:
    """Return whether repeat noise could put the delta of `sample` on the margin's other side."""
    distance = abs(spec.sign * sample.delta + (spec.margin or 0))
    return distance < _CLOSE_Z * math.sqrt(estimate_repeat_variance(sample))
