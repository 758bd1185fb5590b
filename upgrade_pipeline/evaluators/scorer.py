"""Scores one output with every evaluator."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from upgrade_pipeline.config.file import ConfigFile
from upgrade_pipeline.config.schema.root import Config, EvaluationConfig
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.output import get_answer_text
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.evaluators.base import ScoringContext
from upgrade_pipeline.evaluators.fields import get_reference_answers
from upgrade_pipeline.evaluators.judge.client import Judge
from upgrade_pipeline.evaluators.registry import Evaluators
from upgrade_pipeline.execution.concurrency import gather_and_drain
from upgrade_pipeline.execution.executor import Executor, open_executor
from upgrade_pipeline.redaction import mask_registered_secrets, restore_secrets
from upgrade_pipeline.storage.layout import Store
from upgrade_pipeline.user_code.loader import enter_project_directory


class Scorer:
    def __init__(
        self,
        config_file: ConfigFile[EvaluationConfig],
        evaluators: Evaluators,
        executor: Executor,
        *,
        use_cache: bool = True,
    ) -> None:
        """If `use_cache` is false, user evaluators bypass the journal. The judge always uses it."""
        self.evaluators = evaluators
        self.executor = executor
        self.judge = Judge(config_file, executor, executor.journal) if evaluators.judge else None
        self._classifier = evaluators.classifier
        self._judge_evaluators = evaluators.filter_by_kind("judge")
        self._local_evaluators = [
            evaluator for evaluator in evaluators if evaluator.kind != "judge"
        ]
        self.is_synchronous = not self._classifier and all(
            evaluator.kind == "inline" for evaluator in evaluators
        )
        """If true, `score_output` never suspends, so it needs no worker of its own."""
        self._pending_grade_count = 0
        self._all_graded = asyncio.Event()
        context = ScoringContext(executor, self.judge, use_cache)
        for evaluator in evaluators:
            evaluator.start_session(context)
        if self._classifier:
            self._classifier.start_session(context)

    async def score_output(
        self, case: Case, output: Json, judge_input: tuple[Case, Json] | None = None
    ) -> list[Score]:
        """Return the scores of `output`, as it was before its secrets were masked.

        If `judge_input` is given, the judge receives that case and output instead.
        """
        original_output = restore_secrets(output)
        scores: list[Score] = []
        self.executor.pending_call_count += 1
        try:
            if self._classifier:
                for text in self._list_texts_to_classify(case, output, original_output):
                    await self._classifier.classify_text(text)
            for evaluator in self._local_evaluators:
                scores += await evaluator.score_output(case, original_output)
        finally:
            self.executor.pending_call_count -= 1
        if self._judge_evaluators:
            scores += await self._score_with_judge(*judge_input or (case, original_output))
        if original_output is output:
            return scores
        return [
            score._replace(comment=score.comment and mask_registered_secrets(score.comment))
            for score in scores
        ]

    def score_failure(self, case: Case) -> list[Score]:
        """Return a score for each metric that could not apply to `case`, whose call failed."""
        return [
            Score(evaluator.name, None, "not_applicable")
            for evaluator in self.evaluators
            if not evaluator.is_applicable(case)
        ]

    def _list_texts_to_classify(self, case: Case, *outputs: Json) -> set[str]:
        is_reference_needed = "refusal_correctness" in self.evaluators.names
        references = get_reference_answers(case) if is_reference_needed else []
        return {*map(get_answer_text, outputs), *references}

    async def _score_with_judge(self, case: Case, output: Json) -> list[Score]:
        self._pending_grade_count += 1
        self._all_graded.clear()
        try:
            score_lists = await gather_and_drain(
                evaluator.score_output(case, output) for evaluator in self._judge_evaluators
            )
        finally:
            self._pending_grade_count -= 1
            if not self._pending_grade_count:
                self._all_graded.set()
        scores = [score for score_list in score_lists for score in score_list]
        if self.executor.is_batch and any(score.status == "error" for score in scores):
            # A batch's failures would otherwise return first and be mistaken for a judge outage.
            await self._all_graded.wait()
        return scores


@asynccontextmanager
async def open_scorer(
    config_file: ConfigFile[Config], store: Store, names: Sequence[str], *, use_cache: bool = True
) -> AsyncIterator[Scorer]:
    """Yield a scorer for externally generated outputs: recorded results and production traces."""
    evaluators = Evaluators(config_file, names)
    with enter_project_directory(config_file.root):
        async with open_executor(config_file, store) as executor:
            scorer = Scorer(config_file, evaluators, executor, use_cache=use_cache)
            if scorer.judge and (evaluators.judge_metrics or not names):
                await scorer.judge.verify_config()
            yield scorer
