"""Labelling of one stored comparison: what to label next, saving labels, and the new verdict."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import polars as pl

from upgrade_pipeline.comparison.explanation.reports import add_patterns
from upgrade_pipeline.comparison.flip_details import add_flip_details
from upgrade_pipeline.comparison.labels import AnswerPairs
from upgrade_pipeline.comparison.publishing import write_reports
from upgrade_pipeline.config.schema.policy import Policy
from upgrade_pipeline.datasets.cases.loading import load_dataset
from upgrade_pipeline.decision.candidate import CandidateComparison
from upgrade_pipeline.decision.criteria import DecisionContext
from upgrade_pipeline.decision.imputation import OBSERVED
from upgrade_pipeline.decision.label_correction import LabelCorrection
from upgrade_pipeline.decision.label_sampling import LabelledPairs
from upgrade_pipeline.decision.verdict import build_report
from upgrade_pipeline.domain.case import build_cases_frame
from upgrade_pipeline.domain.label import HumanLabel
from upgrade_pipeline.domain.metric import EffectEstimate
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.domain.results import BASELINE, TEXT_REFERENCE
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.comparisons import find_comparison

LabelKind = Literal["pass_fail", "graded", "pairwise"]


class Answer(NamedTuple):
    label_id: str
    arm: str
    text: str


class Task(NamedTuple):
    """One case to label. `inputs` and `reference` are JSON, and `answers` are in random order."""

    case_id: str
    inputs: str | None
    reference: str | None
    answers: list[Answer]


class Progress(NamedTuple):
    """It does not say which way the verdict leans, which would bias the person who labels."""

    labelled_count: int
    pending_count: int
    required_count: int | None
    """The further labelled cases that would settle the verdict. None if all would not."""


class LabelSession:
    def __init__(
        self, project: Project, comparison_id: str | None = None, arm: str | None = None
    ) -> None:
        """Open `arm` of `comparison_id`, by default the latest comparison's recommended arm."""
        self._project = project
        self._stored = find_comparison(project.store, comparison_id)
        self.report = report = self._stored.load_report()
        if report.halt:
            raise UsageError(
                f"Comparison {report.comparison_id} was halted, so labels cannot give it a "
                "verdict. Run it again: only the missing calls are paid for."
            )
        arms = {candidate.arm: candidate for candidate in report.candidate_arms}
        self._arm = arm or report.recommended
        if self._arm not in arms:
            raise UsageError(
                f'Comparison {report.comparison_id} has no candidate "{arm}". '
                f"{suggest_closest_name(self._arm, arms)}"
            )
        self._policy = _restore_policy(report, project.config)
        self.spec = self._policy.resolve_metric(self._policy.primary)
        results = self._stored.load_results(report)
        self.pairs = AnswerPairs(results, report, self.spec)
        self._comparison = CandidateComparison(
            arms[self._arm],
            results,
            DecisionContext(self._policy, report),
            may_be_partial=report.stopped_early,
        )
        self._paired: tuple[list[HumanLabel], LabelledPairs] | None = None

    @property
    def kind(self) -> LabelKind:
        if self.pairs.is_pairwise:
            return "pairwise"
        return "pass_fail" if self._comparison.scores[0].pass_fail else "graded"

    def load_labels(self) -> list[HumanLabel]:
        return self._project.labels.load_labels(self._stored.id)

    def save_labels(self, labels: Sequence[HumanLabel]) -> None:
        self._project.labels.append_labels(labels)

    def list_tasks(self, count: int) -> list[Task]:
        """Return the next `count` cases, each with only the answers that still need a label."""
        for arm in {BASELINE, self._arm}.intersection(self.pairs.list_textless_arms()):
            raise UsageError(
                f"Comparison {self._stored.id} stores no answers of its {arm}, so there is nothing "
                "to label. Recorded results need an `answer` column, and a promoted baseline has "
                "to be named by its model in the config."
            )
        labels = self.load_labels()
        case_ids = self._pair_labels(labels).list_pending_cases()[:count]
        labelled_ids = {label.label_id for label in labels if label.status == "labelled"}
        texts = {arm: self.pairs.load_answers(arm, case_ids) for arm in (BASELINE, self._arm)}
        rows = self._load_cases(case_ids).join(
            self.pairs.frame.filter(arm=self._arm), "example_id", maintain_order="left"
        )
        tasks = []
        for row in rows.iter_rows(named=True):
            sides = [(row["baseline_id"], BASELINE), (row["candidate_id"], self._arm)]
            answers = [
                Answer(label_id, arm, texts[arm][row["example_id"]])
                for label_id, arm in (reversed(sides) if row["is_candidate_first"] else sides)
                if label_id and label_id not in labelled_ids
            ]
            tasks.append(Task(row["example_id"], row["inputs"], row["reference"], answers))
        return tasks

    def measure_progress(self) -> Progress:
        pairs = self._pair_labels(self.load_labels())
        if self._uncorrected is None or not pairs.build_sample().scores.size:
            return Progress(0, 0, None)
        correction = LabelCorrection(pairs, self._uncorrected, self._comparison.criteria)
        return Progress(
            correction.sample.label_count,
            len(pairs.list_pending_cases()),
            correction.estimate_additional_labels(),
        )

    def update_report(self) -> Report:
        """Decide the comparison again with the stored labels, and replace its report."""
        results = self.pairs.attach_labels(self.load_labels())
        report = build_report(
            results, self._policy, self.report, self._project.releases.load_state()
        )
        report = add_patterns(add_flip_details(report, results), results)
        self._stored.save_report(report)
        self._project.labels.sync_table()
        write_reports(self._project, report, results)
        return report

    def _pair_labels(self, labels: list[HumanLabel]) -> LabelledPairs:
        if self._paired is None or self._paired[0] != labels:
            self._paired = labels, self._comparison.pair_labels(self.pairs.join_labels(labels))
        return self._paired[1]

    @cached_property
    def _uncorrected(self) -> EffectEstimate | None:
        comparison = self._comparison
        sample = OBSERVED.build_sample(comparison.scores[0], comparison.case_index)
        return sample.estimate_effect(comparison.criteria.get_tail(self.spec)) if sample.n else None

    def _load_cases(self, case_ids: Sequence[str]) -> pl.DataFrame:
        ids = pl.DataFrame({"example_id": case_ids}, {"example_id": pl.String})
        cases = self._cases.select("example_id", "inputs", "reference", *TEXT_REFERENCE)
        rows = ids.join(cases, "example_id", "left", maintain_order="left")
        return self.pairs.results.load_case_text(rows)

    @cached_property
    def _cases(self) -> pl.DataFrame:
        """The comparison's cases, or the dataset's if recorded results came without inputs."""
        cases, project = self.pairs.results.cases, self._project
        if cases["inputs"].count() or cases["text_part"].count() or not project.config.dataset:
            return cases
        return build_cases_frame(list(load_dataset(project, project.store).cases))


def _restore_policy(report: Report, policy: Policy) -> Policy:
    """Return `policy` with the roles, margin and mode of `report`, which options may have set."""
    results = report.best.metrics
    metrics = {
        "primary": results[0].name,
        "guardrails": [metric.name for metric in results if metric.role == "guardrail"],
        "tracked": [metric.name for metric in results if metric.role == "tracked"],
        "lower_is_better": [metric.name for metric in results if metric.lower_is_better],
        "ranges": {metric.name: metric.range for metric in results if not metric.unit_range},
    }
    decision = {
        "primary_margin": -(results[0].spec.margin or 0),
        "caveats_block": report.caveats_block,
    }
    sections = {
        "metrics": policy.metrics.model_copy(update=metrics),
        "decision": policy.decision.model_copy(update=decision),
    }
    return policy.model_copy(update=sections).override_decision(
        mode=report.mode, objective=report.objective
    )
