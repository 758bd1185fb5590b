import numpy as np
import pytest
from scipy.stats import hypergeom

from upgrade_pipeline.statistics.subgroups import (
    SearchCorrection,
    SubgroupTest,
    compute_log_hypergeometric_tail,
)

GROUP = np.arange(100)


def is_group_significant(baseline, candidate, clusters=None):
    test = SubgroupTest(baseline, candidate, clusters, np.ones(len(baseline), bool))
    return SearchCorrection(1e-4, 0.01).compute_evidence(test, GROUP) > 0


@pytest.mark.parametrize(
    "counts", [(5, 5, 5, 30), (12, 40, 50, 900), (400, 1000, 2000, 20000), (9, 10, 25, 30)]
)
def test_hypergeometric_tail_matches_scipy(counts):
    hits, draws, marked, total = counts
    expected = hypergeom.logsf(hits - 1, total, marked, draws)
    assert compute_log_hypergeometric_tail(*counts) == pytest.approx(expected)


def test_noisy_group_is_significant_only_if_its_gains_do_not_offset_its_losses():
    baseline, candidate = np.ones(1000), np.ones(1000)
    candidate[:30] = 0
    assert is_group_significant(baseline, candidate)
    baseline[30:58] = 0
    assert not is_group_significant(baseline, candidate)


def test_group_that_only_had_more_to_lose_is_not_significant():
    baseline = ((np.arange(1000) < 100) | (np.arange(1000) % 5 == 0)).astype(float)
    assert not is_group_significant(baseline, baseline * (np.arange(1000) % 2))


def test_losses_in_one_cluster_are_one_piece_of_evidence():
    baseline, candidate = np.ones(1000), np.ones(1000)
    candidate[:20] = 0
    assert is_group_significant(baseline, candidate)
    assert not is_group_significant(baseline, candidate, np.arange(1000) // 20)
