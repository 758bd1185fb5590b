"""An `Evaluator` that has the judge grade outputs by one rubric."""

from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.evaluators.base import Evaluator, EvaluatorKind, ScoringContext
from upgrade_pipeline.evaluators.judge.rubrics import Rubric


class RubricEvaluator(Evaluator):
    kind: EvaluatorKind = "judge"

    def __init__(self, name: str, version: str, rubric: Rubric) -> None:
        self.name = name
        self.version = version
        self._rubric = rubric

    def is_applicable(self, case: Case) -> bool:
        return self._rubric.build_evaluator_input(case, {"contexts": []}) is not None

    def start_session(self, context: ScoringContext) -> None:
        assert context.judge
        self._judge = context.judge

    async def score_output(self, case: Case, output: Json) -> list[Score]:
        return [await self._judge.grade_output(self.name, case, output)]
