"""The `gates:` config section. Each gate is disabled unless configured."""

from typing import Final, Literal

from pydantic import NonNegativeFloat

from upgrade_pipeline.config.schema.section import Proportion, Section

WILDCARD_SLICE: Final = "*"


class Gates(Section):
    metric: str | None = None
    pass_at: float | None = None
    critical: list[str] = []
    flips: Literal["sign_off"] | None = None
    floors: dict[str, NonNegativeFloat] = {}
    max_drop: Proportion | None = None
    min_pass: Proportion | None = None
    slice_min_pass: dict[str, Proportion] = {}
    min: dict[str, float] = {}
    max_validation_failures: Proportion | None = None
    max_cost_increase: float | None = None
    max_p95_increase: float | None = None

    @property
    def enabled_gates(self) -> list[str]:
        """The names of the enabled gates."""
        return list(self.model_dump(exclude_defaults=True, include=set(GATE_NAMES)))


GATE_NAMES: Final = [name for name in Gates.model_fields if name not in ("metric", "pass_at")]
