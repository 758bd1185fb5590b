"""The record of a prompt search, stored with the comparison on its test split."""

from upgrade_pipeline.domain.base import Record


class Splits(Record):
    """Case ids. Each case is in exactly one split."""

    train: list[str]
    validation: list[str]
    test: list[str]


class ValidationResult(Record):
    """One prompt's means on the validation split. The search selects on it, so it is biased."""

    score: float
    cost_per_query: float | None = None


class SearchUsage(Record):
    """The calls that this run made before the comparison. A cost is None if it is unknown."""

    target_calls: int = 0
    judge_calls: int = 0
    proposer_calls: int = 0
    target_usd: float | None = 0
    judge_usd: float | None = 0
    proposer_usd: float | None = 0


class Adaptation(Record):
    prompt_path: str | None = None
    """Relative to the config. None if no proposal beat the candidate's own prompt."""
    original_prompt_path: str | None = None
    splits: Splits
    test_use_count: int
    """The number of verdicts drawn from the test split, including this one."""
    proposer_model: str
    proposal_count: int = 0
    rejected_count: int = 0
    """The proposals that broke a constraint, and were never sent to the candidate."""
    original: ValidationResult | None = None
    selected: ValidationResult | None = None
    usage: SearchUsage = SearchUsage()
