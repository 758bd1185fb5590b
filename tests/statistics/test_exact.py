import numpy as np
import pytest
from scipy import stats

from upgrade_pipeline.statistics.exact import is_loss_significant


@pytest.mark.parametrize("seed", range(8))
def test_significance_changes_at_the_permutation_p_value(seed):
    gains = np.random.default_rng(seed).choice([-3, -3, -3, -2, -2, -2, -1, -1, -1, 0, 1], 14) / 3
    gains[0] = -1
    options = {"permutation_type": "samples", "alternative": "less", "n_resamples": np.inf}
    p_value = stats.permutation_test((gains,), np.sum, **options).pvalue
    assert p_value < 0.05
    assert is_loss_significant(gains, p_value * 1.01)
    assert not is_loss_significant(gains, p_value * 0.99)


def test_gains_and_ties_are_never_a_significant_loss():
    assert not is_loss_significant(np.ones(50), 0.04)
    assert not is_loss_significant(np.zeros(50), 0.04)
