"""One runner session: its call rounds, pairwise judging, latency sampling and total cost."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from upgrade_pipeline.comparison.arm_calls import ArmCaller
from upgrade_pipeline.comparison.call_cache import RECORDED_SESSION
from upgrade_pipeline.comparison.continuation import Continuation
from upgrade_pipeline.comparison.fresh_sample import FreshSampler, list_journaled_sessions
from upgrade_pipeline.comparison.pairwise import judge_pairs
from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.comparison.promoted_baseline import list_evaluator_dependencies
from upgrade_pipeline.comparison.reuse import check_isolation, summarize_reuse
from upgrade_pipeline.comparison.runner import ComparisonRunner
from upgrade_pipeline.comparison.scheduling import (
    build_scheduler,
    shuffle_case_ids,
)
from upgrade_pipeline.decision.latency import compare_latency
from upgrade_pipeline.decision.scheduler import interleave_arms
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.call import CallKey, Progress
from upgrade_pipeline.domain.provenance import (
    Arm,
    ArmReuse,
    CallCounts,
    EarlyStop,
    Halt,
    Provenance,
    Spend,
)
from upgrade_pipeline.domain.results import CALL_KEY, LATENCIES, Results
from upgrade_pipeline.errors import NoVerdictError
from upgrade_pipeline.evaluators.registry import Evaluators
from upgrade_pipeline.evaluators.scorer import Scorer
from upgrade_pipeline.execution.budget import sum_spent_usd
from upgrade_pipeline.execution.executor import Executor, open_executor
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.user_code.dependencies import compute_dependency_digest
from upgrade_pipeline.user_code.loader import enter_project_directory
from upgrade_pipeline.user_code.runtime import Entry

LATENCY_SAMPLE_SIZE = 60
PROGRESS_INTERVAL_S = 0.2

type ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class SessionResult:
    results: Results
    """With the rows that a continuation started from."""
    new_calls: pl.DataFrame
    """The keys of the calls that this session completed."""
    calls: CallCounts
    spend: Spend
    early_stop: EarlyStop | None
    halt: Halt | None
    arm_halts: dict[str, Halt]
    arms: list[Arm]
    reuse: list[ArmReuse]
    evaluator_dependencies: list[Entry] | None


async def run_session(
    plan: Plan,
    provenance: Provenance,
    continuation: Continuation | None,
    on_progress: ProgressCallback,
) -> SessionResult:
    """Run the calls of `continuation`, or else those that the scheduler of `plan` selects."""
    project, request = plan.project, plan.request
    with enter_project_directory(project.root):
        async with open_executor(
            project,
            project.store,
            max_spend=request.max_spend,
            max_calls=request.max_calls,
            batch=request.batch,
        ) as executor:
            return await _Session(plan, provenance, continuation, executor).run_comparison(
                on_progress
            )


class _Session:
    def __init__(
        self,
        plan: Plan,
        provenance: Provenance,
        continuation: Continuation | None,
        executor: Executor,
    ) -> None:
        self._plan = plan
        self._provenance = provenance
        self._continuation = continuation
        self._config = plan.project.config
        self._executor = executor
        self._scorer = Scorer(plan.project, plan.evaluators, executor)
        for function in plan.evaluators.list_cached_functions() if plan.request.no_cache else ():
            function.discard_cache("--no-cache replaced them")
        self._arms = [ArmCaller(plan, arm, executor, arm.cache_scope) for arm in plan.arms]
        self._runner = ComparisonRunner(plan, self._arms, self._scorer)
        self._sampler = FreshSampler(plan, self._scorer)
        self._latency_callers: list[ArmCaller] = []

    async def run_comparison(self, on_progress: ProgressCallback) -> SessionResult:
        results = halt = None
        progress_task = asyncio.create_task(self._report_progress(on_progress))
        try:
            while True:
                results = await self._run_rounds()
                results = replace(results, preferences=await self._judge_preferences(results))
                results = replace(results, latencies=await self._sample_latencies(results))
                if await self._verify_cache(results):
                    break
                self._restart_rounds()
                results = None
        except NoVerdictError as error:
            halt = Halt.from_error(error)
        finally:
            progress_task.cancel()
        self._runner.result_writer.flush_text()
        return self._build_result(results or self._collect_results(), halt)

    async def _run_rounds(self) -> Results:
        plan, runner = self._plan, self._runner
        if self._scorer.judge and plan.judge:
            await self._scorer.judge.verify_config()
        if self._continuation:
            await runner.run_calls(self._continuation.call_keys)
            self._continuation.raise_if_partial()
            return self._collect_results()
        scheduler = build_scheduler(plan, self._provenance, runner.isolation.halts)
        while call_keys := scheduler.select_calls(results := runner.collect_results()):
            await runner.run_calls(call_keys)
        return results

    async def _verify_cache(self, results: Results) -> bool:
        """Return False if cached results that would support a Ship have been discarded as stale."""
        for arm in self._arms:
            check_isolation(arm.arm, self._list_dependencies(arm, results) or ())
        sampler, functions = self._sampler, self._plan.evaluators.list_cached_functions()
        is_verified = all(function.is_verified for function in functions) and not any(
            sampler.list_unverified_sessions(arm, results) for arm in self._arms
        )
        if is_verified or not self._would_ship(results):
            return True
        are_scores_valid = all([await function.verify_cache() for function in functions])
        return are_scores_valid and await sampler.verify_arms(self._arms, results)

    def _would_ship(self, results: Results) -> bool:
        plan = self._plan
        if plan.project.labels.load_labels():
            return True  # Human labels may lift a block.
        provenance = self._provenance.model_copy(
            update={
                "early_stop": self._find_early_stop(results),
                "halt": None,
                "arm_halts": self._runner.isolation.halts,
                "evaluators": plan.evaluators.versions,
                "arms": self._build_arm_records(results),
            }
        )
        report = build_report(results, self._config, provenance, plan.release_state)
        return report.verdict in ("ship", "ship_with_caveats")

    def _restart_rounds(self) -> None:
        for arm in self._arms:
            arm.cache.rebuild_index()
        if self._continuation:
            all_keys = map(
                CallKey._make, self._collect_results().calls.select(CALL_KEY).iter_rows()
            )
            self._continuation = replace(self._continuation, call_keys=list(all_keys))
        self._runner = ComparisonRunner(self._plan, self._arms, self._scorer)

    def _list_dependencies(self, arm: ArmCaller, results: Results) -> list[Entry] | None:
        return arm.cache.dependency_log.list_entries(list_journaled_sessions(results, arm.name))

    def _build_arm_records(self, results: Results) -> list[Arm]:
        records = []
        for arm in self._arms:
            record, entries = arm.arm.record, self._list_dependencies(arm, results)
            if not record.release:
                digest = (
                    None
                    if entries is None
                    else compute_dependency_digest(entries, arm.arm.target.runtime)
                )
                record = record.model_copy(update={"dependency_digest": digest})
            records.append(record)
        return records

    def _summarize_reuse(self, arm: ArmCaller, results: Results) -> ArmReuse:
        sessions = results.calls.filter(
            "cached", pl.col("session") > RECORDED_SESSION, arm=arm.name
        )["session"]
        samplers = [caller for caller in self._sampler.callers if caller.name == arm.name]
        return summarize_reuse(
            self._plan,
            arm.arm,
            arm.cache,
            self._executor.journal,
            sessions.to_list(),
            has_new_calls=arm.model_spend.call_count > 0,
            checked_count=sum(caller.model_spend.call_count for caller in samplers),
        )

    def _find_early_stop(self, results: Results) -> EarlyStop | None:
        used_count = results.calls.height
        # The calls that a halted arm lacks were not skipped by a scheduler.
        halted_arms = list(self._runner.isolation.halts)
        halted_count = len(halted_arms) * len(self._plan.cases) * self._config.repeats
        scheduled_count = used_count - results.calls["arm"].is_in(halted_arms).sum()
        if scheduled_count >= self._plan.planned_call_count - halted_count:
            return None
        return EarlyStop(
            examples_seen=results.calls["example_id"].n_unique(),
            examples=len(self._plan.cases),
            calls_used=used_count,
            calls_left=self._plan.planned_call_count - used_count,
        )

    def _collect_results(self) -> Results:
        results = self._runner.collect_results()
        return self._continuation.merge_results(results) if self._continuation else results

    async def _judge_preferences(self, results: Results) -> pl.DataFrame | None:
        pairwise, judge = self._config.behavior.pairwise, self._scorer.judge
        if not (judge and pairwise.enabled):
            return None
        cases, seed = self._plan.cases, self._config.decision.seed
        return await judge_pairs(
            judge, cases, results, sample_size=pairwise.sample or len(cases), seed=seed
        )

    async def _sample_latencies(self, results: Results) -> pl.DataFrame | None:
        """Sample latencies again if the latency gate would compare different sessions."""
        plan = self._plan
        if self._config.gates.max_p95_increase is None or all(
            compare_latency(results, arm.name).comparable for arm in plan.arms[1:]
        ):
            return None
        # Cache the sample under this exact set of arms, so that reruns cannot resample until the
        # gate passes.
        arm_set_hash = compute_content_hash([arm.cache_scope for arm in plan.arms])
        arms = [
            ArmCaller(plan, arm, self._executor, f"{arm.cache_scope} beside {arm_set_hash}")
            for arm in plan.arms
        ]
        self._latency_callers += arms
        case_ids = shuffle_case_ids(plan)
        case_repeats = [
            (case_ids[position % len(case_ids)], position // len(case_ids))
            for position in range(LATENCY_SAMPLE_SIZE)
        ]
        live_plan = plan.drop_recorded_results()
        latency_runner = ComparisonRunner(
            live_plan, arms, Scorer(plan.project, Evaluators(plan.project, []), self._executor)
        )
        await latency_runner.run_calls(interleave_arms([arm.name for arm in arms], case_repeats))
        return latency_runner.collect_results().calls.select(list(LATENCIES)).drop_nulls()

    async def _report_progress(self, on_progress: ProgressCallback) -> None:
        continuation = self._continuation
        total_count = len(continuation.call_keys) if continuation else self._plan.planned_call_count
        while True:
            runner = self._runner
            spent_usd = sum_spent_usd(self._executor.budget.model_spends)
            on_progress(
                Progress(
                    total_count,
                    runner.completed_count,
                    runner.cached_count,
                    spent_usd,
                    runner.is_waiting,
                )
            )
            await asyncio.sleep(PROGRESS_INTERVAL_S)

    def _build_result(self, results: Results, halt: Halt | None) -> SessionResult:
        callers = [*self._arms, *self._sampler.callers, *self._latency_callers]
        target_spends = [caller.model_spend for caller in callers]
        judge_spends = [self._executor.judge_spend] if self._executor.judge_spend else []
        judge_calls, judge_usd = (
            sum(model_spend.call_count for model_spend in judge_spends),
            sum_spent_usd(judge_spends),
        )
        return SessionResult(
            results,
            self._runner.result_writer.build_calls_frame().select(CALL_KEY),
            CallCounts(
                planned=self._plan.planned_call_count,
                target=sum(model_spend.call_count for model_spend in target_spends),
                judge=judge_calls,
                cached=self._runner.cached_count,
            ),
            Spend(
                target_usd=sum_spent_usd(target_spends),
                judge_usd=judge_usd,
                per_judge_call_usd=judge_usd / judge_calls if judge_usd and judge_calls else None,
            ),
            None if halt else self._find_early_stop(results),
            halt,
            self._runner.isolation.halts,
            self._build_arm_records(results),
            [self._summarize_reuse(arm, results) for arm in self._arms],
            list_evaluator_dependencies(self._plan.evaluators),
        )
