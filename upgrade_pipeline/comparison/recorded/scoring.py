"""Score recorded answers with a project's evaluators and judge."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from upgrade_pipeline.comparison.recorded.calls import fill_refusal_flags
from upgrade_pipeline.comparison.result_writer import FrameBuilder
from upgrade_pipeline.datasets.cases.loading import load_dataset
from upgrade_pipeline.domain.case import (
    build_cases_frame,
    compute_dataset_version,
    parse_cases_frame,
)
from upgrade_pipeline.domain.provenance import CallCounts, Provenance, Spend
from upgrade_pipeline.domain.results import SCORES, Results
from upgrade_pipeline.evaluators.registry import Evaluators
from upgrade_pipeline.evaluators.scorer import Scorer, open_scorer
from upgrade_pipeline.execution.budget import sum_spent_usd
from upgrade_pipeline.project import Project
from upgrade_pipeline.user_code.loader import enter_project_directory

_AnswerRow = tuple[str, str, int, str]
"""(arm, case id, repeat, answer text)."""


def select_evaluators(project: Project, metrics: Collection[str]) -> list[str]:
    """Return the names of the evaluators in `project` that may produce any of `metrics`."""
    with enter_project_directory(project.root):
        evaluators_by_name = {
            name: Evaluators(project, [name]) for name in project.config.evaluators
        }
    return [
        name
        for name, evaluator in evaluators_by_name.items()
        if any(map(evaluator.can_produce_metric, metrics))
    ]


async def score_answers(
    project: Project, evaluator_names: list[str], results: Results, provenance: Provenance
) -> tuple[Results, Provenance]:
    """Add scores from `evaluator_names` and refusal flags to `results`, keeping recorded values."""
    if evaluator_names:
        results = replace(results, cases=_resolve_cases(project, results.cases))
    # Inputs may be null when only the refusal classifier runs, since it does not read the case.
    cases = {case.id: case for case in parse_cases_frame(results.cases.fill_null("{}"))}
    successful_calls = results.calls.filter(status="ok")
    # A table stores an empty answer as a null cell.
    answers = successful_calls.select("arm", "example_id", "repeat", pl.col("answer").fill_null(""))
    score_rows = FrameBuilder(SCORES, " ".join(SCORES))

    async with open_scorer(project, project.store, evaluator_names) as scorer:
        scorer.evaluators.validate_cases(list(cases.values()))

        async def score_answer(row: _AnswerRow) -> None:
            arm, example_id, repeat, text = row
            for score in await scorer.score_output(cases[example_id], {"answer": text}):
                score_rows.append_row((arm, example_id, repeat, *score))

        failed_calls = results.calls.filter(pl.col("status") != "ok")
        for key in failed_calls.select("arm", "example_id", "repeat").iter_rows():
            for score in scorer.score_failure(cases[key[1]]):
                score_rows.append_row((*key, *score))
        concurrency = project.config.concurrency
        await scorer.executor.map_concurrently(score_answer, answers.rows(), concurrency)
    new_scores = score_rows.build_frame().join(results.scores, on="metric", how="anti")
    calls = fill_refusal_flags(results.calls, scorer.evaluators.is_refusal)
    scored_results = replace(results, calls=calls, scores=pl.concat([results.scores, new_scores]))
    return scored_results, _add_scoring_provenance(scorer, provenance, results.cases)


def _resolve_cases(project: Project, recorded_cases: pl.DataFrame) -> pl.DataFrame:
    """Return cases with inputs and references, from `recorded_cases` or else from the dataset."""
    has_inputs = recorded_cases["inputs"].null_count() == 0
    if has_inputs and (
        project.config.dataset is None or (recorded_cases["reference"] != "{}").any()
    ):
        return recorded_cases
    if project.config.dataset is None:
        raise project.build_config_error(
            "dataset",
            "the results hold answers but no inputs, so they cannot be scored. Name the "
            "dataset that they were run on, or add `inputs` and `expected` columns to them.",
        )
    dataset_cases = {case.id: case for case in load_dataset(project, project.store).cases}
    if missing_ids := [
        case_id for case_id in recorded_cases["example_id"] if case_id not in dataset_cases
    ]:
        raise project.build_config_error(
            "dataset",
            f'it has no case "{missing_ids[0]}", so that recorded answer cannot be scored. Name '
            "the "
            "dataset that the results were run on.",
        )
    return build_cases_frame(
        [
            replace(
                case := dataset_cases[case_id],
                slices=sorted({*case.slices, *slices}),
                cluster=cluster or case.cluster,
            )
            for case_id, slices, cluster in recorded_cases[
                "example_id", "slices", "cluster"
            ].iter_rows()
        ]
    )


def _add_scoring_provenance(
    scorer: Scorer, provenance: Provenance, cases: pl.DataFrame
) -> Provenance:
    model_spends = scorer.executor.budget.model_spends
    scoring_fields = {
        "dataset_version": compute_dataset_version(cases),
        "evaluators": scorer.evaluators.versions,
        "judge": scorer.evaluators.judge if scorer.evaluators.judge_metrics else None,
        "calls": CallCounts(judge=sum(model_spend.call_count for model_spend in model_spends)),
        "spend": Spend(judge_usd=sum_spent_usd(model_spends)),
    }
    return provenance.model_copy(update=scoring_fields)
