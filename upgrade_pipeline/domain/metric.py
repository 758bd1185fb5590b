"""A metric's resolved settings, and an estimate of its change between two arms."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Role = Literal["primary", "guardrail", "tracked"]
Interval = tuple[float, float]

UNIT_RANGE: Interval = (0.0, 1.0)
RANGE_TOLERANCE = 1e-9
"""A score may exceed its range by this much floating-point error."""


@dataclass(frozen=True)
class EffectEstimate:
    """The candidate's mean score minus the baseline's, from any estimator."""

    delta: float
    low: float
    high: float
    noise_floor: float
    sample_size: int
    method: str
    is_noise_measured: bool = True
    """If false, `noise_floor` is the half-width of the 95% interval."""
    confidence: float = 0.95

    @property
    def interval(self) -> Interval:
        return self.low, self.high


@dataclass(frozen=True)
class MetricSpec:
    """The one place that knows a metric's direction and range. See `Policy.resolve_metric`."""

    name: str
    role: Role = "tracked"
    lower_is_better: bool = False
    bounds: Interval = UNIT_RANGE
    margin: float | None = None
    """The size of the largest acceptable loss: the primary's margin or a guardrail's tolerance."""
    pass_threshold: float | None = None
    """The worst score that passes a gate."""

    @property
    def sign(self) -> int:
        """The factor that makes a higher value better."""
        return -1 if self.lower_is_better else 1

    @property
    def worst_score(self) -> float:
        return self.bounds[self.lower_is_better]

    @property
    def best_score(self) -> float:
        return self.bounds[not self.lower_is_better]

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def unit_range(self) -> bool:
        return self.bounds == UNIT_RANGE

    def orient_estimate(self, estimate: EffectEstimate) -> EffectEstimate:
        """Return `estimate` with its signs set so that a positive value is an improvement."""
        if not self.lower_is_better:
            return estimate
        return replace(estimate, delta=-estimate.delta, low=-estimate.high, high=-estimate.low)

    def normalize_scores[Scores: (float, NDArray[np.float64])](self, scores: Scores) -> Scores:
        """Map `scores` linearly onto 0 (the worst score) to 1 (the best), preserving NaN."""
        return (scores - self.worst_score) / (self.best_score - self.worst_score)

    def is_worse_than(self, score: float, threshold: float) -> bool:
        return self.sign * score < self.sign * threshold

    def is_in_range(self, score: float) -> bool:
        return self.bounds[0] - RANGE_TOLERANCE <= score <= self.bounds[1] + RANGE_TOLERANCE

    def describe_range_error(self, score: float, location: str = "") -> str:
        """Return the message for an out-of-range `score`. `location` names the call, if known."""
        low, high = self.bounds
        return (
            f"{self.name} is {score:g}{location and ' '}{location}, outside its range of {low:g} "
            f"to {high:g}. Give its real range under metrics.ranges in the config, as in "
            f"`ranges: {{{self.name}: [LOWEST, HIGHEST]}}`."
        )
