"""Tests of whether losses concentrate in a group of cases, corrected for a search of many groups.

A group must pass two tests, because each alone has a blind spot:

- Concentration: its cases lose more often than the other cases that had something to lose. This
  also holds for a group that is merely noisy, where as many cases gain.
- Contrast: its mean gain is below that of the other cases. This also holds for a group in which
  the baseline passed more often, when losses strike at random.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.multiplicity import adjust_tail
from upgrade_pipeline.statistics.paired import Indices, Mask

_NOISY_GROUP_LEVEL = 0.1


@dataclass(frozen=True)
class SubgroupTest:
    """Each case's mean scores, from 0 (worst) to 1 (best). A group is an array of their rows."""

    baseline: Floats
    candidate: Floats
    clusters: Indices | None
    included: Mask
    """The cases that take part, both inside a group and outside it."""

    @cached_property
    def gains(self) -> Floats:
        return np.round(self.candidate - self.baseline, 12)

    @cached_property
    def at_risk(self) -> Mask:
        """The included cases that had something to lose."""
        return self.included & (self.baseline > 0)

    @cached_property
    def lost(self) -> Mask:
        """The cases at risk that lost a typical amount or more, which ignores graded jitter."""
        changes = (self.gains[self.gains > 0], -self.gains[self.gains < 0])
        threshold = min((float(np.median(side)) for side in changes if side.size), default=1.0)
        return self.at_risk & (self.gains <= -threshold)

    def compute_concentration(self, rows: Indices) -> float:
        """Return the log p-value of Fisher's exact test that `rows` lose more often than others.

        With clusters, the counts are divided by the design effect, as Rao and Scott do.
        """
        rows = rows[self.at_risk[rows]]
        counts = (int(self.lost[rows].sum()), len(rows), *self._loss_totals)
        design_effect = self._compute_design_effect(rows)
        return compute_log_hypergeometric_tail(*(round(count / design_effect) for count in counts))

    def compute_contrast(self, rows: Indices) -> float:
        """Return the one-sided p-value that `rows` gain less than others, or 1 without a loss."""
        rows = rows[self.included[rows]]
        total_gain, case_count = self._gain_totals
        gains = self.gains[rows]
        if gains.sum() >= 0 or len(rows) == case_count:
            return 1.0
        other_count = case_count - len(rows)
        residuals = gains - (total_gain - gains.sum()) / other_count
        if self.clusters is not None:
            residuals = np.bincount(np.unique_inverse(self.clusters[rows])[1], residuals)
        # The group's own variance allows for its noise. The second term is that of the other mean.
        variance = residuals @ residuals + len(rows) ** 2 * self._gain_variance / other_count
        return NormalDist().cdf(residuals.sum() / math.sqrt(variance)) if variance else 1.0

    def count_noisy_groups(self, groups: Sequence[Indices]) -> int:
        """Return how many of `groups` would seem to lose often if the arms were swapped."""
        swapped = SubgroupTest(self.candidate, self.baseline, self.clusters, self.included)
        threshold = math.log(_NOISY_GROUP_LEVEL)
        return sum(swapped.compute_concentration(rows) < threshold for rows in groups)

    @cached_property
    def _loss_totals(self) -> tuple[int, int]:
        return int(self.lost.sum()), int(self.at_risk.sum())

    @cached_property
    def _gain_totals(self) -> tuple[float, int]:
        return float(self.gains[self.included].sum()), int(self.included.sum())

    @cached_property
    def _gain_variance(self) -> float:
        return float(self.gains[self.included].var())

    def _compute_design_effect(self, rows: Indices) -> float:
        if self.clusters is None or not len(rows) or not self._loss_correlation:
            return 1.0
        sizes = np.unique_counts(self.clusters[rows]).counts
        return 1 + self._loss_correlation * (float(sizes @ sizes) / len(rows) - 1)

    @cached_property
    def _loss_correlation(self) -> float:
        """The correlation between the losses of two cases in one cluster."""
        assert self.clusters is not None
        clusters, lost = self.clusters[self.at_risk], self.lost[self.at_risk]
        residuals = lost - lost.mean()
        sums, sizes = np.bincount(clusters, residuals), np.bincount(clusters)
        if not (scale := float(sizes @ (sizes - 1)) * float(residuals.var())):
            return 0.0
        return float(np.clip((sums @ sums - residuals @ residuals) / scale, 0, 1))


@dataclass(frozen=True)
class SearchCorrection:
    """The Bonferroni levels for one family of groups."""

    concentration_level: float
    contrast_level: float

    @classmethod
    def from_groups(
        cls, test: SubgroupTest, groups: Sequence[Indices], level: float
    ) -> SearchCorrection:
        """Share `level` among `groups`.

        Only a noisy group can pass the concentration test without a real loss, so the contrast
        test is corrected for the noisy groups alone.
        """
        return cls(
            adjust_tail(len(groups), level), adjust_tail(test.count_noisy_groups(groups), level)
        )

    def compute_evidence(self, test: SubgroupTest, rows: Indices) -> float:
        """Return 0 if `rows` fails either test, else its log margin in the concentration test."""
        evidence = math.log(self.concentration_level) - test.compute_concentration(rows)
        is_significant = evidence > 0 and test.compute_contrast(rows) <= self.contrast_level
        return evidence if is_significant else 0.0


def compute_log_hypergeometric_tail(
    hit_count: int, draw_count: int, marked_count: int, total_count: int
) -> float:
    """Return the log probability of `hit_count` or more marked items among `draw_count`.

    It returns 0 at or below the expected count. Importing scipy.stats would take longer than the
    whole search of a small set.
    """
    if hit_count * total_count <= draw_count * marked_count:
        return 0.0
    unmarked_count = total_count - marked_count
    log_first_term = (
        _compute_log_binomial(marked_count, hit_count)
        + _compute_log_binomial(unmarked_count, draw_count - hit_count)
        - _compute_log_binomial(total_count, draw_count)
    )
    hits = np.arange(hit_count, min(draw_count, marked_count), dtype=np.float64)
    term_ratios = (
        (marked_count - hits)
        * (draw_count - hits)
        / ((hits + 1) * (unmarked_count - draw_count + hits + 1))
    )
    return log_first_term + math.log1p(float(np.cumprod(term_ratios).sum()))


def _compute_log_binomial(count: int, chosen_count: int) -> float:
    return (
        math.lgamma(count + 1)
        - math.lgamma(chosen_count + 1)
        - math.lgamma(count - chosen_count + 1)
    )
