"""Imputation scenarios for the sensitivity analysis: observed, best case and worst case."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores
from upgrade_pipeline.statistics.paired import Indices, PairedSample


@dataclass(frozen=True)
class ImputationScenario:
    imputation: Literal["best", "worst"] | None = None
    """For the candidate: "best" imputes its best score and the baseline's worst, and vice versa."""
    excludes_baseline_failures: bool = False

    def build_sample(
        self,
        scores: MetricScores,
        case_index: CaseIndex,
        rows: Indices | None = None,
    ) -> PairedSample:
        """Return the paired `scores` under this scenario, restricted to `rows` if given."""
        selection = slice(None) if rows is None else rows
        measured_baseline, candidate = (
            scores.baseline.values[selection],
            scores.candidate.values[selection],
        )
        if self.excludes_baseline_failures:
            measured_baseline = np.where(
                scores.baseline.failed[selection], np.nan, measured_baseline
            )
        baseline, spec = measured_baseline, scores.spec
        if self.imputation is not None:
            fills = spec.best_score, spec.worst_score
            candidate_fill, baseline_fill = fills if self.imputation == "best" else fills[::-1]
            baseline = np.where(scores.baseline.missing[selection], baseline_fill, baseline)
            candidate = np.where(scores.candidate.missing[selection], candidate_fill, candidate)
        clusters = None if case_index.clusters is None else case_index.clusters[selection]
        return PairedSample.from_scores(
            baseline, candidate, spec.bounds, clusters, measured_baseline
        )

    def qualify_message(self, message: str) -> str:
        """Prefix `message` with this scenario, since its numbers differ from the report table's."""
        qualifiers = []
        if self.imputation is not None:
            qualifiers.append(f"with the missing scores at their {self.imputation}")
        if self.excludes_baseline_failures:
            qualifiers.append(
                "without the baseline's failed calls, which must not help the candidate"
            )
        return f"{' and '.join(qualifiers).capitalize()}: {message}" if qualifiers else message


OBSERVED = ImputationScenario()
