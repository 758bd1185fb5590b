"""An `Evaluator` that wraps a pure grading function, for the modules in `builtin/`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.evaluators.base import Evaluator, EvaluatorKind
from upgrade_pipeline.evaluators.fields import Grade
from upgrade_pipeline.hashing import compute_content_hash

type GradingFunction = Callable[[Case, Json], Grade | None]
type CaseValidator = Callable[[Case], str | None]
"""Returns an error message, including the fix, if a case is invalid for an evaluator."""


class RefusalDetector(NamedTuple):
    is_refusal: Callable[[str], bool]
    version: str


type EvaluatorFactory = Callable[[str, RefusalDetector], Evaluator]
"""Creates a built-in evaluator from its configured name, such as "recall@5"."""


@dataclass
class InlineEvaluator(Evaluator):
    name: str
    version: str
    grade_output: GradingFunction
    find_case_error: CaseValidator | None = None
    kind: EvaluatorKind = "inline"

    def validate_cases(self, cases: Iterable[Case]) -> None:
        if self.find_case_error is None:
            return
        for case in cases:
            if error_message := self.find_case_error(case):
                raise UsageError(f'{case.location}: case "{case.id}" {error_message}')

    def is_applicable(self, case: Case) -> bool:
        return self.grade_output(case, {"answer": "?"}) is not None

    async def score_output(self, case: Case, output: Json) -> list[Score]:
        grade = self.grade_output(case, output)
        if grade is None:
            return [Score(self.name, None, "not_applicable")]
        value, comment = grade
        return [Score(self.name, float(value), "scored", isinstance(value, bool), comment)]


def define_evaluator(
    grade_output: GradingFunction, find_case_error: CaseValidator | None = None, *, revision: int
) -> EvaluatorFactory:
    """Return a factory for `grade_output`. Increment `revision` when any of its scores changes."""
    return lambda name, _: InlineEvaluator(
        name, compute_content_hash(name, revision), grade_output, find_case_error
    )
