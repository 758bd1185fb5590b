"""Chooses the comparison that `promote` and `accept` act on."""

from upgrade_pipeline.domain.base import Record
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.storage.comparisons import StoredComparison, find_comparison, list_comparisons
from upgrade_pipeline.storage.layout import Store

_MAX_LISTED_COMPARISONS = 5


class _RequestOrigin(Record):
    is_model_watch: bool = False
    max_calls: int | None = None
    """Format version 1 has no `is_model_watch`, but no command of it sets `max_calls`."""


def choose_comparison(store: Store, comparison_id: str | None) -> StoredComparison:
    """Return `comparison_id`, or else the latest comparison if it is surely the user's."""
    comparisons = list_comparisons(store)
    if comparison_id is None and comparisons and (doubt := _describe_doubt(comparisons[-1])):
        finished = [stored for stored in comparisons if stored.has_report]
        lines = [
            _describe_comparison(stored) for stored in reversed(finished[-_MAX_LISTED_COMPARISONS:])
        ]
        choices = "Name one by its id:\n" + "\n".join(lines) if lines else "Run it again."
        raise UsageError(f"The latest comparison, {comparisons[-1].id}, {doubt}. {choices}")
    return find_comparison(store, comparison_id)


def _describe_doubt(stored: StoredComparison) -> str | None:
    if not stored.has_report:
        return "did not finish"
    return "is the model watch's" if is_from_model_watch(stored) else None


def is_from_model_watch(stored: StoredComparison) -> bool:
    if not stored.has_record("request"):
        return False
    origin = stored.load_record("request", _RequestOrigin)
    if "is_model_watch" in origin.model_fields_set:
        return origin.is_model_watch
    return origin.max_calls is not None


def _describe_comparison(stored: StoredComparison) -> str:
    report = stored.load_report()
    suffix = " (model watch)" if is_from_model_watch(stored) else ""
    return f"  {stored.id}  {report.best.model}: {report.verdict}{suffix}"
