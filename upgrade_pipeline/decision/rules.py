"""Rules that map effect estimates to reasons. The most severe reason sets the verdict."""

from collections.abc import Iterator, Sequence

from upgrade_pipeline import formatting
from upgrade_pipeline.domain import gates
from upgrade_pipeline.domain.findings import (
    NOT_SHOWN_SAFE,
    TOO_SMALL,
    UNDECIDED,
    Reason,
    Severity,
    SliceResult,
    Verdict,
)
from upgrade_pipeline.domain.metric import EffectEstimate, Interval, MetricSpec
from upgrade_pipeline.domain.report import Mode
from upgrade_pipeline.statistics.power import estimate_detectable_loss

UNDERPOWERED_CODES = (NOT_SHOWN_SAFE, TOO_SMALL)
"""The reasons that more data could remove."""

VERDICTS: tuple[Verdict, ...] = ("ship", "ship_with_caveats", "incomplete", "dont_ship")
"""From best to worst. An incomplete arm may still ship, unlike a blocked one."""
_VERDICT_BY_SEVERITY: dict[Severity, Verdict] = {
    "info": "ship",
    "caveat": "ship_with_caveats",
    "block": "dont_ship",
}


def derive_verdict(reasons: Sequence[Reason]) -> Verdict:
    return max(map(get_reason_verdict, reasons), key=VERDICTS.index, default="ship")


def get_reason_verdict(reason: Reason) -> Verdict:
    """Return the verdict that `reason` alone would give."""
    if reason.code in (UNDECIDED, gates.UNDECIDED):
        return "incomplete"
    return _VERDICT_BY_SEVERITY[reason.severity]


def get_reason_sort_key(reason: Reason) -> tuple[int, bool]:
    """Return a key that sorts `reason` by severity, and then the one behind the heading first."""
    is_secondary = reason.code == NOT_SHOWN_SAFE or (
        reason.severity == "caveat" and not reason.precludes_switch
    )
    return -VERDICTS.index(get_reason_verdict(reason)), is_secondary


def build_unmeasured_reason(spec: MetricSpec) -> Reason:
    message = f"{spec.name} was not measured: no example has a score in both arms."
    return _build_reason(spec, "caveat", "not_measured", message)


def evaluate_primary(spec: MetricSpec, estimate: EffectEstimate, mode: Mode) -> Reason:
    """Return the one reason that the primary metric's `estimate` gives in `mode`."""
    effect, margin = spec.orient_estimate(estimate), spec.margin or 0
    change = _describe_change(spec, estimate.delta, estimate.interval, estimate.confidence)
    margin_text = f"the margin of {format_margin(spec)}"
    if effect.low > 0:
        return _build_reason(spec, "info", "primary_better", f"Significantly better: {change}.")
    if effect.low >= -margin:
        message = f"Non-inferior: {change}. The interval clears {margin_text}."
        return _build_reason(spec, "info", "primary_holds", message)
    is_beyond_noise = effect.delta < -effect.noise_floor
    if is_beyond_noise and effect.high < 0:
        return _build_reason(spec, "block", "primary_worse", f"Significantly worse: {change}.")
    if is_beyond_noise and effect.delta < -margin:
        message = (
            f"Not shown to be safe: {change}. That may be chance, but it exceeds "
            f"{margin_text} and {_describe_noise_floor(spec, estimate)}."
        )
        return _build_reason(spec, "block", NOT_SHOWN_SAFE, message)
    if mode == "regression" and effect.delta >= -margin:
        detectable_loss = _format_size(spec, estimate_detectable_loss(spec, estimate))
        message = (
            f"{change}, which is not beyond {margin_text}. This set would catch a loss of "
            f"{detectable_loss} or more about 4 times in 5."
        )
        return _build_reason(spec, "info", "no_regression", message)
    message = (
        f"{change}. The set is too small ({formatting.format_count(effect.sample_size, 'example')})"
        f" to show non-inferiority at {margin_text}."
    )
    return _build_reason(spec, "caveat", TOO_SMALL, message)


def build_few_labels_reason(
    spec: MetricSpec, estimate: EffectEstimate, label_count: int, *, is_block: bool
) -> Reason:
    """Return the reason for a label-corrected `estimate` that does not settle the verdict."""
    change = _describe_change(spec, estimate.delta, estimate.interval, estimate.confidence)
    evidence = f"Labels on {formatting.format_count(label_count, 'example')} are too few"
    if is_block:
        message = f"Not shown to be safe: {change}. {evidence} to overturn the metric's block."
        return _build_reason(spec, "block", NOT_SHOWN_SAFE, message)
    message = (
        f"{change}. {evidence} to show non-inferiority at the margin of {format_margin(spec)}."
    )
    return _build_reason(spec, "caveat", TOO_SMALL, message)


def evaluate_guardrail(
    spec: MetricSpec, estimate: EffectEstimate, *, fails_exact_test: bool = False
) -> Reason | None:
    """Return the reason that a guardrail's `estimate` gives, if any.

    It blocks only if the entire interval is beyond its limit, or many guardrails would always
    block.
    """
    effect, tolerance = spec.orient_estimate(estimate), spec.margin or 0
    change = _describe_change(spec, estimate.delta, estimate.interval, estimate.confidence)
    limit_text = (
        f"its tolerance of {format_margin(spec)}"
        if tolerance
        else _describe_noise_floor(spec, estimate)
    )
    if effect.high < -(tolerance or effect.noise_floor):
        message = f"Significantly worse: the guardrail {change}, by more than {limit_text}."
        return _build_reason(spec, "block", "guardrail_regressed", message)
    if (effect.high < 0 or fails_exact_test) and effect.delta < -tolerance:
        message = (
            f"The guardrail {change}. The loss is significant, but may not exceed {limit_text}."
        )
        return _build_reason(spec, "caveat", "guardrail_slipped", message)
    return None


def generate_slice_reasons(
    slices: Sequence[SliceResult], spec: MetricSpec, confidence: float
) -> Iterator[Reason]:
    for result in slices:
        if result.flagged:
            yield Reason.create_caveat(
                "slice_regressed",
                f'In slice "{result.name}" ({formatting.format_count(result.n, "example")}), '
                f"{_describe_change(spec, result.delta, result.ci, confidence)}.",
            )


def format_margin(spec: MetricSpec, size: float | None = None) -> str:
    """Format a margin of `size`, by default that of `spec`, as the delta at which it is reached."""
    delta = -spec.sign * ((spec.margin or 0) if size is None else size)
    return formatting.format_signed_points(delta, unit_range=spec.unit_range)


def _build_reason(spec: MetricSpec, severity: Severity, code: str, message: str) -> Reason:
    return Reason(code=code, severity=severity, message=message, metric=spec.name)


def _describe_change(spec: MetricSpec, delta: float, interval: Interval, confidence: float) -> str:
    direction = "rose" if delta > 0 else "fell"
    change = f"{direction} by {_format_size(spec, delta)}" if delta else "did not change"
    bounds = formatting.format_interval(interval, unit_range=spec.unit_range)
    return f"{spec.name} {change} ({formatting.format_confidence(confidence)} interval {bounds})"


def _describe_noise_floor(spec: MetricSpec, estimate: EffectEstimate) -> str:
    name = "the noise floor" if estimate.is_noise_measured else "the 95% half-width"
    return f"{name} of {_format_size(spec, estimate.noise_floor)}"


def _format_size(spec: MetricSpec, value: float) -> str:
    return formatting.format_points(value, unit_range=spec.unit_range)
