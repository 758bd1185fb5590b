"""The first stage of `adapt`: validate the project, split its cases and search for a prompt."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from upgrade_pipeline.adaptation.constraints import PromptConstraints
from upgrade_pipeline.adaptation.prompt_evaluation import PromptEvaluator, select_cases
from upgrade_pipeline.adaptation.prompt_files import write_new_prompt
from upgrade_pipeline.adaptation.prompt_search import MessageCallback, PromptSearch
from upgrade_pipeline.adaptation.proposer import Proposer, plan_proposer
from upgrade_pipeline.adaptation.split_usage import count_uses
from upgrade_pipeline.adaptation.splits import split_cases
from upgrade_pipeline.comparison.arm_calls import ArmCaller
from upgrade_pipeline.comparison.arms import PlannedArm
from upgrade_pipeline.comparison.planning import Plan, build_plan
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.comparison.session import PROGRESS_INTERVAL_S, ProgressCallback
from upgrade_pipeline.config.prompts import find_prompt
from upgrade_pipeline.config.schema.adaptation import AdaptationConfig
from upgrade_pipeline.decision.gates.evaluation import check_gate_names
from upgrade_pipeline.domain.adaptation import Adaptation, SearchUsage, Splits, ValidationResult
from upgrade_pipeline.domain.call import Progress
from upgrade_pipeline.domain.provenance import Halt
from upgrade_pipeline.domain.results import CANDIDATE
from upgrade_pipeline.errors import NoVerdictError, UsageError
from upgrade_pipeline.evaluators.scorer import Scorer
from upgrade_pipeline.execution.budget import sum_spent_usd
from upgrade_pipeline.execution.executor import Executor, open_executor
from upgrade_pipeline.project import Project
from upgrade_pipeline.user_code.loader import enter_project_directory


@dataclass(frozen=True)
class SearchResult:
    adaptation: Adaptation
    test_plan: Plan
    request: RunRequest
    """For the test split: the selected prompt, and what remains of the caps."""
    halt: Halt | None


async def search_prompt(
    project: Project,
    max_spend: float | None = None,
    on_progress: ProgressCallback = lambda _: None,
    on_message: MessageCallback = lambda _: None,
) -> SearchResult:
    """Search on the train and validation splits, and write the best prompt to a new file."""
    config = _require_adaptation_config(project)
    # `regression` mode would ship a prompt that is merely not shown to be worse.
    only_arm = CANDIDATE if project.config.candidate else None
    request = RunRequest(only_arm=only_arm, mode="upgrade", full=True, max_spend=max_spend)
    plan = build_plan(project, request)
    splits = split_cases(plan.case_frame)
    test_plan = select_cases(plan, splits.test)
    _validate_test_gates(test_plan)
    proposer_arm = plan_proposer(project, config)
    on_message(
        f"Split the cases into {len(splits.train):,} train, {len(splits.validation):,} validation "
        f"and {len(splits.test):,} test."
    )
    with enter_project_directory(project.root):
        async with open_executor(project, project.store, max_spend=max_spend) as executor:
            session = _SearchSession(plan, splits, proposer_arm, executor, on_message)
            halt = await session.run_search(on_progress)
    adaptation = session.build_adaptation(count_uses(project.store, test_plan.case_frame) + 1)
    updates = {
        "candidate_prompts": [adaptation.prompt_path] if adaptation.prompt_path else [],
        "max_spend": executor.budget.remaining_usd,
        "max_calls": executor.budget.remaining_call_count,
    }
    return SearchResult(adaptation, test_plan, request.model_copy(update=updates), halt)


def _require_adaptation_config(project: Project) -> AdaptationConfig:
    config = project.config
    if config.has_pairwise_primary:
        raise project.build_config_error(
            "metrics.primary",
            "`adapt` needs a score for each answer, which `pairwise` does not give. Name another "
            "primary metric.",
        )
    if not config.candidate and len(config.candidate_arms) > 1:
        raise project.build_config_error(
            "candidates", "`adapt` works on one arm. Replace this key with `candidate`."
        )
    return project.require_setting(
        config.adaptation, "adaptation", "adaptation: {provider: anthropic, model: MODEL}"
    )


def _validate_test_gates(test_plan: Plan) -> None:
    try:
        check_gate_names(test_plan.case_frame, test_plan.project.config)
    except UsageError as error:
        raise UsageError(
            "A gate cannot be measured on the test split, which has about half of the cases. Add "
            f"cases to its slice. In that split, {error}"
        ) from None


class _SearchSession:
    def __init__(
        self,
        plan: Plan,
        splits: Splits,
        proposer_arm: PlannedArm,
        executor: Executor,
        on_message: MessageCallback,
    ) -> None:
        self._project = project = plan.project
        assert project.config.adaptation
        # The evaluator, the constraints and the proposer receive no test case.
        development_plan = select_cases(plan, [*splits.train, *splits.validation])
        self._prompt_name = plan.arms[1].record.prompt
        self._splits = splits
        self._executor = executor
        self._scorer = Scorer(project, plan.evaluators, executor)
        self._has_judge = bool(plan.evaluators.judge_metrics)
        self._evaluator = PromptEvaluator(development_plan, self._scorer)
        constraints = PromptConstraints(
            self._evaluator.original_prompt,
            development_plan.cases,
            project.config.adaptation.max_prompt_length,
        )
        self._proposer_caller = ArmCaller(
            development_plan, proposer_arm, executor, proposer_arm.cache_scope
        )
        self._proposer = Proposer(project, self._proposer_caller, constraints)
        self._search = PromptSearch(plan, splits, self._evaluator, self._proposer, on_message)
        self._adapted_prompt: str | None = None
        self._original: ValidationResult | None = None
        self._selected: ValidationResult | None = None

    async def run_search(self, on_progress: ProgressCallback) -> Halt | None:
        """Run the search. Return why it halted, if it did."""
        progress_task = asyncio.create_task(self._report_progress(on_progress))
        try:
            if self._scorer.judge and self._has_judge:
                await self._scorer.judge.verify_config()
            await self._select_prompt()
            self._executor.budget.raise_if_calls_exhausted()
        except NoVerdictError as error:
            return Halt.from_error(error)
        finally:
            progress_task.cancel()
        return None

    def build_adaptation(self, test_use_count: int) -> Adaptation:
        """Write the adapted prompt, if there is one, and return the record of the search."""
        root, proposals = self._project.root, self._proposer.proposals
        original_path = path = None
        if self._prompt_name:
            original_path = Path(os.path.relpath(find_prompt(root, self._prompt_name), root))
        if self._adapted_prompt:
            path = write_new_prompt(root, original_path, self._adapted_prompt)
        return Adaptation(
            prompt_path=path.as_posix() if path else None,
            original_prompt_path=original_path.as_posix() if original_path else None,
            splits=self._splits,
            test_use_count=test_use_count,
            proposer_model=self._proposer_caller.arm.record.model,
            proposal_count=len(proposals),
            rejected_count=sum(proposal.violation is not None for proposal in proposals),
            original=self._original,
            selected=self._selected,
            usage=self._summarize_usage(),
        )

    async def _select_prompt(self) -> None:
        evaluator, case_ids = self._evaluator, self._splits.validation
        prompt = await self._search.find_best_prompt()
        if prompt != evaluator.original_prompt:
            self._original = await evaluator.summarize_prompt(evaluator.original_prompt, case_ids)
            self._selected = await evaluator.summarize_prompt(prompt, case_ids)
            self._adapted_prompt = prompt

    def _summarize_usage(self) -> SearchUsage:
        judge_spend = self._executor.judge_spend
        spends_by_role = {
            "target": self._evaluator.model_spends,
            "judge": [judge_spend] if judge_spend else [],
            "proposer": [self._proposer_caller.model_spend],
        }
        fields: dict[str, float | None] = {}
        for role, spends in spends_by_role.items():
            fields[f"{role}_calls"] = sum(spend.call_count for spend in spends)
            fields[f"{role}_usd"] = sum_spent_usd(spends)
        return SearchUsage.model_validate(fields)

    async def _report_progress(self, on_progress: ProgressCallback) -> None:
        while True:
            completed_count = self._evaluator.completed_count
            billed_count = sum(spend.call_count for spend in self._evaluator.model_spends)
            on_progress(
                Progress(
                    self._search.max_call_count,
                    completed_count,
                    max(completed_count - billed_count, 0),
                    sum_spent_usd(self._executor.budget.model_spends),
                )
            )
            await asyncio.sleep(PROGRESS_INTERVAL_S)
