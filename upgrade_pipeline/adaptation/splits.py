"""Splits cases into train, validation and test, by a hash of their cluster."""

import polars as pl
from scipy.cluster.hierarchy import DisjointSet

from upgrade_pipeline.domain.adaptation import Splits
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.formatting import format_count
from upgrade_pipeline.hashing import compute_content_hash

MIN_CLUSTER_COUNT = 60
_MIN_CLUSTERS_PER_SPLIT = 5
# Changing this order would move cases that a search has seen into the test split.
_SPLIT_BY_BUCKET = ("train", "validation", "test", "test")


def split_cases(cases: pl.DataFrame) -> Splits:
    """Assign each row of `cases` to a split. Raise `UsageError` if there are too few clusters.

    The assignment depends on no seed, id or row order, and adding a cluster moves no other.
    """
    case_ids: dict[str, list[str]] = {name: [] for name in _SPLIT_BY_BUCKET}
    cluster_keys: dict[str, set[str]] = {name: set() for name in _SPLIT_BY_BUCKET}
    for case_id, key in sorted(zip(cases["example_id"], _list_cluster_keys(cases), strict=True)):
        bucket = int(compute_content_hash("split", key), 16) % len(_SPLIT_BY_BUCKET)
        case_ids[_SPLIT_BY_BUCKET[bucket]].append(case_id)
        cluster_keys[_SPLIT_BY_BUCKET[bucket]].add(key)
    _validate_sizes([len(keys) for keys in cluster_keys.values()])
    return Splits(**case_ids)


def _list_cluster_keys(cases: pl.DataFrame) -> list[str]:
    """Return a key per row, shared by the cases that a cluster or equal inputs connect."""
    input_keys = [f"input {input_hash}" for input_hash in cases["input_hash"]]
    components: DisjointSet[str] = DisjointSet()
    for input_key, cluster in zip(input_keys, cases["cluster"], strict=True):
        components.add(input_key)
        if cluster is not None:
            components.add(cluster_key := f"cluster {cluster}")
            components.merge(input_key, cluster_key)
    # A cluster key sorts before an input key, so editing a member does not move its cluster.
    smallest_keys: dict[str, str] = {}
    for subset in components.subsets():
        smallest_keys |= dict.fromkeys(subset, min(subset))
    return [smallest_keys[input_key] for input_key in input_keys]


def _validate_sizes(cluster_counts: list[int]) -> None:
    total_count = sum(cluster_counts)
    if total_count >= MIN_CLUSTER_COUNT and min(cluster_counts) >= _MIN_CLUSTERS_PER_SPLIT:
        return
    required_count = MIN_CLUSTER_COUNT
    if total_count >= MIN_CLUSTER_COUNT:
        shortfall = _MIN_CLUSTERS_PER_SPLIT - min(cluster_counts)
        required_count = total_count + shortfall * len(_SPLIT_BY_BUCKET)
    raise UsageError(
        f"The dataset has {format_count(total_count, 'independent case')}, and `adapt` needs at "
        f"least {required_count} to split it into train, validation and test. Cases that share a "
        f"cluster or their inputs count as one. Add {required_count - total_count} or more."
    )
