"""Grade the rows of a label file with the configured judge."""

from upgrade_pipeline.comparison.pairwise import judge_both_orders
from upgrade_pipeline.comparison.validation import check_spend_cap
from upgrade_pipeline.config.loader import load_prices
from upgrade_pipeline.datasets.labels import (
    PAIR_COLUMNS,
    JudgeRatings,
    LabelFile,
    Labels,
    normalize_label,
)
from upgrade_pipeline.datasets.values import parse_json_container
from upgrade_pipeline.domain.case import Case, Json
from upgrade_pipeline.domain.json_values import convert_to_text
from upgrade_pipeline.domain.results import Score
from upgrade_pipeline.errors import NoVerdictError, UsageError, suggest_closest_name
from upgrade_pipeline.evaluators.judge.client import JUDGE_CONFIG_EXAMPLE, Judge
from upgrade_pipeline.evaluators.judge.rubrics import load_rubrics
from upgrade_pipeline.execution.concurrency import gather_and_drain
from upgrade_pipeline.execution.executor import open_executor
from upgrade_pipeline.files.tables import Row
from upgrade_pipeline.project import Project

# An explicit allowlist, so that label and note columns are never sent to the judge.
_INPUT_COLUMNS = ("instruction", "question", "input", "prompt", "messages", "context")
_ANSWER_COLUMNS = ("answer", "response", "output")
_REFERENCE_COLUMNS = ("expected", "reference", "ideal", "target")


async def grade_label_file(
    project: Project, label_file: LabelFile, metric: str | None, max_spend: float | None
) -> JudgeRatings:
    """Return the judge's grades for `label_file`. Unlabelled rows are not sent to the judge."""
    if project.config.judge is None:
        raise UsageError(
            f"There is no judge to check. Name the column of its verdicts in {label_file.name} "
            "with "
            f"--judge, or add `{JUDGE_CONFIG_EXAMPLE}` to {project.config_path.name}."
        )
    if max_spend is not None:
        check_spend_cap(project, load_prices(project))
    async with open_executor(project, project.store, max_spend=max_spend) as executor:
        judge = Judge(project, executor, executor.journal)
        await judge.verify_config()
        if label_file.is_pairwise:
            ratings = await _grade_pairs(judge, label_file)
        else:
            ratings = await _grade_outputs(judge, label_file, _resolve_rubric_name(project, metric))
    if not any(ratings.grades):
        raise NoVerdictError(f"No row got a verdict: {next(filter(None, ratings.reasoning))}.")
    return ratings


async def _grade_pairs(judge: Judge, label_file: LabelFile) -> JudgeRatings:
    if (pair_columns := label_file.pair_columns) is None:
        expected_columns = " and ".join(PAIR_COLUMNS[0])
        raise UsageError(
            f"{label_file.name}: there are no answers to compare. Add {expected_columns}."
        )
    rows = _select_labelled_rows(label_file)
    preference_pairs = await gather_and_drain(
        judge_both_orders(
            judge, _build_case(row), *(_get_cell_text(row, column) for column in pair_columns)
        )
        for row in rows
    )
    original, swapped = zip(*preference_pairs, strict=True)
    return JudgeRatings(
        "pairwise",
        _align_to_rows(label_file, [preference.grade for preference in original]),
        _align_to_rows(label_file, [preference.comment for preference in original]),
        _align_to_rows(label_file, [preference.grade for preference in swapped]),
    )


async def _grade_outputs(judge: Judge, label_file: LabelFile, metric: str) -> JudgeRatings:
    if (
        column := next((name for name in _ANSWER_COLUMNS if name in label_file.columns), None)
    ) is None:
        raise UsageError(f"{label_file.name}: there is nothing to judge. Add a column `answer`.")
    rows = _select_labelled_rows(label_file)
    scores = await gather_and_drain(
        judge.grade_output(metric, _build_case(row), _build_output(row, column)) for row in rows
    )
    if all(score.status == "not_applicable" for score in scores):
        raise UsageError(
            f"{label_file.name}: {metric} applies to no row. Add the column that it reads, "
            "`expected` "
            "or `contexts`, or choose another rubric with --metric."
        )
    grades, comments = (
        [_convert_score_to_label(score) for score in scores],
        [score.comment for score in scores],
    )
    return JudgeRatings(
        metric, _align_to_rows(label_file, grades), _align_to_rows(label_file, comments)
    )


def _resolve_rubric_name(project: Project, metric: str | None) -> str:
    rubrics = load_rubrics(project)
    if metric is None:
        configured_metrics = (project.config.metrics.primary, *project.config.evaluators)
        return next((name for name in configured_metrics if name in rubrics), None) or "correctness"
    if metric not in rubrics:
        raise UsageError(
            f'--metric: there is no rubric "{metric}". {suggest_closest_name(metric, rubrics)}'
        )
    return metric


def _select_labelled_rows(label_file: LabelFile) -> list[Row]:
    return [row for row, label in zip(label_file.rows, label_file.labels, strict=True) if label]


def _align_to_rows(label_file: LabelFile, values: Labels) -> Labels:
    """Expand `values`, one per labelled row, to all rows of `label_file`, padding with None."""
    remaining = iter(values)
    return [next(remaining) if label else None for label in label_file.labels]


def _build_case(row: Row) -> Case:
    cells = {
        name: parse_json_container(cell)
        for name, cell in row.fields.items()
        if cell not in (None, "")
    }
    inputs = cells.get("inputs") or {name: cells[name] for name in _INPUT_COLUMNS if name in cells}
    if not inputs:
        raise UsageError(
            f"{row.location}: the judge needs the row's inputs. Add `question` or `inputs`."
        )
    expected = next((cells[name] for name in _REFERENCE_COLUMNS if name in cells), None)
    reference = {} if expected is None else {"answer": expected}
    return Case(row.location, inputs if isinstance(inputs, dict) else {"input": inputs}, reference)


def _build_output(row: Row, column: str) -> Json:
    extra_columns = [name for name in ("contexts", "tool_calls") if row.fields.get(name)]
    return {"answer": _get_cell_text(row, column)} | {
        name: parse_json_container(row.fields[name]) for name in extra_columns
    }


def _get_cell_text(row: Row, column: str) -> str:
    return "" if row.fields.get(column) is None else convert_to_text(row.fields[column])


def _convert_score_to_label(score: Score) -> str | None:
    if score.score is None:
        return None
    return (
        ("pass" if score.score else "fail")
        if score.pass_fail
        else normalize_label(round(score.score))
    )
