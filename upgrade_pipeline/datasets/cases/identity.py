"""Assigns a unique id to every case."""

from collections import defaultdict

from upgrade_pipeline.datasets.cases.spool import SpoolEntry
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.hashing import compute_content_hash


def assign_ids(cases: list[SpoolEntry]) -> None:
    """Set each empty id in `cases` to a hash of the inputs, numbering duplicates."""
    cases_by_hash: dict[str, list[SpoolEntry]] = defaultdict(list)
    for case in cases:
        if not case.id:
            cases_by_hash[case.input_hash[:12]].append(case)
    for input_hash, group in cases_by_hash.items():
        if len(group) > 1:  # Sort by content, so that ids do not depend on row order.
            group.sort(key=_compute_sort_key)
        for occurrence, case in enumerate(group, start=1):
            case.id = input_hash if occurrence == 1 else f"{input_hash}-{occurrence}"
    _validate_unique_ids(cases)


def _compute_sort_key(case: SpoolEntry) -> str:
    return compute_content_hash(case.content_hash, sorted(case.slices), case.cluster, case.metadata)


def _validate_unique_ids(cases: list[SpoolEntry]) -> None:
    cases_by_id: dict[str, SpoolEntry] = {}
    for case in cases:
        if (first_case := cases_by_id.setdefault(case.id, case)) is not case:
            raise UsageError(
                f'{case.location}: the id "{case.id}" is already used at {first_case.location}. '
                "Give each case its own id."
            )
