"""The judge's agreement and bias in each arm. Only a bias that differs distorts a comparison."""

from itertools import combinations

import polars as pl

from upgrade_pipeline.datasets.labels import LabelFile, Labels
from upgrade_pipeline.domain.agreement import ArmAgreement, BiasDifference
from upgrade_pipeline.statistics.agreement import compare_group_means, measure_agreement
from upgrade_pipeline.statistics.multiplicity import adjust_tail
from upgrade_pipeline.statistics.paired import PairedSample

_SIGNIFICANCE_LEVEL = 0.05


class ArmGrades:
    """The rows of `label_file` that have an arm, a label and one of the judge's `grades`."""

    def __init__(self, label_file: LabelFile, grades: Labels) -> None:
        # Rows for one example are paired across arms, unless the file has coarser clusters.
        units = label_file.clusters if "cluster" in label_file.columns else label_file.row_ids
        columns = {"arm": label_file.arms, "label": label_file.labels, "grade": grades}
        rows = pl.DataFrame(
            {**columns, "unit": units}, dict.fromkeys([*columns, "unit"], pl.String)
        )
        scores = pl.col("label", "grade").replace({"pass": "1", "fail": "0"})
        self._rows = rows.drop_nulls().with_columns(
            scores.cast(pl.Float64, strict=False).fill_nan(None).name.suffix("_score")
        )
        self._arms = self._rows["arm"].unique().sort().to_list()
        self._has_scores = self._rows.drop_nulls().height == self._rows.height

    def measure_arms(self) -> list[ArmAgreement]:
        return list(map(self._measure_arm, self._arms)) if len(self._arms) > 1 else []

    def find_bias_differences(self) -> list[BiasDifference]:
        """Return the pairs of arms whose biases differ, at 5% over all pairs together."""
        arm_pairs = list(combinations(self._arms, 2)) if self._has_scores else []
        differences = []
        for arms in arm_pairs:
            rows = self._rows.filter(pl.col("arm").is_in(arms))
            difference, p_value = compare_group_means(
                (rows["grade_score"] - rows["label_score"]).to_numpy(),
                (rows["arm"] == arms[0]).to_numpy(),
                rows["unit"].to_list(),
            )
            if p_value < adjust_tail(len(arm_pairs), _SIGNIFICANCE_LEVEL):
                favored, other = arms if difference > 0 else arms[::-1]
                differences.append(
                    BiasDifference(favored_arm=favored, other_arm=other, difference=abs(difference))
                )
        return sorted(differences, key=lambda pair: -pair.difference)

    def _measure_arm(self, arm: str) -> ArmAgreement:
        rows = self._rows.filter(arm=arm)
        agreement = measure_agreement(
            *(rows[name].to_list() for name in ("label", "grade", "unit"))
        )
        if not self._has_scores:
            return ArmAgreement(**dict(agreement), arm=arm)
        all_scores = self._rows.select("label_score", "grade_score").to_numpy()
        sample = PairedSample.from_scores(
            rows["label_score"].to_numpy(),
            rows["grade_score"].to_numpy(),
            (min(float(all_scores.min()), 0), max(float(all_scores.max()), 1)),
            rows["unit"].rank("dense").cast(pl.Int64).to_numpy(),
        )
        return ArmAgreement(
            **dict(agreement), arm=arm, bias=sample.delta, bias_ci=sample.compute_interval()
        )
