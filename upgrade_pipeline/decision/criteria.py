"""What a verdict depends on, apart from the results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.provenance import Arm, Provenance
from upgrade_pipeline.domain.release import ReleaseState
from upgrade_pipeline.domain.report import Mode
from upgrade_pipeline.domain.results import ADAPTED, CANDIDATE
from upgrade_pipeline.statistics.multiplicity import adjust_tail
from upgrade_pipeline.statistics.paired import TAIL_PROBABILITY


class Criteria(NamedTuple):
    """The question that the rules answer, and the level of their intervals."""

    mode: Mode = "upgrade"
    candidate_count: int = 1
    tail: float = TAIL_PROBABILITY
    """The probability per side, before the adjustment for `candidate_count`."""

    def get_tail(self, spec: MetricSpec) -> float:
        """Return the tail probability per side for the interval of `spec`.

        Only the primary's is shared among the candidates. A wider interval would make a guardrail
        easier to pass.
        """
        return adjust_tail(self.candidate_count, self.tail) if spec.role == "primary" else self.tail


DEFAULT_CRITERIA = Criteria()


@dataclass(frozen=True)
class DecisionContext:
    policy: Policy
    provenance: Provenance
    release_state: ReleaseState = field(default_factory=ReleaseState)

    @property
    def mode(self) -> Mode:
        if (mode := self.policy.decision.mode) != "auto":
            return mode
        return "upgrade" if len({arm.model for arm in self.provenance.arms}) > 1 else "regression"

    @property
    def criteria(self) -> Criteria:
        """The criteria of a full run."""
        return Criteria(self.mode, len(self.provenance.candidate_arms))

    @property
    def has_selection(self) -> bool:
        return is_selection(self.provenance.candidate_arms)

    def is_unchanged(self, arm: Arm) -> bool:
        """Return whether `arm` is a change under test that affects nothing the baseline uses."""
        baseline = self.provenance.baseline_arm
        return (
            self.mode == "regression"
            and self.provenance.kind == "run"
            and (arm.is_versioned or baseline.release is None)
            and arm.dependency_digest is not None
            and arm.dependency_digest == baseline.dependency_digest
            and arm.fingerprint == baseline.fingerprint
        )


def is_selection(candidates: Sequence[Arm]) -> bool:
    """Return whether `selection.objective` chooses among `candidates`.

    `candidate` and `adapted_candidate` are not a selection: both always run.
    """
    return len(candidates) > 1 and {arm.arm for arm in candidates} != {CANDIDATE, ADAPTED}
