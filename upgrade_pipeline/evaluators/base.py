"""The `Evaluator` protocol, which built-ins, user functions and judge rubrics implement."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.results import Score

if TYPE_CHECKING:
    from upgrade_pipeline.evaluators.judge.client import Judge
    from upgrade_pipeline.execution.executor import Executor

type EvaluatorKind = Literal["inline", "user_code", "judge"]
"""How an evaluator is scheduled.

An "inline" evaluator is a pure function that never suspends. A "user_code" evaluator awaits code
that may fail or return any metric. A "judge" evaluator makes billable calls, after all others.
"""


class ScoringContext(NamedTuple):
    """The resources of one scoring session."""

    executor: Executor
    judge: Judge | None
    use_cache: bool
    """Whether the results of user code are journaled. The judge's always are."""


class Evaluator(Protocol):
    """Scores outputs. A subclass inherits the default of each method except `score_output`."""

    name: str
    version: str
    """A hash of everything that determines the scores. Stored scores are valid for one version."""
    kind: EvaluatorKind

    def can_produce_metric(self, metric: str) -> bool:
        return metric == self.name

    def validate_cases(self, cases: Iterable[Case]) -> None:
        """Raise UsageError if one of `cases` is malformed for this evaluator."""
        return

    def is_applicable(self, case: Case) -> bool:
        """Return False if `case` is known to have no score, whatever its output."""
        return True

    def start_session(self, context: ScoringContext) -> None:
        """Take the resources for `score_output` from `context`.

        Register any cleanup with `context.executor.exit_stack`.
        """
        return

    async def score_output(self, case: Case, output: Json) -> list[Score]:
        """Return the scores of `output`. A failure is a score with the status "error"."""
        ...
