"""The pairwise judge's preference between the arms."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from upgrade_pipeline.config.schema.policy import PAIRWISE_METRIC, Policy
from upgrade_pipeline.decision.score_matrix import TIE_PREFERENCE, CaseIndex
from upgrade_pipeline.domain.findings import BASELINE_PREFERRED, Pairwise, Reason
from upgrade_pipeline.domain.results import PREFERENCES, Results
from upgrade_pipeline.formatting import format_count, format_score
from upgrade_pipeline.statistics.paired import PairedSample


def compare_preferences(results: Results, arm: str, case_index: CaseIndex) -> Pairwise | None:
    judged_pairs = _select_preferences(results, arm).drop_nulls("preference")
    if judged_pairs.is_empty():
        return None
    rows = case_index.ids.to_frame().join(
        judged_pairs, on="example_id", how="left", maintain_order="left"
    )
    values = rows["preference"].to_numpy()
    sample = PairedSample.from_scores(
        np.full(len(values), TIE_PREFERENCE), values, clusters=case_index.clusters
    )
    low, high = (TIE_PREFERENCE + bound for bound in sample.compute_interval())
    return Pairwise(
        n=sample.n,
        wins=int((values > TIE_PREFERENCE).sum()),
        ties=int((values == TIE_PREFERENCE).sum()),
        losses=int((values < TIE_PREFERENCE).sum()),
        preference=TIE_PREFERENCE + sample.delta,
        ci=(max(low, 0), min(high, 1)),
        flagged=high < TIE_PREFERENCE,
    )


def generate_preference_reasons(
    pairwise: Pairwise | None, results: Results, arm: str, policy: Policy
) -> Iterator[Reason]:
    if pairwise and pairwise.flagged:
        is_primary = policy.metrics.primary == PAIRWISE_METRIC
        yield (Reason.create_block if is_primary else Reason.create_caveat)(
            BASELINE_PREFERRED,
            f"The judge prefers the baseline: the candidate won {pairwise.wins} and lost "
            f"{pairwise.losses} of {format_count(pairwise.n, 'pair')}, a preference of "
            f"{format_score(pairwise.preference)} (95% interval "
            f"{' to '.join(map(format_score, pairwise.ci))}).",
        )
    unjudged_ids = sorted(
        _select_preferences(results, arm).filter(pl.col("preference").is_null())["example_id"]
    )
    if unjudged_ids:
        is_mostly_unjudged = pairwise is None or len(unjudged_ids) > pairwise.n
        yield (Reason.create_caveat if is_mostly_unjudged else Reason.create_info)(
            "pairs_unjudged",
            f"The pairwise judge gave no verdict on {format_count(len(unjudged_ids), 'pair')}.",
            unjudged_ids,
        )


def _select_preferences(results: Results, arm: str) -> pl.DataFrame:
    preferences = PREFERENCES.to_frame() if results.preferences is None else results.preferences
    return preferences.filter(arm=arm)
