"""The `drift:`, `shadow:` and `canary:` sections."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from upgrade_pipeline.config.schema.section import Proportion, Section
from upgrade_pipeline.domain.canary import ArmField

CanaryMetricName = Literal[
    "shadow_pass_rate",
    "human_override_rate",
    "judge_disagreement_ratio",
    "abstention_rate",
    "confidence",
    "unscored_rate",
    "latency_s",
    "cost_usd",
]


class Drift(Section):
    min_effect: dict[str, NonNegativeFloat] = {}
    higher_is_worse: list[str] = []
    window_days: PositiveInt = 14

    def get_min_effect(self, metric: str) -> float:
        return self.min_effect.get(metric, 0.02)


class Shadow(Section):
    source: str | None = None
    sample_rate: Proportion = 0.05
    evaluators: list[str] = []
    pass_at: dict[str, float] = {}
    """The pass threshold of each graded metric. Defaults to the midpoint of its range."""
    redact_fields: list[str] = []
    """Input and output fields, at any depth, whose values are never stored."""
    deidentify: str | None = None
    """A `module:function` that returns a de-identified copy of the inputs or outputs."""


class Canary(Section):
    baseline: str | None = None
    """With `candidate`, the rollout that the schedule watches."""
    candidate: str | None = None
    by: ArmField = "model"
    margins: dict[CanaryMetricName, PositiveFloat] = {}
    """The largest acceptable loss by metric. For latency and cost, a share of the baseline's."""
    max_sample: PositiveInt = 20_000
    """The number of the candidate's requests that are scored beyond `shadow.sample_rate`."""
