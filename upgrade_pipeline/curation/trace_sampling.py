"""Samples cases so that they cover the traffic's topics in the traffic's own proportions.

The sample is self-weighting: a plain mean over it estimates the mean over all requests. Cases are
sorted by topic and drawn systematically, with probability proportional to their number of requests.
"""

import heapq
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.domain.json_values import join_text_values
from upgrade_pipeline.domain.trace import Trace, hash_trace_id
from upgrade_pipeline.statistics.topics import find_topics

_MIN_RESERVOIR_SIZE = 10_000
_CASES_PER_TOPIC = 4
_MAX_TOPIC_COUNT = 50


def draw_reservoir(traces: Iterable[Trace], sample_size: int) -> list[Trace]:
    """Return a uniform sample of `traces` to draw `sample_size` cases from, in any order."""
    size = max(_MIN_RESERVOIR_SIZE, 4 * sample_size)
    return heapq.nsmallest(size, traces, key=lambda trace: hash_trace_id(trace.decision_id))


def sample_cases(counted_cases: Sequence[tuple[Json, int]], sample_size: int) -> list[Json]:
    """Return `sample_size` of `counted_cases`, each a case and its number of requests."""
    cases = [case for case, _ in counted_cases]
    if len(cases) <= sample_size:
        return cases
    topic_count = min(max(sample_size // _CASES_PER_TOPIC, 2), _MAX_TOPIC_COUNT)
    topics = find_topics([join_text_values(case["inputs"]) for case in cases], topic_count)
    slices = [" ".join(case.get("tags", [])) for case in cases]
    order = np.array(
        sorted(range(len(cases)), key=lambda index: (slices[index], topics.labels[index]))
    )
    counts = np.array([count for _, count in counted_cases], float)
    selected = order[_draw_systematically(counts[order], sample_size)]
    for index in selected:
        cases[index]["metadata"]["topic"] = ", ".join(topics.terms[topics.labels[index]])
    return [cases[index] for index in selected]


def _draw_systematically(weights: NDArray[np.float64], sample_size: int) -> NDArray[np.intp]:
    """Return `sample_size` distinct indices at equal steps of the cumulative `weights`."""
    probabilities = weights * sample_size / weights.sum()
    while probabilities.max() > 1:
        # A case that is due more than one draw gets one, and the others share the remainder.
        is_certain = probabilities >= 1
        scale = (sample_size - is_certain.sum()) / weights[~is_certain].sum()
        probabilities = np.where(is_certain, 1, weights * scale)
    # An irrational offset never falls on the boundary between two cases.
    return np.searchsorted(probabilities.cumsum(), np.arange(sample_size) + np.sqrt(2) - 1)
