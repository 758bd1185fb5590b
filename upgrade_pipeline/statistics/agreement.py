"""Inter-rater agreement, with cluster-aware intervals that never have zero width.

The intervals come from a Bayesian bootstrap over clusters, with a prior of half a cluster of
agreement and half of disagreement. Without clusters that is the Jeffreys interval, so the lower
bound for 20 of 20 is below 100%.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from upgrade_pipeline.domain.agreement import Agreement
from upgrade_pipeline.domain.metric import Interval

RESAMPLE_COUNT = 10_000
_RESAMPLES_PER_BLOCK = 500
_MIN_DEGREES_OF_FREEDOM = 5
Floats = npt.NDArray[np.float64]


def measure_agreement(
    left_labels: Sequence[str], right_labels: Sequence[str], clusters: Sequence[str]
) -> Agreement:
    """Return the agreement and Cohen's kappa of `left_labels` and `right_labels`."""
    labels, codes = np.unique([*left_labels, *right_labels], return_inverse=True)
    label_count = max(len(labels), 2)
    tables = _build_contingency_tables(
        codes[: len(left_labels)] * label_count + codes[len(left_labels) :],
        label_count * label_count,
        clusters,
    )
    diagonal = np.eye(label_count).ravel()
    prior = (
        diagonal / label_count + (1 - diagonal) / (label_count * label_count - label_count)
    ) / 2
    agreement, kappa = _compute_agreement_and_kappa(tables.sum(axis=0, keepdims=True), label_count)
    agreements, kappas = _compute_agreement_and_kappa(_resample_tables(tables, prior), label_count)
    has_multiple_labels = len(labels) > 1
    return Agreement(
        n=len(left_labels),
        agreement=agreement[0],
        agreement_ci=_compute_percentile_interval(agreements, agreement[0]),
        kappa=kappa[0] if has_multiple_labels else None,
        kappa_ci=_compute_percentile_interval(kappas, kappa[0]) if has_multiple_labels else None,
    )


def estimate_proportion(
    successes: Sequence[bool], clusters: Sequence[str]
) -> tuple[float, Interval]:
    """Return the proportion of true `successes` and its 95% interval over `clusters`."""
    draws = _resample_tables(
        _build_contingency_tables(np.array(successes, dtype=np.intp), 2, clusters), np.full(2, 0.5)
    )
    proportion = sum(successes) / len(successes)
    return proportion, _compute_percentile_interval(draws[:, 1] / draws.sum(axis=1), proportion)


def compare_group_means(
    values: Floats, is_first: npt.NDArray[np.bool_], clusters: Sequence[str]
) -> tuple[float, float]:
    """Return the mean of `values` where `is_first` minus that of the rest, and its p-value.

    The test is two-sided and cluster-robust, so it is paired where the groups share `clusters`.
    """
    from scipy.special import stdtr

    first_mean, second_mean = values[is_first].mean(), values[~is_first].mean()
    difference = float(first_mean - second_mean)
    influences = np.where(
        is_first,
        (values - first_mean) / is_first.sum(),
        (second_mean - values) / (~is_first).sum(),
    )
    indices = np.unique(clusters, return_inverse=True)[1]
    freedom = min(len(set(indices[mask])) for mask in (is_first, ~is_first)) - 1
    if freedom < _MIN_DEGREES_OF_FREEDOM or not round(difference, 12):
        return difference, 1.0
    variance = np.square(np.bincount(indices, influences)).sum() * (freedom + 1) / freedom
    statistic = abs(difference) / max(np.sqrt(variance), 1e-12)
    return difference, float(2 * stdtr(freedom, -statistic))


def _build_contingency_tables(
    cells: npt.NDArray[np.intp], cell_count: int, clusters: Sequence[str]
) -> Floats:
    """Return one row per cluster, with its item count in each of `cell_count` cells."""
    cluster_names, cluster_indices = np.unique(clusters, return_inverse=True)
    tables = np.zeros((len(cluster_names), cell_count))
    np.add.at(tables, (cluster_indices, cells), 1)
    return tables


def _resample_tables(tables: Floats, prior: Floats) -> Floats:
    # Identical clusters share one draw, which also makes the result independent of row order.
    distinct_tables, counts = np.unique(tables, axis=0, return_counts=True)
    cluster_size = tables.sum() / len(tables)
    rng = np.random.default_rng(0)
    blocks = [
        rng.standard_gamma(counts, (_RESAMPLES_PER_BLOCK, len(counts))) @ distinct_tables
        + rng.standard_gamma(prior, (_RESAMPLES_PER_BLOCK, len(prior))) * cluster_size
        for _ in range(RESAMPLE_COUNT // _RESAMPLES_PER_BLOCK)
    ]
    return np.concatenate(blocks)


def _compute_agreement_and_kappa(tables: Floats, label_count: int) -> tuple[Floats, Floats]:
    confusion_matrices = tables.reshape(-1, label_count, label_count)
    total = tables.sum(axis=1)
    observed = np.trace(confusion_matrices, axis1=1, axis2=2) / total
    chance_agreement = (confusion_matrices.sum(axis=1) * confusion_matrices.sum(axis=2)).sum(
        axis=1
    ) / total**2
    return observed, (observed - chance_agreement) / np.maximum(
        1 - chance_agreement, np.finfo(float).tiny
    )


def _compute_percentile_interval(draws: Floats, estimate: float) -> Interval:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(min(low, estimate)), float(max(high, estimate))
