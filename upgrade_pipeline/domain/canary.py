"""The result of a canary analysis."""

from datetime import datetime
from typing import Literal

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.metric import Interval

CanaryDecision = Literal["promote", "wait", "rollback"]
ArmField = Literal["model", "prompt", "release"]
_EXIT_CODES: dict[CanaryDecision, int] = {"promote": 0, "wait": 10, "rollback": 20}


class CanaryArms(Record):
    """Two values of the logged field `by`."""

    by: ArmField
    baseline: str
    candidate: str


class CanaryMetric(Record):
    """`delta` and `ci` are candidate minus baseline, also where lower is better."""

    name: str
    decision: CanaryDecision
    lower_is_better: bool
    is_rate: bool
    margin: float | None = None
    """The largest acceptable loss, as a positive size."""
    baseline: float | None = None
    """Adjusted to the mix of slices and times that the two arms share, like `candidate`."""
    candidate: float | None = None
    delta: float | None = None
    ci: Interval | None = None
    baseline_n: int = 0
    candidate_n: int = 0
    more_requests: int | None = None
    """The candidate's requests that are still needed, if the delta stays as it is."""


class CanaryCheckpoint(Record):
    timestamp: datetime
    metric: CanaryMetric


class CanaryReport(Record):
    arms: CanaryArms
    decision: CanaryDecision
    message: str
    metrics: list[CanaryMetric] = []
    """The main quality metric first."""
    more_requests: int | None = None
    history: list[CanaryCheckpoint] = []
    """The first metric, as it stood at earlier times."""
    notes: list[str] = []

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.decision]
