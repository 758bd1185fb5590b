"""Measure the agreement between a judge and human labels."""

from collections import Counter
from itertools import combinations

from upgrade_pipeline.comparison.pairwise import SWAPPED_POSITION, combine_grades
from upgrade_pipeline.datasets.labels import JudgeRatings, LabelFile, Labels
from upgrade_pipeline.domain.agreement import (
    Agreement,
    AnnotatorAgreement,
    Disagreement,
    JudgeAgreement,
    JudgeCheck,
    PositionBias,
)
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.judge_check.arms import ArmGrades
from upgrade_pipeline.statistics.agreement import estimate_proportion, measure_agreement


def check_judges(label_file: LabelFile, judges: list[JudgeRatings]) -> JudgeCheck:
    """Return the agreement of each of `judges` with `label_file`, and between its annotators."""
    annotator_agreements = [
        AnnotatorAgreement(**dict(agreement), columns=(first_column, second_column))
        for first_column, second_column in combinations(label_file.annotator_labels, 2)
        if (
            agreement := _compute_agreement(
                label_file.annotator_labels[first_column],
                label_file.annotator_labels[second_column],
                label_file.clusters,
            )
        )
    ]
    return JudgeCheck(
        rows=len(label_file.rows),
        unlabelled=label_file.labels.count(None),
        clusters=len(set(label_file.clusters)),
        pairwise=label_file.is_pairwise,
        label=label_file.label_source,
        label_counts=dict(sorted(Counter(filter(None, label_file.labels)).items())),
        people=annotator_agreements,
        judges=[_check_judge(label_file, ratings) for ratings in judges],
    )


def _check_judge(label_file: LabelFile, ratings: JudgeRatings) -> JudgeAgreement:
    grades = ratings.grades
    if ratings.swapped_grades:
        grades = list(map(combine_grades, grades, ratings.swapped_grades, strict=True))
    if (agreement := _compute_agreement(label_file.labels, grades, label_file.clusters)) is None:
        raise UsageError(
            f"{label_file.name}: {ratings.judge} has no readable verdict on a labelled row. "
            "Use the same values as the labels, or name another column with --judge."
        )
    if not (label_file.label_aliases or set(grades) & set(filter(None, label_file.labels))):
        raise UsageError(
            f"{label_file.name}: {ratings.judge} and {label_file.label_source} share no label. Use "
            "the same values in "
            "both, such as pass and fail."
        )
    labelled_count = len(label_file.labels) - label_file.labels.count(None)
    grades_with_ties: Labels = [grade or "tie" for grade in grades]
    rows = zip(label_file.row_ids, label_file.labels, grades, ratings.reasoning, strict=True)
    arm_grades = ArmGrades(label_file, grades)
    return JudgeAgreement(
        **dict(agreement),
        judge=ratings.judge,
        no_verdict=labelled_count - agreement.n,
        no_verdict_as_wrong=agreement.agreement * agreement.n / labelled_count,
        no_verdict_as_tie=_compute_agreement(
            label_file.labels, grades_with_ties, label_file.clusters
        )
        if label_file.is_pairwise
        else None,
        position_bias=_measure_position_bias(label_file, ratings)
        if label_file.is_pairwise
        else None,
        arms=arm_grades.measure_arms(),
        bias_differences=arm_grades.find_bias_differences(),
        disagreements=[
            Disagreement(id=row_id, label=label, verdict=grade, reasoning=reasoning)
            for row_id, label, grade, reasoning in rows
            if label and grade and label != grade
        ],
    )


def _compute_agreement(left: Labels, right: Labels, clusters: list[str]) -> Agreement | None:
    rows = [row for row in zip(left, right, clusters, strict=True) if all(row)]
    return measure_agreement(*zip(*rows, strict=True)) if rows else None


def _measure_position_bias(label_file: LabelFile, ratings: JudgeRatings) -> PositionBias | None:
    """Measure how often `ratings` prefer the first position: 0.5 over both orders if unbiased."""
    orders = (
        [ratings.grades, ratings.swapped_grades] if ratings.swapped_grades else [ratings.grades]
    )
    # Skip pairs with a grade missing in one order: they confound response quality with position
    # bias.
    rows = [
        (cluster, row)
        for cluster, *row in zip(label_file.clusters, *orders, strict=True)
        if all(row)
    ]
    first_choices = [
        (grade == "first", cluster) for cluster, row in rows for grade in row if grade != "tie"
    ]
    if not first_choices:
        return None
    first_rate, (low, high) = estimate_proportion(*zip(*first_choices, strict=True))
    non_tie_count = label_file.labels.count("first") + label_file.labels.count("second")
    consistency = sum(row[0] == SWAPPED_POSITION[row[-1]] for _, row in rows) / len(rows)
    return PositionBias(
        first_rate=first_rate,
        first_rate_ci=(low, high),
        people_first_rate=label_file.labels.count("first") / non_tie_count
        if non_tie_count
        else None,
        consistency=consistency if ratings.swapped_grades else None,
        flagged=bool(ratings.swapped_grades) and not low <= 0.5 <= high,
    )
