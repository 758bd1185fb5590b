"""Comparison results for one candidate arm."""

from typing import Final, Literal, Self

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.gates import GateResult, UnstableCase
from upgrade_pipeline.domain.metric import UNIT_RANGE, Interval, MetricSpec, Role
from upgrade_pipeline.domain.patterns import Pattern

Verdict = Literal["ship", "ship_with_caveats", "dont_ship", "incomplete", "not_run"]
"""`not_run` is only for a candidate that a selection did not need, never for a report."""
Severity = Literal["block", "caveat", "info"]
MetricStatus = Literal["better", "within_noise", "unclear", "worse", "not_measured", "unchanged"]

NOT_SHOWN_SAFE: Final = "primary_not_shown_safe"
TOO_SMALL: Final = "too_small"
UNDECIDED: Final = "undecided"
NO_CHANGE: Final = "no_change"
ALWAYS_WORST: Final = "primary_always_worst"
MODEL_IGNORED: Final = "model_ignored"
BASELINE_PREFERRED: Final = "baseline_preferred"


class Reason(Record):
    code: str
    severity: Severity
    message: str
    cases: list[str] = []
    lists_cases: bool = False
    """Whether `message` already names `cases`, so that a renderer must not append them."""
    metric: str | None = None
    """The metric whose rule gave this reason."""
    waived: bool = False
    """Whether this caveat is a block that someone signed off."""

    @property
    def precludes_switch(self) -> bool:
        """Whether this is a caveat that leaves no evidence in favour of the candidate."""
        codes = (TOO_SMALL, ALWAYS_WORST, MODEL_IGNORED, BASELINE_PREFERRED)
        return self.severity == "caveat" and not self.waived and self.code in codes

    @classmethod
    def create_block(cls, code: str, message: str, cases: list[str] | None = None) -> Self:
        return cls(code=code, severity="block", message=message, cases=cases or [])

    @classmethod
    def create_caveat(cls, code: str, message: str, cases: list[str] | None = None) -> Self:
        return cls(code=code, severity="caveat", message=message, cases=cases or [])

    @classmethod
    def create_info(cls, code: str, message: str, cases: list[str] | None = None) -> Self:
        return cls(code=code, severity="info", message=message, cases=cases or [])


class MetricError(Record):
    """How an automatic metric differs from the human labels in one arm."""

    bias: float
    """The metric's mean minus the estimated mean human score."""
    absolute_error: float | None
    """The mean absolute error: for a pass/fail metric, the share of answers it gets wrong."""


class MetricResult(Record):
    """`delta` and `ci` are candidate minus baseline, even if `lower_is_better` is true."""

    name: str
    role: Role
    n: int
    baseline: float | None = None
    candidate: float | None = None
    delta: float | None = None
    ci: Interval | None = None
    noise_floor: float | None = None
    mde: float | None = None
    improved: int = 0
    regressed: int = 0
    p_value: float | None = None
    status: MetricStatus = "not_measured"
    margin: float | None = None
    """The regression threshold on `delta`: the non-inferiority margin or guardrail tolerance."""
    pass_fail: bool = False
    lower_is_better: bool = False
    range: Interval = UNIT_RANGE
    noise_measured: bool = True
    """If false, `noise_floor` is the half-width of the 95% interval."""
    confidence: float = 0.95
    """The level of `ci`: higher with several candidates, and after an early stop."""
    missing: int = 0
    """The number of cases that lack a score in at least one repeat."""
    not_applicable: int = 0
    label_count: int | None = None
    """If set, human labels on this many cases correct the means, `delta`, `ci` and `mde`."""
    uncorrected_delta: float | None = None
    uncorrected_ci: Interval | None = None
    baseline_error: MetricError | None = None
    candidate_error: MetricError | None = None

    @property
    def unit_range(self) -> bool:
        return self.range == UNIT_RANGE

    @property
    def spec(self) -> MetricSpec:
        margin = None if self.margin is None else abs(self.margin)
        return MetricSpec(self.name, self.role, self.lower_is_better, self.range, margin)


class SliceResult(Record):
    name: str
    n: int
    baseline: float
    candidate: float
    delta: float
    ci: Interval
    flagged: bool
    noise_floor: float = 0.0
    directional: bool = False


class Flip(Record):
    example_id: str
    direction: Literal["regressed", "improved"]
    hard: bool
    accepted: bool = False
    metric: str
    baseline_pass_rate: float
    candidate_pass_rate: float
    slices: list[str] = []
    baseline_repeat: int | None = None
    """The repeat that shows the flip: the failing arm's worst, and the passing arm's best."""
    candidate_repeat: int | None = None
    inputs: str | None = None
    baseline_answer: str | None = None
    candidate_answer: str | None = None
    comment: str | None = None
    """The failing arm's evaluator comment or error."""
    first_difference: str | None = None
    """For agents, the first step at which the arms' tool calls diverge."""
    baseline_trace_url: str | None = None
    candidate_trace_url: str | None = None


class Cost(Record):
    baseline_per_query: float | None = None
    candidate_per_query: float | None = None
    baseline_monthly: float | None = None
    candidate_monthly: float | None = None
    change: float | None = None
    flagged: bool = False


class Latency(Record):
    baseline_p50: float | None = None
    baseline_p95: float | None = None
    candidate_p50: float | None = None
    candidate_p95: float | None = None
    comparable: bool = False
    """Whether both arms were timed concurrently, so that time of measurement is not a confounder.
    """


class Measure(Record):
    baseline: float | None = None
    candidate: float | None = None
    flagged: bool = False


class Behavior(Record):
    median_length: Measure = Measure()
    p90_length: Measure = Measure()
    refusal_rate: Measure = Measure()
    format_failure_rate: Measure = Measure()
    error_rate: Measure = Measure()
    cut_off_rate: Measure = Measure()
    citations_per_answer: Measure = Measure()
    tool_calls_per_answer: Measure = Measure()
    tool_mix: dict[str, Measure] = {}
    """Each tool's proportion of the arm's tool calls."""


class Pairwise(Record):
    n: int
    wins: int
    ties: int
    losses: int
    preference: float
    ci: Interval
    flagged: bool


class Advice(Record):
    """The additional sample size needed to resolve an inconclusive comparison."""

    helps: Literal["examples", "repeats", "labels"]
    more_labels: int | None = None
    more_examples: int | None
    more_repeats: int | None
    cost_usd: float | None
    supported_margin: float | None
    """None if too lax to advise. Negative, like `decision.primary_margin`."""
    message: str


class CandidateResult(Record):
    arm: str
    model: str
    prompt: str | None = None
    verdict: Verdict
    reasons: list[Reason]
    """Sorted by descending severity."""
    metrics: list[MetricResult]
    """The primary metric is first."""
    slices: list[SliceResult] = []
    slice_confidence: float = 0.95
    flips: list[Flip] = []
    """Regressions first."""
    patterns: list[Pattern] = []
    """The top patterns, if the candidate regressed."""
    cost: Cost = Cost()
    behavior: Behavior = Behavior()
    latency: Latency = Latency()
    gates: list[GateResult] = []
    unstable: list[UnstableCase] = []
    pairwise: Pairwise | None = None
    advice: Advice | None = None
    stopped_early: bool = False

    @property
    def is_safe(self) -> bool:
        """Whether the evidence supports a switch: a Ship, or caveats that are not Inconclusive."""
        is_unblocked = self.verdict in ("ship", "ship_with_caveats")
        return is_unblocked and not any(reason.precludes_switch for reason in self.reasons)
