"""The review queue of failed live traces, which a reviewer converts into golden cases."""

from collections.abc import Sequence
from pathlib import Path

import orjson
import polars as pl

from upgrade_pipeline.config.schema.data import Columns
from upgrade_pipeline.datasets.cases.parsing import build_cases
from upgrade_pipeline.datasets.cases.writing import add_case
from upgrade_pipeline.domain.case import Json
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.evaluators.registry import find_builtin_evaluator
from upgrade_pipeline.files.tables import Row
from upgrade_pipeline.project import Project
from upgrade_pipeline.storage.traces import scan_traces, upsert_traces

_DISPLAY_COLUMNS = (
    "decision_id",
    "timestamp",
    "slice",
    "cause",
    "comment",
    "model",
    "inputs",
    "outputs",
)
EVALUATOR_OPTIONS_HINT = (
    "`golden` reads --expect and --must-not, `tool_calls` reads --output tool_calls=JSON, "
    "`recall@K` reads --output doc_ids=JSON, and most others read --answer."
)


def list_review_queue(
    project: Project, *, slice_name: str | None = None, cause: str | None = None
) -> list[Json]:
    """Return the open items, sorted by descending (slice, cause) group size, then newest first."""
    rows = _load_open_items(project, slice_name, cause).sort(
        pl.len().over("slice", "cause"), "slice", "cause", "timestamp", descending=True
    )
    return [
        row
        | {column: orjson.loads(row[column]) for column in ("inputs", "outputs")}
        | {"timestamp": row["timestamp"].isoformat()}
        for row in rows.select(_DISPLAY_COLUMNS).iter_rows(named=True)
    ]


def parse_key_value_pairs(pairs: Sequence[str] | None, option: str) -> Json:
    """Parse the KEY=VALUE `pairs` of `option`. Values that are valid JSON, like `true`, are
    decoded.
    """
    fields = {}
    for pair in pairs or ():
        name, separator, value = pair.partition("=")
        if not (name and separator):
            raise UsageError(f'{option} takes KEY=VALUE, as in decision=approve, and got "{pair}".')
        try:
            fields[name] = orjson.loads(value)
        except ValueError:
            if value.startswith(('["', "[{", '{"')):  # "[email]" is a plain string.
                raise UsageError(f"{option} {name}: the value is not valid JSON.") from None
            fields[name] = value
    return fields


def add_golden_case(
    project: Project, decision_id: str, reviewer_fields: Json
) -> tuple[Path, list[str]]:
    """Add the trace `decision_id` to the dataset as a golden case.

    `reviewer_fields` contains the expected output and any case fields that the reviewer overrode.
    Return the dataset path and the deciding metrics that do not apply to the case.
    """
    if not reviewer_fields.keys() & {"outputs", "expect", "must_not"}:
        raise UsageError(f"A golden case needs the right answer. {EVALUATOR_OPTIONS_HINT}")
    with project.store.create_lock("shadow"):
        rows = _select_by_ids(_load_open_items(project), [decision_id])
        row = rows.row(0, named=True)
        case: Json = {
            "id": f"live-{decision_id}",
            "inputs": {},
            "tags": [row["slice"]] if row["slice"] else [],
            "metadata": {"decision_id": decision_id, "cause": row["cause"]},
        }
        case |= reviewer_fields
        case["inputs"] = orjson.loads(row["inputs"]) | case["inputs"]
        inapplicable = _find_inapplicable_evaluators(project, case)
        path = add_case(project, case)
        _close_items(project, rows, "added")
    deciding_metrics = (project.config.metrics.primary, project.config.gates.metric)
    return path, [name for name in inapplicable if name in deciding_metrics]


def drop_from_queue(
    project: Project,
    decision_ids: Sequence[str],
    *,
    slice_name: str | None = None,
    cause: str | None = None,
) -> int:
    """Remove matching traces from the queue and return their count. They still count as
    failures.
    """
    if not (decision_ids or slice_name or cause):
        raise UsageError("Specify what to drop: decision ids, --slice NAME or --cause METRIC.")
    with project.store.create_lock("shadow"):
        rows = _load_open_items(project, slice_name, cause)
        rows = _select_by_ids(rows, decision_ids) if decision_ids else rows
        if rows.is_empty():
            raise UsageError("Nothing in the queue matches. See `upgrade-pipeline review list`.")
        _close_items(project, rows, "dropped")
    return rows.height


def _find_inapplicable_evaluators(project: Project, row: Json) -> list[str]:
    """Return the built-in evaluators that do not apply to `row`. Raise UsageError if
    none applies.
    """
    (case,) = build_cases([Row("The review", row)], Columns())
    names = project.config.evaluators
    builtins = list(filter(None, map(find_builtin_evaluator, names)))
    for evaluator in builtins:
        evaluator.validate_cases([case])
    inapplicable = [evaluator.name for evaluator in builtins if not evaluator.is_applicable(case)]
    if names and len(inapplicable) == len(names):
        raise UsageError(
            "None of the project's evaluators applies to this case, so it could never fail. "
            + EVALUATOR_OPTIONS_HINT
        )
    return inapplicable


def _load_open_items(
    project: Project, slice_name: str | None = None, cause: str | None = None
) -> pl.DataFrame:
    filters = {"review": "open", "slice": slice_name, "cause": cause}
    with scan_traces(project.store) as stored_traces:
        return stored_traces.filter(
            **{name: value for name, value in filters.items() if value}
        ).collect()


def _select_by_ids(rows: pl.DataFrame, decision_ids: Sequence[str]) -> pl.DataFrame:
    if unknown_ids := sorted(set(decision_ids) - set(rows["decision_id"])):
        raise UsageError(
            f'Decision "{unknown_ids[0]}" is not in the review queue. '
            "See `upgrade-pipeline review list`."
        )
    return rows.filter(pl.col("decision_id").is_in(decision_ids))


def _close_items(project: Project, rows: pl.DataFrame, outcome: str) -> None:
    closed = rows.with_columns(review=pl.lit(outcome), inputs=None, outputs=None, comment=None)
    upsert_traces(project.store, closed)
