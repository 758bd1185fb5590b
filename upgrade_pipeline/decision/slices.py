"""The primary metric in each slice."""

from collections.abc import Mapping

from upgrade_pipeline.domain.findings import SliceResult
from upgrade_pipeline.domain.metric import EffectEstimate, MetricSpec
from upgrade_pipeline.statistics.exact import is_loss_significant
from upgrade_pipeline.statistics.multiplicity import adjust_tail
from upgrade_pipeline.statistics.paired import PairedSample

DIRECTIONAL_BELOW = 20
# The false alarm rates of the exact test, over all slices of each kind together. A small slice has
# no other test, so the small ones get the larger share.
_SMALL_SLICES_LEVEL, _LARGE_SLICES_LEVEL = 0.003, 0.0005


def measure_slices(
    slices: Mapping[str, PairedSample], spec: MetricSpec, tail: float
) -> list[SliceResult]:
    """Return a result for each non-empty entry of `slices`, flagged first, then by name."""
    samples = {name: sample for name, sample in slices.items() if sample.n}
    large_count = sum(sample.n >= DIRECTIONAL_BELOW for sample in samples.values())
    small_count = sum(map(_is_small_and_testable, samples.values()))

    def has_regressed(sample: PairedSample, estimate: EffectEstimate) -> bool:
        gains = spec.sign * sample.cluster_sums
        if sample.n < DIRECTIONAL_BELOW:
            return is_loss_significant(gains, adjust_tail(small_count, _SMALL_SLICES_LEVEL))
        # A deterministic baseline has a noise floor of 0, so without the adjusted interval each
        # slice would have its own false alarm rate of `tail`.
        return is_loss_significant(gains, adjust_tail(large_count, _LARGE_SLICES_LEVEL)) or (
            spec.orient_estimate(estimate).high < -estimate.noise_floor
            and spec.orient_estimate(sample.estimate_effect(adjust_tail(large_count, tail))).high
            < 0
        )

    results = [
        SliceResult(
            name=name,
            n=sample.n,
            baseline=float(sample.baseline_means.mean()),
            candidate=float(sample.candidate_means.mean()),
            delta=(estimate := sample.estimate_effect(tail)).delta,
            ci=estimate.interval,
            noise_floor=estimate.noise_floor,
            directional=sample.n < DIRECTIONAL_BELOW,
            flagged=has_regressed(sample, estimate),
        )
        for name, sample in samples.items()
    ]
    return sorted(results, key=lambda result: (not result.flagged, result.name))


def _is_small_and_testable(sample: PairedSample) -> bool:
    """Return whether `sample` is small, with enough differing units to fail the exact test."""
    min_p_value = 0.5 ** int((sample.cluster_sums != 0).sum())
    return sample.n < DIRECTIONAL_BELOW and min_p_value <= _SMALL_SLICES_LEVEL
