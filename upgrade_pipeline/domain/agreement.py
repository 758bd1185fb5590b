"""Agreement statistics between a judge and human annotators."""

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.metric import Interval


class Agreement(Record):
    n: int
    agreement: float
    agreement_ci: Interval
    kappa: float | None
    """Cohen's kappa. None if both raters assign the same single label to every row."""
    kappa_ci: Interval | None


class AnnotatorAgreement(Agreement):
    columns: tuple[str, str]


class Disagreement(Record):
    id: str
    label: str
    verdict: str
    reasoning: str | None = None


class PositionBias(Record):
    first_rate: float
    """The proportion of non-tie grades that favor the answer shown first."""
    first_rate_ci: Interval
    people_first_rate: float | None
    consistency: float | None = None
    """The proportion of pairs with the same winner in both orders. None if one order was judged."""
    flagged: bool = False
    """Whether both orders were judged and `first_rate_ci` excludes 0.5."""


class ArmAgreement(Agreement):
    arm: str
    bias: float | None = None
    """The judge's mean score minus the people's. None for labels that are not scores."""
    bias_ci: Interval | None = None


class BiasDifference(Record):
    """Two arms in which the judge's bias differs beyond chance, which distorts their delta."""

    favored_arm: str
    other_arm: str
    difference: float


class JudgeAgreement(Agreement):
    """Judge agreement statistics. The inherited fields exclude ungraded rows."""

    judge: str
    no_verdict: int
    no_verdict_as_wrong: float
    no_verdict_as_tie: Agreement | None = None
    position_bias: PositionBias | None = None
    arms: list[ArmAgreement] = []
    bias_differences: list[BiasDifference] = []
    """The largest first."""
    disagreements: list[Disagreement]


class JudgeCheck(Record):
    schema_version: int = 1
    rows: int
    unlabelled: int
    clusters: int
    pairwise: bool
    label: str
    label_counts: dict[str, int]
    people: list[AnnotatorAgreement]
    judges: list[JudgeAgreement]
