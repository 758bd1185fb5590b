"""Scores prompts on the train and validation splits, with the runner of a comparison."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import polars as pl

from upgrade_pipeline.comparison.arm_calls import ArmCaller
from upgrade_pipeline.comparison.arms import ArmPlanner, PlannedArm, format_cache_scope
from upgrade_pipeline.comparison.candidates import resolve_candidates
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.comparison.runner import ComparisonRunner
from upgrade_pipeline.datasets.cases.spool import CaseSpool
from upgrade_pipeline.decision.metric_names import check_deciding_metrics
from upgrade_pipeline.decision.scores import complete_scores
from upgrade_pipeline.domain.adaptation import ValidationResult
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.case import Case, build_cases_frame
from upgrade_pipeline.domain.results import Results
from upgrade_pipeline.errors import HaltReason, NoVerdictError
from upgrade_pipeline.evaluators.scorer import Scorer
from upgrade_pipeline.execution.budget import ModelSpend


@dataclass(frozen=True)
class Outcome:
    """One arm's result on one case."""

    score: float
    """From 0 to 1. The primary metric has half of the weight, and the guardrails the rest."""
    cost_usd: float | None


def select_cases(plan: Plan, case_ids: Collection[str]) -> Plan:
    """Return `plan` with only the cases in `case_ids`."""
    selected_ids = set(case_ids)
    is_selected = pl.col("example_id").is_in(selected_ids)
    entries = enumerate(plan.cases.entries)
    return replace(
        plan,
        cases=CaseSpool(plan.cases[index] for index, entry in entries if entry.id in selected_ids),
        case_frame=plan.case_frame.filter(is_selected),
        recorded_calls=plan.recorded_calls.filter(is_selected),
        recorded_scores=plan.recorded_scores.filter(is_selected),
    )


class PromptEvaluator:
    """Calls the first repeat of each case, under the cache keys that `run` uses."""

    def __init__(self, plan: Plan, scorer: Scorer) -> None:
        """`plan` has the baseline and one candidate."""
        self._plan = plan
        self._scorer = scorer
        self._case_indices = {case.id: index for index, case in enumerate(plan.cases.entries)}
        self._planner = ArmPlanner(plan.project, None)
        (self._arm_config,) = resolve_candidates(plan.project, plan.request).values()
        baseline, self._candidate = plan.arms
        self.original_prompt = self._candidate.settings.prompt
        self._baseline_caller = self._create_caller(baseline)
        self._callers = {self.original_prompt: self._create_caller(self._candidate)}
        self._requested_calls: set[tuple[str, str]] = set()
        self._runner: ComparisonRunner | None = None
        self._earlier_count = 0

    @property
    def requested_count(self) -> int:
        """The distinct calls so far, cached or not, so that a resumed search stops identically."""
        return len(self._requested_calls)

    @property
    def completed_count(self) -> int:
        """`requested_count`, less the calls that are still pending."""
        recorded_count = self._plan.recorded_calls.height
        round_count = self._runner.completed_count - recorded_count if self._runner else 0
        return min(self._earlier_count + round_count, self.requested_count)

    @property
    def model_spends(self) -> list[ModelSpend]:
        return [caller.model_spend for caller in (self._baseline_caller, *self._callers.values())]

    def read_case(self, case_id: str) -> Case:
        return self._plan.cases[self._case_indices[case_id]]

    async def compare_with_baseline(self, case_ids: Sequence[str]) -> Results:
        """Return the results of the baseline and of the original prompt on `case_ids`."""
        callers = [self._baseline_caller, self._callers[self.original_prompt]]
        results = await self._run_calls(callers, case_ids)
        check_deciding_metrics(results, self._plan.project.config)
        return replace(results, cases=build_cases_frame(list(map(self.read_case, case_ids))))

    async def evaluate_prompt(self, prompt: str, case_ids: Sequence[str]) -> Results:
        if prompt not in self._callers:
            arm = self._planner.plan_arm(self._candidate.name, self._arm_config, prompt_text=prompt)
            scope = format_cache_scope(arm.record.fingerprint)
            self._callers[prompt] = self._create_caller(replace(arm, cache_scope=scope))
        return await self._run_calls([self._callers[prompt]], case_ids)

    def compute_outcomes(self, results: Results, arm: str | None = None) -> dict[str, Outcome]:
        """Return the outcome of `arm`, by default the candidate, for each case in `results`."""
        config, arm = self._plan.project.config, arm or self._candidate.name
        specs = {name: config.resolve_metric(name) for name in config.metrics.decision_metrics}
        costs = dict(results.calls.filter(arm=arm).select("example_id", "cost_usd").iter_rows())
        scores: dict[str, dict[str, float]] = {case_id: {} for case_id in costs}
        rows = results.scores.filter(
            pl.col("metric").is_in(list(specs)), pl.col("status") != "not_applicable", arm=arm
        )
        for case_id, metric, score in rows.select("example_id", "metric", "score").iter_rows():
            # An evaluator error is the worst score, so that unreadable answers cannot win.
            scores[case_id][metric] = 0 if score is None else specs[metric].normalize_scores(score)
        return {
            case_id: Outcome(_combine_scores(scores[case_id], config.primary), cost_usd)
            for case_id, cost_usd in costs.items()
        }

    async def summarize_prompt(self, prompt: str, case_ids: Sequence[str]) -> ValidationResult:
        outcomes = self.compute_outcomes(await self.evaluate_prompt(prompt, case_ids)).values()
        costs = [outcome.cost_usd for outcome in outcomes if outcome.cost_usd is not None]
        return ValidationResult(
            score=fmean(outcome.score for outcome in outcomes),
            cost_per_query=fmean(costs) if costs else None,
        )

    def _create_caller(self, arm: PlannedArm) -> ArmCaller:
        return ArmCaller(self._plan, arm, self._scorer.executor, arm.cache_scope)

    async def _run_calls(self, callers: list[ArmCaller], case_ids: Sequence[str]) -> Results:
        plan = replace(self._plan, arms=[caller.arm for caller in callers])
        self._runner = runner = ComparisonRunner(plan, callers, self._scorer)
        self._earlier_count = self.requested_count
        unique_ids = list(dict.fromkeys(case_ids))  # gepa pads a minibatch with duplicates.
        for caller in callers:
            caller.cache.rebuild_index()  # The index omits the calls made since it was built.
            self._requested_calls |= {(caller.cache.scope, case_id) for case_id in unique_ids}
        await runner.run_calls(
            [CallKey(caller.name, case_id, 0) for case_id in unique_ids for caller in callers]
        )
        results = runner.collect_results()
        # A promoted baseline adds its recorded rows for every case and repeat.
        is_requested = (
            pl.col("arm").is_in([caller.name for caller in callers])
            & pl.col("example_id").is_in(unique_ids)
            & (pl.col("repeat") == 0)
        )
        results = replace(
            results,
            calls=results.calls.filter(is_requested),
            scores=results.scores.filter(is_requested),
        )
        _raise_on_outage(results)
        return replace(results, scores=complete_scores(results, plan.project.config))


def _combine_scores(scores: dict[str, float], primary: str) -> float:
    """Return 1 if no metric applies, since such a case has nothing to repair."""
    guardrails = [score for metric, score in scores.items() if metric != primary]
    parts = [scores[primary]] if primary in scores else []
    return fmean([*parts, fmean(guardrails)] if guardrails else parts or [1])


def _raise_on_outage(results: Results) -> None:
    """Raise if a call is missing: a guessed score would change the path of a resumed search."""
    if errors := results.calls.filter(status="missing")["error"].to_list():
        raise NoVerdictError(
            f"{len(errors)} of {results.calls.height} calls of the prompt search were lost to an "
            f"outage. Rerun to continue; completed calls are cached. The first error: {errors[0]}",
            reason=HaltReason.OUTAGE,
            cause=errors[0],
        )
