import numpy as np
import pytest

from upgrade_pipeline.statistics.paired import PairedSample
from upgrade_pipeline.statistics.prediction_powered import LabelledSample, assign_strata

CASE_COUNT, LABEL_COUNT = 1000, 80


def build_lenient_metric(rng):
    """The metric passes nearly everything, and the candidate is truly 6 points worse."""
    human = rng.random((CASE_COUNT, 2)) < [0.99, 0.93]
    return human | (rng.random(human.shape) < [0, 0.95]), human, -0.06


def build_useless_metric(rng):
    return rng.random((CASE_COUNT, 2)) < 0.5, rng.random((CASE_COUNT, 2)) < [0.7, 0.6], -0.1


def build_graded_metric(rng):
    human = rng.uniform(0.3, 0.7, (CASE_COUNT, 2))
    return human + rng.uniform(-0.05, 0.05, human.shape) + [0, 0.1], human, 0


def build_sample(scores, human, label_count=LABEL_COUNT, clusters=None):
    is_sampled = np.arange(len(scores)) < label_count
    labels, scores = np.where(is_sampled[:, None], human, np.nan), scores.astype(float)
    is_equal = np.zeros(len(scores), bool)
    return LabelledSample(
        scores, labels, assign_strata(scores), is_sampled, is_equal, clusters=clusters
    )


@pytest.mark.parametrize(
    "build_metric", [build_lenient_metric, build_useless_metric, build_graded_metric]
)
def test_interval_covers_the_human_delta_and_is_no_wider_than_labels_alone(build_metric):
    rng, covered, widths = np.random.default_rng(0), [], []
    for trial in range(400):
        scores, human, true_delta = build_metric(rng)
        estimate = build_sample(scores, human).estimate_effect()
        covered.append(estimate.low <= true_delta <= estimate.high)
        if trial < 60:
            alone = PairedSample.from_scores(*human[:LABEL_COUNT].T).compute_interval()
            widths.append(np.diff([estimate.interval, alone]).ravel())
    assert np.mean(covered) >= 0.93
    corrected_width, alone_width = np.mean(widths, axis=0)
    assert corrected_width <= alone_width


def test_labels_that_all_agree_leave_room_for_unseen_errors():
    passes = np.ones((CASE_COUNT, 2))
    assert build_sample(passes, passes, 50).estimate_effect().low < -0.06
    assert build_sample(passes, passes, 0).estimate_effect().interval == (-1, 1)


def test_labels_on_whole_clusters_count_as_fewer():
    scores, human, _ = build_useless_metric(np.random.default_rng(0))
    clusters = np.arange(CASE_COUNT) // 8
    independent, clustered = (
        build_sample(scores[clusters], human[clusters], 400, indices).standard_error
        for indices in (None, clusters)
    )
    assert clustered > 2 * independent
