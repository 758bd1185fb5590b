"""Which cases to label, and which labels form a random sample.

Each stratum is labelled in the order of its cases' permanent random numbers, so any unbroken prefix
of that order is a simple random sample. A label beyond a gap was chosen for other answers, and is
held back until the gap is labelled: alone it would represent only the answers that did not change.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from upgrade_pipeline.decision.imputation import OBSERVED, ImputationScenario
from upgrade_pipeline.decision.score_matrix import CaseIndex, MetricScores
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import Indices, Mask
from upgrade_pipeline.statistics.prediction_powered import (
    STRATUM_WEIGHTS,
    LabelledSample,
    assign_strata,
)


@dataclass(frozen=True)
class LabelledPairs:
    """One candidate's `LABELLED_PAIRS` rows, with the first repeat of the primary's `scores`."""

    scores: MetricScores
    case_index: CaseIndex
    pairs: pl.DataFrame

    @property
    def skipped_count(self) -> int:
        return int((self._get_flag("is_skipped") & self._is_in_pool & ~self._is_labelled).sum())

    @property
    def held_back_count(self) -> int:
        return int((self._is_labelled & ~self._is_sampled).sum())

    @property
    def gap_count(self) -> int:
        """The number of cases to label before every held-back label counts."""
        is_gap = ~(self._is_labelled | self._get_flag("is_drawn"))
        gap_count = 0
        for rows in self._stratum_orders:
            held_back = np.flatnonzero((self._is_labelled & ~self._is_sampled)[rows])
            gap_count += int(is_gap[rows[: held_back.max(initial=0)]].sum())
        return gap_count

    def list_pending_cases(self) -> list[str]:
        """Return the ids of the cases still to label. Any prefix follows `STRATUM_WEIGHTS`."""
        priorities = np.full(len(self._strata), np.inf)
        for rows, weight in zip(self._stratum_orders, STRATUM_WEIGHTS, strict=True):
            priorities[rows] = (np.arange(len(rows)) + 0.5) / (len(rows) * weight)
        is_pending = self._is_in_pool & ~self._is_labelled & ~self._get_flag("is_skipped")
        order = np.argsort(priorities, kind="stable")
        return self.case_index.ids.gather(order[is_pending[order]]).to_list()

    def build_sample(self, scenario: ImputationScenario = OBSERVED) -> LabelledSample:
        """Return the scores and labels under `scenario`. An imputed case needs no label."""
        scores, is_equal = self._first_scores.copy(), self._get_flag("is_equal")
        labels = np.where((self._is_sampled | is_equal)[:, None], self._labels, np.nan)
        if scenario.imputation is not None:
            spec, arms = self.scores.spec, (self.scores.baseline, self.scores.candidate)
            is_missing = np.any([arm.missing[:, 0] for arm in arms], axis=0)
            fills = spec.worst_score, spec.best_score
            scores[is_missing] = fills if scenario.imputation == "best" else fills[::-1]
            labels[is_missing] = np.where(is_equal[:, None], np.nan, scores)[is_missing]
        rows = ~np.isnan(scores).any(axis=1)
        if scenario.excludes_baseline_failures:
            rows &= ~self.scores.baseline.failed[:, 0]
        clusters = self.case_index.clusters
        return LabelledSample(
            scores[rows],
            labels[rows],
            self._strata[rows],
            self._is_sampled[rows],
            is_equal[rows],
            self.scores.spec.bounds,
            None if clusters is None else clusters[rows],
        )

    @cached_property
    def _rows(self) -> pl.DataFrame:
        ids = self.case_index.ids.to_frame("example_id")
        return ids.join(self.pairs, "example_id", "left", maintain_order="left")

    def _get_flag(self, name: str) -> Mask:
        return self._rows[name].fill_null(False).to_numpy()

    @cached_property
    def _first_scores(self) -> Floats:
        return np.column_stack(
            [self.scores.baseline.values[:, 0], self.scores.candidate.values[:, 0]]
        )

    @cached_property
    def _labels(self) -> Floats:
        """A failed call has the worst score, for people as for the metric."""
        labels = self._rows.select("baseline_label", "candidate_label").to_numpy()
        is_failed = np.c_[self.scores.baseline.failed[:, 0], self.scores.candidate.failed[:, 0]]
        return np.where(is_failed, self._first_scores, labels)

    @cached_property
    def _strata(self) -> Indices:
        return assign_strata(self.scores.spec.normalize_scores(self._first_scores))

    @cached_property
    def _is_in_pool(self) -> Mask:
        return np.asarray(~np.isnan(self._first_scores).any(axis=1) & ~self._get_flag("is_equal"))

    @cached_property
    def _is_labelled(self) -> Mask:
        return np.asarray(self._is_in_pool & ~np.isnan(self._labels).any(axis=1))

    @cached_property
    def _stratum_orders(self) -> list[Indices]:
        order = self._rows["draw"].arg_sort().to_numpy().astype(np.intp)
        order = order[self._is_in_pool[order]]
        return [order[self._strata[order] == stratum] for stratum in range(len(STRATUM_WEIGHTS))]

    @cached_property
    def _is_sampled(self) -> Mask:
        is_sampled = self._get_flag("is_user_sampled").copy()
        is_drawn = self._get_flag("is_drawn") | self._is_labelled
        for rows in self._stratum_orders:
            is_sampled[rows] |= np.logical_and.accumulate(is_drawn[rows])
        return is_sampled & self._is_labelled
