"""Report records for gates, sign-offs and previous releases."""

from typing import Final

from upgrade_pipeline.domain.base import Record

CRITICAL: Final = "gate_critical"
FLIPS: Final = "gate_flips"
UNDECIDED: Final = "gate_undecided"
"""The reason code for a gate whose outcome depends on missing results."""


class GateResult(Record):
    name: str
    """The gate's key under `gates:`."""
    passed: bool
    message: str
    """A sentence that states the measured value and the limit."""
    cases: list[str] = []
    lists_cases: bool = False
    """Whether `message` names `cases`."""
    undecided: bool = False
    waived: bool = False

    @property
    def code(self) -> str:
        """The reason code reported when the gate does not pass."""
        return UNDECIDED if self.undecided else f"gate_{self.name}"


class UnstableCase(Record):
    example_id: str
    baseline_pass_rate: float | None
    candidate_pass_rate: float | None
    unstable_last_release: bool = False
    """Whether the case was also unstable in the previous release."""


class Calibration(Record):
    """The noise measured by `aa` and the thresholds that it supports."""

    overall_noise: float
    """The run-to-run noise of the gated metric, in the metric's units."""
    slice_noise: dict[str, float]
    unit_range: bool = True
    """Whether the noise is a fraction of 1, and is displayed in points."""
    supported_margin: float | None
    gates_yaml: str
