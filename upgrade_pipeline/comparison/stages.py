"""The stages of a comparison. They exchange data through storage, so each can be a Dagster step."""

from dataclasses import replace

import polars as pl

from upgrade_pipeline.comparison.continuation import Partition, plan_continuation
from upgrade_pipeline.comparison.explanation.reports import add_patterns
from upgrade_pipeline.comparison.flip_details import add_flip_details
from upgrade_pipeline.comparison.labels import attach_labels
from upgrade_pipeline.comparison.planning import Plan, build_plan
from upgrade_pipeline.comparison.request import RunRequest
from upgrade_pipeline.comparison.session import ProgressCallback, run_session
from upgrade_pipeline.decision.scores import complete_scores
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import CALL_KEY, CALLS, SCORES, Results
from upgrade_pipeline.errors import NoVerdictError, UsageError
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.comparisons import StoredComparison
from upgrade_pipeline.storage.journal import Journal
from upgrade_pipeline.storage.snapshots import save_snapshot
from upgrade_pipeline.user_code.dependencies import record_verdict
from upgrade_pipeline.user_code.git import resolve_commit


class ArmRun(Record):
    arm: str
    repeat: int
    calls: int
    planned: int
    stopped: str | None
    """Why `calls` is less than `planned`."""
    cached: int
    failed: int
    cost_usd: float | None


class Comparison:
    def __init__(self, project: Project, comparison_id: str) -> None:
        self.project = project
        self.stored = StoredComparison(project.store, comparison_id)
        self._plan: Plan | None = None
        self._results: Results | None = None

    @property
    def provenance(self) -> Provenance:
        return self.stored.load_record("provenance", Provenance)

    def create_snapshot(
        self, request: RunRequest, dataset_version: str | None = None
    ) -> Provenance:
        """Validate `request`, then store it with the dataset snapshot and the provenance.

        `dataset_version` names a stored snapshot to compare on, in place of the configured dataset.
        """
        if self.stored.has_record("provenance"):
            return self.provenance
        request = self._resolve_refs(request)
        self._plan = plan = build_plan(self.project, request, self.stored.id, dataset_version)
        provenance = plan.build_provenance()
        self.stored.save_record("request", request)
        self.stored.save_record("provenance", provenance)
        texts = map(plan.cases.read_text, range(len(plan.cases)))
        save_snapshot(self.project.store, plan.dataset_version, plan.case_frame, texts)
        return provenance

    async def run_missing_calls(
        self, partition: Partition | None = None, on_progress: ProgressCallback = lambda _: None
    ) -> None:
        """Execute and score the missing calls of `partition`, by default of all partitions."""
        plan, provenance = self._load_plan(), self.provenance
        has_results, continuation = self.stored.has_results, None
        if has_results or partition:
            continuation = plan_continuation(plan, provenance, self.load_results(), partition)
            if not continuation.call_keys and (partition or not provenance.halt):
                return
        outcome = await run_session(plan, provenance, continuation, on_progress)
        scores = complete_scores(
            outcome.results, plan.project.config, marks_absent_calls=not outcome.early_stop
        )
        results = replace(outcome.results, scores=scores)
        if has_results:
            results = replace(
                results,
                calls=results.calls.join(
                    outcome.new_calls, CALL_KEY, "semi", maintain_order="left"
                ),
                scores=results.scores.join(
                    outcome.new_calls, CALL_KEY, "semi", maintain_order="left"
                ),
            )
        revision = provenance.revision + 1 if has_results else 0
        self.stored.append_results(results, revision)
        updates = {
            **{
                name: getattr(outcome, name)
                for name in ("calls", "spend", "early_stop", "halt", "arm_halts", "arms", "reuse")
            },
            "evaluators": plan.evaluators.versions,
            "evaluator_dependencies": outcome.evaluator_dependencies,
            "judge": plan.judge,
            "revision": revision,
        }
        self.stored.save_record("provenance", provenance.model_copy(update=updates))
        self._results = None

    def summarize_partitions(self) -> list[ArmRun]:
        cost = pl.col("cost_usd").filter(status="ok")
        runs = (
            self.load_results()
            .calls.group_by("arm", "repeat", maintain_order=True)
            .agg(
                calls=pl.len(),
                cached=pl.col("cached").sum(),
                failed=(pl.col("status") != "ok").sum(),
                cost_usd=pl.when(cost.null_count() == 0).then(cost.sum()),
            )
        )
        planned_count, provenance = self.load_results().cases.height, self.provenance
        arm_runs = []
        for row in runs.iter_rows(named=True):
            halt = provenance.arm_halts.get(row["arm"], provenance.halt)
            reason = halt.message if halt else "Stopped early." if provenance.early_stop else None
            stopped = reason if row["calls"] < planned_count else None
            arm_runs.append(ArmRun(**row, planned=planned_count, stopped=stopped))
        return arm_runs

    def count_scores(self) -> dict[str, int]:
        """Return the number of scores by status, and the number of judge calls."""
        status_counts = dict(self.load_results().scores["status"].value_counts().iter_rows())
        return {"judge_calls": self.provenance.calls.judge, **status_counts}

    def compute_verdict(self) -> Report:
        """Compute the verdict from the stored results, save the report and return it."""
        plan, provenance, results = self._load_plan(), self.provenance, self.load_results()
        if not self.stored.has_results:
            raise UsageError(
                f"Comparison {self.stored.id} has no results. Materialize judge_scores first."
            )
        if provenance.halt and self.stored.has_report and provenance.revision:
            # The earlier report stands until the added calls can give a verdict of their own.
            raise NoVerdictError(provenance.halt.message)
        config, labels = plan.project.config, self.project.labels.load_labels()
        results = attach_labels(results, provenance, config.resolve_metric(config.primary), labels)
        report = build_report(results, config, provenance, plan.release_state)
        report = add_patterns(add_flip_details(report, results), results)
        self.stored.save_report(report)
        if report.verdict != "incomplete":
            with Journal(self.project.store) as journal:
                for arm in plan.arms:
                    record_verdict(journal, arm.cache_scope)
        return report

    def load_results(self) -> Results:
        """Return all stored results, which are empty before the first call."""
        if not self.stored.has_results:
            return Results(self._load_plan().case_frame, CALLS.to_frame(), SCORES.to_frame())
        if self._results is None:
            self._results = self.stored.load_results(self.provenance)
        return self._results

    def _resolve_refs(self, request: RunRequest) -> RunRequest:
        """Resolve the refs in `request` to commits, as a branch can move during a comparison."""
        refs = request.model_dump(include={"baseline_ref", "candidate_ref"}, exclude_none=True)
        commits = {
            name: resolve_commit(self.project.original_root, ref) for name, ref in refs.items()
        }
        return request.model_copy(update=commits)

    def _load_plan(self) -> Plan:
        if self._plan is None:
            provenance = self.provenance
            plan = build_plan(
                self.project,
                load_run_request(self.stored),
                self.stored.id,
                provenance.dataset_version,
            )
            current_identity = (
                [arm.record.fingerprint for arm in plan.arms],
                plan.project.config.repeats,
            )
            if current_identity != (
                [arm.fingerprint for arm in provenance.arms],
                provenance.repeats,
            ):
                raise UsageError(
                    "The arms, their code or their prompts have changed since comparison "
                    f"{self.stored.id} began. Start a new one: unaffected calls remain cached."
                )
            self._plan = plan
        return self._plan


def load_run_request(stored: StoredComparison) -> RunRequest:
    return stored.load_record("request", RunRequest)
