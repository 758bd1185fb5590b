"""Samples each arm of a canary at its own rate, to minimize the variance per scored request.

The candidate is fully sampled, up to `canary.max_sample`. In each hour the baseline gets twice the
candidate's sample, beyond which it would hardly narrow the interval. No rate is below
`shadow.sample_rate`, and none depends on a score.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from upgrade_pipeline.datasets.traces.base import TraceSource
from upgrade_pipeline.domain.canary import CanaryArms
from upgrade_pipeline.domain.trace import (
    BUCKET_COUNT,
    Cursor,
    Trace,
    compute_bucket_limit,
    hash_trace_id,
)

_BASELINE_SAMPLE_RATIO = 2
_SECONDS_PER_HOUR = 3600


class ArmSampler:
    def __init__(self, arms: CanaryArms, min_rate: float, remaining_count: int) -> None:
        """`remaining_count` is what is left of `canary.max_sample`."""
        self._arms, self._min_rate = arms, min_rate
        self._remaining_count = remaining_count
        self._bucket_limits: dict[tuple[str, int], float] = {}

    def allocate_rates(self, sources: Sequence[TraceSource], cursors: Mapping[str, Cursor]) -> None:
        """Count the unread traffic of `sources`, and set the rate of each arm in each hour."""
        counts = Counter(
            self._get_cell(trace)
            for source in sources
            for trace in source.read_traces(cursors.get(source.id))
            if not trace.is_flag_update
        )
        candidate = self._arms.candidate
        candidate_count = sum(count for (arm, _), count in counts.items() if arm == candidate)
        candidate_rate = min(self._remaining_count / max(candidate_count, 1), 1)
        for (arm, hour), count in counts.items():
            if arm in (self._arms.baseline, candidate):
                baseline_rate = (
                    _BASELINE_SAMPLE_RATIO * candidate_rate * counts[candidate, hour] / count
                )
                rate = candidate_rate if arm == candidate else baseline_rate
                self._bucket_limits[arm, hour] = compute_bucket_limit(max(rate, self._min_rate))

    def read_sample(self, source: TraceSource, cursor: Cursor | None) -> Iterator[Trace]:
        default_limit = compute_bucket_limit(self._min_rate)
        for trace in source.read_traces(cursor):
            limit = self._bucket_limits.get(self._get_cell(trace), default_limit)
            # A later flag does not name its arm.
            if trace.is_flag_update or hash_trace_id(trace.decision_id) % BUCKET_COUNT < limit:
                yield trace

    def _get_cell(self, trace: Trace) -> tuple[str, int]:
        return getattr(trace, self._arms.by), int(trace.timestamp.timestamp()) // _SECONDS_PER_HOUR
