"""Selects the groups in which the regressions concentrate, beyond what a search finds by chance."""

from typing import NamedTuple

import numpy as np

from upgrade_pipeline.comparison.explanation.groups import Group
from upgrade_pipeline.comparison.explanation.input_groups import InputGroups
from upgrade_pipeline.comparison.explanation.outcomes import Outcomes
from upgrade_pipeline.comparison.explanation.output_groups import UNREAD_ANSWER
from upgrade_pipeline.statistics.paired import Indices
from upgrade_pipeline.statistics.subgroups import SearchCorrection, SubgroupTest

FAMILY_LEVEL = 0.0125
"""The false alarm rate of each of the four families: outputs, attributes, words and topics."""
_MAX_INPUT_PATTERNS = 8
_MIN_EQUIVALENT_OVERLAP = 0.7
_MAX_EXPLAINED_FRACTION = 0.8
_MIN_UNIVERSAL_FRACTION = 0.8


class _Hypothesis(NamedTuple):
    group: Group
    correction: SearchCorrection


def select_input_groups(families: InputGroups, outcomes: Outcomes) -> list[Group]:
    """Return the strongest group, then the strongest on the remaining cases, and so on.

    A group that only overlaps a selected one is no longer significant without those cases.
    """
    test = outcomes.build_test()
    hypotheses: list[_Hypothesis] = []
    for groups in families:
        correction = _build_correction(test, groups)
        hypotheses += [_Hypothesis(group, correction) for group in groups]
    selected: list[Group] = []
    while len(selected) < _MAX_INPUT_PATTERNS:
        evidence = [
            correction.compute_evidence(test, group.rows) for group, correction in hypotheses
        ]
        if not any(evidence):
            break
        strongest = hypotheses[int(np.argmax(evidence))].group
        hypotheses = [item for item, value in zip(hypotheses, evidence, strict=True) if value]
        # An attribute that covers about the same cases is the better description.
        attributes = (group for group, _ in hypotheses if group.kind not in ("word", "topic"))
        equivalent = max(
            attributes,
            key=lambda group: _compute_overlap(group.rows, strongest.rows),
            default=strongest,
        )
        is_equivalent = _compute_overlap(equivalent.rows, strongest.rows) >= _MIN_EQUIVALENT_OVERLAP
        selected.append(equivalent if is_equivalent else strongest)
        included = test.included.copy()
        included[strongest.rows] = included[selected[-1].rows] = False
        test = outcomes.build_test(included)
    return selected


def select_output_groups(groups: list[Group], outcomes: Outcomes) -> list[Group]:
    """Return the significant `groups`, without those whose regressions earlier ones explain."""
    test = outcomes.build_test()
    correction = _build_correction(test, groups)
    selected, explained = [], np.zeros(outcomes.sample.n, bool)
    for group in groups:
        if not (correction.compute_evidence(test, group.rows) or _is_universal(test, group.rows)):
            continue
        lost_rows = group.rows[test.lost[group.rows]]
        if explained[lost_rows].mean() <= _MAX_EXPLAINED_FRACTION:
            selected.append(group)
            # An unread answer is a consequence, so the change of format behind it is also listed.
            explained[lost_rows] |= group.kind != UNREAD_ANSWER
    return selected


def _build_correction(test: SubgroupTest, groups: list[Group]) -> SearchCorrection:
    return SearchCorrection.from_groups(test, [group.rows for group in groups], FAMILY_LEVEL)


def _is_universal(test: SubgroupTest, rows: Indices) -> bool:
    """Return whether `rows` leave too few cases to compare with, and lost most of their score."""
    is_near_total = test.at_risk[rows].sum() >= _MIN_UNIVERSAL_FRACTION * test.at_risk.sum()
    return bool(is_near_total and 2 * test.candidate[rows].sum() < test.baseline[rows].sum())


def _compute_overlap(rows: Indices, other_rows: Indices) -> float:
    """Return the Jaccard index of two sets of rows."""
    shared_count = len(np.intersect1d(rows, other_rows, assume_unique=True))
    return shared_count / (len(rows) + len(other_rows) - shared_count)
