"""Score rows as arrays with one row per case, distinguishing missing from not applicable."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC, Policy
from upgrade_pipeline.domain.case import normalize_slice_name
from upgrade_pipeline.domain.metric import MetricSpec
from upgrade_pipeline.domain.results import BASELINE
from upgrade_pipeline.statistics.bootstrap import Floats
from upgrade_pipeline.statistics.paired import Indices, Mask

MAX_UNSCORABLE_FRACTION = 0.02
TIE_PREFERENCE = 0.5


@dataclass(frozen=True)
class CaseIndex:
    ids: pl.Series
    """Sorted, so that results are independent of the input row order."""
    clusters: Indices | None = None
    slices: dict[str, Indices] = field(default_factory=dict)

    @classmethod
    def from_cases(cls, cases: pl.DataFrame) -> Self:
        cases = cases.select("example_id", "slices", cluster=resolve_clusters(cases)).sort(
            "example_id"
        )
        slice_members = cases.with_row_index("row").explode("slices").drop_nulls("slices")
        rows_by_slice = (
            slice_members.group_by("slices").agg(pl.col("row").unique().sort()).sort("slices")
        )
        slices = {
            name: rows.to_numpy().astype(np.intp)
            for name, rows in zip(rows_by_slice["slices"], rows_by_slice["row"], strict=True)
        }
        return cls(cases["example_id"], _compute_cluster_indices(cases["cluster"]), slices)

    def find_slice_rows(self, name: str) -> Indices:
        """Return the rows of the slice `name`, which matches without case or outer spaces."""
        key = normalize_slice_name(name)
        matches = [
            rows for other, rows in self.slices.items() if normalize_slice_name(other) == key
        ]
        return np.concatenate(matches, dtype=np.intp) if matches else np.array([], np.intp)

    def to_frame(self) -> pl.DataFrame:
        """Return a frame of `example_id` and its `cluster` index."""
        clusters = pl.lit(None) if self.clusters is None else pl.Series(self.clusters)
        return self.ids.to_frame("example_id").with_columns(cluster=clusters)

    def select_ids(self, mask: Mask) -> list[str]:
        return self.ids.filter(mask).to_list()


def resolve_clusters(cases: pl.DataFrame) -> pl.Expr:
    """Return each case's cluster: the dataset's, or if it names none, its inputs when repeated.

    Copies of one input are a single piece of evidence, however many there are.
    """
    if cases["cluster"].null_count() < cases.height:
        return pl.col("cluster")
    inputs = pl.coalesce("input_hash", "inputs")
    return pl.when(inputs.is_duplicated()).then(inputs)


class ArmScores(NamedTuple):
    """One arm's arrays, shaped (case, repeat)."""

    values: Floats
    """NaN where there is no score. A failed call has the worst score."""
    failed: Mask
    missing: Mask

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        """Wrap `values` as an arm with no failed call and no missing score."""
        return cls(values, np.zeros(values.shape, bool), np.zeros(values.shape, bool))


@dataclass(frozen=True)
class MetricScores:
    spec: MetricSpec
    baseline: ArmScores
    candidate: ArmScores
    pass_fail: bool = False
    not_applicable: int = 0
    excluded: Sequence[str] = ()
    """The ids of cases that are unscorable in both arms."""
    partly_applicable: Sequence[str] = ()
    """The ids of cases for which the metric applies to only some of an arm's repeats."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def missing(self) -> Mask:
        """The mask of cases that lack an expected score."""
        return _is_true_in_any_repeat(self.baseline.missing) | _is_true_in_any_repeat(
            self.candidate.missing
        )


class _Status(IntEnum):
    absent = 0
    scored = 1
    failed = 2
    missing = 3
    error = 4
    not_applicable = 5


class _ScoreGrid(NamedTuple):
    values: Floats
    status: NDArray[np.int8]

    def has_any_status(self, *statuses: _Status) -> Mask:
        return _is_true_in_any_repeat(np.isin(self.status, statuses))

    def has_only_status(self, status: _Status) -> Mask:
        return self.has_any_status(status) & ~self.has_any_status(
            *set(_Status) - {status, _Status.absent}
        )

    @property
    def partly_applicable(self) -> Mask:
        not_applicable = _is_true_in_any_repeat(self.status == _Status.not_applicable)
        return (
            not_applicable & self.has_any_status(_Status.scored)
            if not_applicable.any()
            else not_applicable
        )


class ScoreMatrix:
    """Completed scores, partitioned by arm and metric for pairing with the baseline."""

    def __init__(
        self,
        case_index: CaseIndex,
        scores: pl.DataFrame,
        policy: Policy,
        preferences: pl.DataFrame | None = None,
    ) -> None:
        self.case_index, self._policy, self._preferences = case_index, policy, preferences
        rows = case_index.ids.to_frame("example_id").with_row_index("row")
        status = pl.col("status").cast(pl.Enum(list(_Status.__members__))).to_physical()
        indexed_scores = scores.join(rows, on="example_id").select(
            "arm", "metric", "row", "repeat", "score", "pass_fail", status
        )
        self._empty_partition = indexed_scores.clear()
        self._partitions = indexed_scores.partition_by("arm", "metric", as_dict=True)
        self.get_metric_scores = cache(self._build_metric_scores)

    def _build_metric_scores(self, arm: str, metric: str) -> MetricScores:
        is_judged = metric == PAIRWISE_METRIC and (arm, metric) not in self._partitions
        if is_judged and self._preferences is not None:
            return self._build_preference_scores(self._preferences.filter(arm=arm))
        partitions = [
            self._partitions.get((arm_name, metric), self._empty_partition)
            for arm_name in (BASELINE, arm)
        ]
        baseline, candidate = (
            _build_score_grid(partition, len(self.case_index.ids)) for partition in partitions
        )
        not_applicable = baseline.has_only_status(
            _Status.not_applicable
        ) & candidate.has_only_status(_Status.not_applicable)
        excluded = self._select_excluded_cases(
            baseline.has_only_status(_Status.error) & candidate.has_only_status(_Status.error)
        )
        spec = self._policy.resolve_metric(metric)
        return MetricScores(
            spec=spec,
            baseline=_build_arm_scores(baseline, included=~(not_applicable | excluded)),
            candidate=_build_arm_scores(candidate, included=~(not_applicable | excluded)),
            pass_fail=spec.unit_range and _is_pass_fail(pl.concat(partitions)),
            not_applicable=int(not_applicable.sum()),
            excluded=self.case_index.select_ids(excluded),
            partly_applicable=self.case_index.select_ids(
                baseline.partly_applicable | candidate.partly_applicable
            ),
        )

    def _build_preference_scores(self, preferences: pl.DataFrame) -> MetricScores:
        """Return `preferences` as one repeat against a constant tie. Others were not sampled."""
        rows = self.case_index.ids.to_frame("example_id").join(
            preferences.with_columns(is_sampled=True), "example_id", "left", maintain_order="left"
        )
        values = rows.select("preference").to_numpy()
        is_sampled = rows.select(pl.col("is_sampled").fill_null(False)).to_numpy()
        candidate = ArmScores.from_values(values)._replace(missing=is_sampled & np.isnan(values))
        return MetricScores(
            spec=self._policy.resolve_metric(PAIRWISE_METRIC),
            baseline=ArmScores.from_values(np.where(is_sampled, TIE_PREFERENCE, np.nan)),
            candidate=candidate,
            not_applicable=int((~is_sampled).sum()),
        )

    def _select_excluded_cases(self, unscorable: Mask) -> Mask:
        """Return the `unscorable` cases to exclude, since their errors recur on every run.

        Above `MAX_UNSCORABLE_FRACTION`, all count as missing. Critical cases are never excluded.
        """
        is_within_limit = unscorable.sum() <= MAX_UNSCORABLE_FRACTION * len(unscorable)
        excluded: Mask = unscorable & is_within_limit
        for name in self._policy.gates.critical:
            excluded[self.case_index.find_slice_rows(name)] = False
        return excluded


def _is_pass_fail(rows: pl.DataFrame) -> bool:
    scored = rows.filter(status=_Status.scored.value)
    is_binary = scored["pass_fail"] | scored["score"].is_in([0.0, 1.0])
    return not scored.is_empty() and bool(is_binary.fill_null(False).all())


def _is_true_in_any_repeat(mask: Mask) -> Mask:
    return np.asarray(mask.any(axis=1))


def _compute_cluster_indices(clusters: pl.Series) -> Indices | None:
    """Return each case's index in `clusters`. A null cluster becomes a singleton."""
    if clusters.null_count() == len(clusters):
        return None
    ranks = clusters.rank("dense").fill_null(0).to_numpy().astype(np.intp)
    is_unclustered = ranks == 0
    ranks[is_unclustered] = ranks.max() + 1 + np.arange(is_unclustered.sum())
    return np.subtract(ranks, 1)


def _build_score_grid(rows: pl.DataFrame, case_count: int) -> _ScoreGrid:
    """Pivot `rows` to (case, repeat), left-aligning the repeats regardless of their numbers."""
    rows = rows.sort("row", "repeat")
    row = rows["row"].to_numpy().astype(np.intp)
    counts = np.bincount(row, minlength=case_count)
    column = np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
    shape = case_count, int(counts.max(initial=1))
    grid = _ScoreGrid(np.full(shape, np.nan), np.zeros(shape, np.int8))
    grid.values[row, column] = rows["score"].to_numpy()
    grid.status[row, column] = rows["status"].to_numpy()
    return grid


def _build_arm_scores(grid: _ScoreGrid, included: Mask) -> ArmScores:
    missing = np.isin(grid.status, [_Status.missing, _Status.error])
    # The case has no row, or is not applicable in this arm only.
    missing[:, 0] |= ~grid.has_any_status(
        _Status.scored, _Status.failed, _Status.missing, _Status.error
    )
    return ArmScores(grid.values, grid.status == _Status.failed, missing & included[:, None])
