"""The decision policy: settings that determine the verdict from the results."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from upgrade_pipeline.config.schema.gates import Gates
from upgrade_pipeline.config.schema.monitoring import Drift
from upgrade_pipeline.config.schema.section import Section
from upgrade_pipeline.domain.metric import UNIT_RANGE, MetricSpec, Role
from upgrade_pipeline.domain.report import Objective
from upgrade_pipeline.errors import UsageError

PAIRWISE_METRIC = "pairwise"
"""As `metrics.primary`: the pairwise judge's preference, with the baseline at 50%."""


class Metrics(Section):
    primary: str | None = None
    guardrails: list[str] = []
    tracked: list[str] = []
    lower_is_better: list[str] = []
    ranges: dict[str, tuple[float, float]] = {}

    @property
    def decision_metrics(self) -> list[str]:
        """The metrics that affect the verdict: the primary metric, then the guardrails."""
        primary = [] if self.primary is None else [self.primary]
        return list(dict.fromkeys([*primary, *self.guardrails]))


ModeSetting = Literal["upgrade", "regression", "auto"]


class Decision(Section):
    mode: ModeSetting = "upgrade"
    primary_margin: float = Field(default=-0.02, le=0)
    guardrail_tolerance: dict[str, PositiveFloat] = {}
    caveats_block: bool = False
    extra_repeats: int = Field(default=2, ge=0, le=20)
    """The most repeats that `regression` mode adds while a small set is close to the margin."""
    seed: int = Field(default=0, ge=0)


class Selection(Section):
    objective: Objective = "cost"


class BehaviorFlags(Section):
    length_change: NonNegativeFloat = 0.25
    refusal_change: NonNegativeFloat = 0.03
    cost_change: NonNegativeFloat = 0.15
    format_change: NonNegativeFloat = 0.02
    error_change: NonNegativeFloat = 0.01


class Traffic(Section):
    monthly_queries: PositiveInt | None = None


class Policy(Section):
    metrics: Metrics = Metrics()
    decision: Decision = Decision()
    selection: Selection = Selection()
    behavior_flags: BehaviorFlags = BehaviorFlags()
    gates: Gates = Gates()
    drift: Drift = Drift()
    traffic: Traffic = Traffic()

    @property
    def primary(self) -> str:
        if self.metrics.primary is None:
            raise UsageError("No primary metric. Name one under metrics.primary in the config.")
        return self.metrics.primary

    def override_decision(self, *, mode: ModeSetting | None, objective: Objective | None) -> Self:
        """Return a copy with `mode` and `objective`, where given, in place of the configured."""
        updates = {
            "decision": self.decision.model_copy(update={"mode": mode or self.decision.mode}),
            "selection": Selection(objective=objective or self.selection.objective),
        }
        return self.model_copy(update=updates)

    def resolve_metric(self, name: str) -> MetricSpec:
        """Collect the settings of metric `name` from every section. Any name has defaults."""
        role: Role = "tracked"
        margin = None
        if name == self.metrics.primary:
            role, margin = "primary", abs(self.decision.primary_margin)
        elif name in self.metrics.guardrails:
            role, margin = "guardrail", self.decision.guardrail_tolerance.get(name)
        is_gated = name == (self.gates.metric or self.metrics.primary)
        return MetricSpec(
            name=name,
            role=role,
            lower_is_better=name in self.metrics.lower_is_better,
            bounds=self.metrics.ranges.get(name, UNIT_RANGE),
            margin=margin,
            pass_threshold=self.gates.pass_at if is_gated else None,
        )

    @property
    def configured_metrics(self) -> list[str]:
        """Every metric that has a role or a gate."""
        gated_metrics = [*filter(None, [self.gates.metric]), *self.gates.min]
        return list(
            dict.fromkeys([*self.metrics.decision_metrics, *self.metrics.tracked, *gated_metrics])
        )
