"""The calls that are left for a comparison whose results are partly stored."""

from dataclasses import dataclass, replace

import polars as pl

from upgrade_pipeline.comparison.planning import Plan
from upgrade_pipeline.comparison.scheduling import build_exhaustive_scheduler
from upgrade_pipeline.domain.call import CallKey
from upgrade_pipeline.domain.provenance import Provenance
from upgrade_pipeline.domain.results import CALL_KEY, Results
from upgrade_pipeline.errors import HaltReason, NoVerdictError
from upgrade_pipeline.storage.comparisons import merge_call_rows

type Partition = tuple[str, int]
"""An arm's name and a repeat."""


@dataclass(frozen=True)
class Continuation:
    stored: Results
    call_keys: list[CallKey]
    is_partial: bool
    """Whether the comparison will still lack calls that its verdict needs."""

    def merge_results(self, results: Results) -> Results:
        """Return `results` with the stored rows of every other call."""
        return replace(
            results,
            calls=merge_call_rows(self.stored.calls, results.calls),
            scores=merge_call_rows(self.stored.scores, results.scores),
        )

    def raise_if_partial(self) -> None:
        if self.is_partial:
            raise NoVerdictError(
                "Some partitions have not run. Materialize judge_scores to make their calls.",
                reason=HaltReason.PARTITIONS_PENDING,
            )


def plan_continuation(
    plan: Plan, provenance: Provenance, stored: Results, partition: Partition | None
) -> Continuation:
    """Select the calls that `partition` lacks, or else those that the whole comparison lacks.

    A comparison that stopped early lacks none, until one of its partitions is filled. Stored calls
    are selected again only after an outage, or to score them with a changed evaluator.
    """
    all_keys = build_exhaustive_scheduler(plan).select_calls(stored)
    stored_keys = set(stored.calls.select(CALL_KEY).iter_rows())
    absent = {key for key in all_keys if key not in stored_keys}
    outages = set(stored.calls.filter(pl.col("status") == "missing").select(CALL_KEY).iter_rows())
    if partition:
        selected = {key for key in absent | outages if (key[0], key[2]) == partition}
    else:
        selected = outages if provenance.early_stop else absent | outages
    keeps_early_stop = provenance.early_stop is not None and selected.isdisjoint(absent)
    is_partial = not (keeps_early_stop or absent <= selected)
    if provenance.evaluators != plan.evaluators.versions:
        selected |= stored_keys
    return Continuation(stored, [key for key in all_keys if key in selected], is_partial)
