"""Reads externally recorded results and pairs the baseline's with the candidate's."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from upgrade_pipeline.datasets.results import frames
from upgrade_pipeline.datasets.results.cases import extract_case_rows, merge_cases
from upgrade_pipeline.datasets.results.sources import open_source
from upgrade_pipeline.datasets.results.table import ResultTable
from upgrade_pipeline.datasets.values import parse_json_container
from upgrade_pipeline.domain.json_values import convert_to_text, is_json_equal
from upgrade_pipeline.domain.provenance import Arm, name_candidate
from upgrade_pipeline.domain.results import BASELINE, CANDIDATE, Results
from upgrade_pipeline.errors import UsageError, suggest_closest_name
from upgrade_pipeline.files.headers import normalize_column_name
from upgrade_pipeline.files.parquet import drop_null_fields
from upgrade_pipeline.formatting import format_count


@dataclass(frozen=True)
class RecordedResults:
    results: Results
    arms: list[Arm]
    notes: list[str]
    parse_errors: list[str]


class _ArmTable(NamedTuple):
    arm: str
    model: str
    table: ResultTable


def read_recorded_results(
    sources: Sequence[Path | pl.DataFrame],
    *,
    baseline: str | None,
    candidates: Sequence[str] = (),
    metrics: Iterable[str] = (),
) -> RecordedResults:
    """Read `sources`: one that holds every model, or the baseline's and then the candidates'.

    Columns match `metrics` case-insensitively and take the spelling used in `metrics`.
    """
    if len(sources) not in (1, 2):
        raise UsageError("Give one file with both models, or the baseline's and the candidate's.")
    requested_metrics = list(metrics)
    labels = ["results"] if len(sources) == 1 else [BASELINE, CANDIDATE]
    tables = [
        ResultTable.from_source(open_source(source, label), requested_metrics)
        for source, label in zip(sources, labels, strict=True)
    ]
    if len(tables) == 1:
        arm_tables = _split_by_model(tables[0], baseline, candidates)
    else:
        arm_tables = [
            _select_arm_rows(BASELINE, tables[0], baseline),
            *_select_candidate_rows(tables[1], candidates),
        ]
    calls = [frames.build_calls_frame(arm_table.table, arm_table.arm) for arm_table in arm_tables]
    case_frames = [
        extract_case_rows(arm_table.table, arm_calls)
        for arm_table, arm_calls in zip(arm_tables, calls, strict=True)
    ]
    cases = merge_cases(pl.concat(case_frames))
    for arm_table, arm_calls in zip(arm_tables[1:], calls[1:], strict=True):
        _require_shared_ids([arm_tables[0], arm_table], [calls[0], arm_calls])
    notes = [note for table in tables for note in table.source.notes]
    if len(sources) == 2 and _has_identical_rows(arm_tables[:2]):
        notes.append(f"Both arms are the same rows of {tables[0].source.name}. Check the paths.")
    notes += [
        note
        for table_and_calls in zip(arm_tables, calls, strict=True)
        for note in _detect_uneven_repeats(*table_and_calls)
    ]
    arm_metrics = [arm_table.table.extract_metrics() for arm_table in arm_tables]
    return RecordedResults(
        Results(
            cases,
            pl.concat(calls),
            _build_scores(arm_tables, calls, [extracted.columns for extracted in arm_metrics]),
        ),
        [Arm(arm=arm_table.arm, model=arm_table.model) for arm_table in arm_tables],
        [
            *dict.fromkeys(notes),
            *_detect_changed_inputs(case_frames[0], pl.concat(case_frames[1:])),
        ],
        [message for extracted in arm_metrics for message in extracted.parse_errors],
    )


def _split_by_model(
    table: ResultTable, baseline: str | None, candidates: Sequence[str]
) -> list[_ArmTable]:
    source_name = table.source.name
    if "model" not in table.columns:
        raise UsageError(
            f"{source_name} has no model column. Add one, or give the baseline's file and the "
            "candidate's."
        )
    if len(candidates) > 1 and baseline is None:
        raise UsageError("Several candidates need a baseline. Name it with --baseline.")
    if baseline is None or not candidates:
        baseline, candidate = _infer_model_pair(table, baseline, next(iter(candidates), None))
        candidates = [candidate]
    if baseline in candidates:
        raise UsageError(
            f'The baseline and the candidate are both "{baseline}", so every row would be '
            "compared with itself. Name two models."
        )
    return [_select_arm_rows(BASELINE, table, baseline), *_select_candidate_rows(table, candidates)]


def _select_candidate_rows(table: ResultTable, models: Sequence[str]) -> list[_ArmTable]:
    """Return an arm for each of `models`, named after it. A single one is named `candidate`."""
    models = list(dict.fromkeys(models))
    if len(models) <= 1:
        return [_select_arm_rows(CANDIDATE, table, next(iter(models), None))]
    if "model" not in table.columns:
        raise UsageError(f"{table.source.name} has no model column to tell the candidates apart.")
    return [_select_arm_rows(name_candidate(model), table, model) for model in models]


def _infer_model_pair(
    table: ResultTable, baseline: str | None, candidate: str | None
) -> tuple[str, str]:
    """Infer whichever of `baseline` and `candidate` is None from the models in `table`.

    Row order is used only if the source sets `baseline_first`, because swapped arms would report a
    regression as an improvement.
    """
    models = _list_models(table)
    other_models = [model for model in models if model not in (baseline, candidate)]
    if len(models) == 2 and len(other_models) == 1:
        return baseline or other_models[0], candidate or other_models[0]
    if {BASELINE, CANDIDATE} <= set(models):
        return baseline or BASELINE, candidate or CANDIDATE
    if len(models) == 2 and table.source.baseline_first:
        return baseline or models[0], candidate or models[1]
    raise UsageError(
        f"{table.source.name} holds {format_count(len(models), 'model')}: "
        f"{', '.join(models[:30])}. "
        "Name two with --baseline and --candidate, or give a second file."
    )


def _list_models(table: ResultTable) -> list[str]:
    return table.get_identifier_column("model").drop_nulls().unique(maintain_order=True).to_list()


def _select_arm_rows(arm: str, table: ResultTable, requested_model: str | None) -> _ArmTable:
    source_name, column = table.source.name, table.get_identifier_column("model")
    if "model" not in table.columns:
        return _ArmTable(arm, requested_model or Path(source_name).stem, table)
    table.reject_rows(column.is_null(), "this row has no model. Give it one, or remove the row.")
    models = column.unique().sort().to_list()
    if requested_model is None and len(models) > 1:
        raise UsageError(
            f"{source_name} holds {len(models)} models: {', '.join(models[:30])}. Name one with "
            f"--{arm}."
        )
    model = models[0] if requested_model is None else requested_model
    if model not in models:
        raise UsageError(
            f'{source_name} has no rows of the model "{model}". '
            f"{suggest_closest_name(model, models)}"
        )
    # Dropping rows with a variant spelling would silently reduce the arm's sample size.
    spelling_variants = [
        other_model
        for other_model in models
        if other_model != model
        and _normalize_model_name(other_model) == _normalize_model_name(model)
    ]
    if spelling_variants:
        table.reject_rows(
            column == spelling_variants[0],
            f'"{spelling_variants[0]}" is "{model}" elsewhere. Use one spelling.',
        )
    return _ArmTable(arm, model, table.filter_rows(column == model))


def _normalize_model_name(model: str) -> str:
    return unicodedata.normalize("NFKC", model).casefold().rstrip(".")


def _require_shared_ids(arm_tables: list[_ArmTable], calls: list[pl.DataFrame]) -> None:
    baseline_ids, candidate_ids = (frame["example_id"] for frame in calls)
    if (
        not (candidate_ids == baseline_ids[0]).any()
        and not candidate_ids.is_in(baseline_ids.implode()).any()
    ):
        raise UsageError(
            f'No id is in both arms: {arm_tables[0].model} has ids such as "{baseline_ids[0]}", '
            "and "
            f'{arm_tables[1].model} such as "{candidate_ids[0]}". Give each case the same id in '
            "both."
        )


def _has_identical_rows(arm_tables: list[_ArmTable]) -> bool:
    baseline_table, candidate_table = (arm_table.table for arm_table in arm_tables)
    return (
        baseline_table.source.name == candidate_table.source.name
        and baseline_table.indices.equals(candidate_table.indices)
    )


def _detect_uneven_repeats(arm_table: _ArmTable, calls: pl.DataFrame) -> Iterator[str]:
    """Yield a note if repeat counts in `calls` differ between cases.

    Some tools omit the rows of failed calls, which biases scores upward.
    """
    if not calls["repeat"].max():
        return
    counts = calls.group_by("example_id").len()
    incomplete_ids = counts.filter(pl.col("len") < pl.col("len").max())["example_id"]
    if len(incomplete_ids):
        yield (
            f"The {arm_table.arm} has fewer than {counts['len'].sort()[-1]} repeats for "
            f'{format_count(len(incomplete_ids), "case")}, such as "{incomplete_ids.sort()[0]}". '
            "Each is averaged over "
            "the rows that it has. If failed calls were left out, add them with an `error`."
        )


def _build_scores(
    arm_tables: list[_ArmTable], calls: list[pl.DataFrame], metrics: list[dict[str, pl.Series]]
) -> pl.DataFrame:
    if not any(metrics) and not all(
        "answer" in arm_table.table.columns for arm_table in arm_tables
    ):
        table = arm_tables[0].table
        raise UsageError(
            f"{table.source.name} has no metric: add a column of numbers, or of true and false. "
            f"Its columns are: {', '.join(table.frame.columns[:20])}."
        )
    continuous_metrics = {
        name
        for columns in metrics
        for name, values in columns.items()
        if normalize_column_name(name) != "pass_rate"
        and (values.is_finite() & (values != 0) & (values != 1)).any()
    }
    return pl.concat(
        frames.build_scores_frame(frame, columns, columns.keys() - continuous_metrics)
        for frame, columns in zip(calls, metrics, strict=True)
    )


def _detect_changed_inputs(baseline: pl.DataFrame, candidate: pl.DataFrame) -> Iterator[str]:
    """Yield a note if an id has different inputs in `baseline` and `candidate`. Raise if most do.

    Inspect and promptfoo derive ids from row position, so an edited dataset pairs incorrectly.
    """
    baseline_inputs, candidate_inputs = (
        frame.select("example_id", "inputs").drop_nulls().unique()
        for frame in (baseline, candidate)
    )
    pairs = (
        baseline_inputs.sort("inputs")
        .unique("example_id", keep="first")
        .join(candidate_inputs, on="example_id")
    )
    changed_ids = sorted(
        {
            case_id
            for case_id, left, right in pairs.filter(
                pl.col("inputs") != pl.col("inputs_right")
            ).iter_rows()
            if not is_json_equal(_parse_input_values(left), _parse_input_values(right))
        }
    )
    if not changed_ids:
        return
    message = (
        f"The two arms were given other inputs under the same id in "
        f'{format_count(len(changed_ids), "case")}, such as "{changed_ids[0]}". '
        "Check that both ran on the same dataset, in the same order."
    )
    if 2 * len(changed_ids) > pairs["example_id"].n_unique():
        raise UsageError(f"{message} If the column holds each arm's own prompt, rename it.")
    yield message


def _parse_input_values(cell: str) -> Any:
    """Return the inputs in `cell`. A single input loses its name, which varies by tool."""
    inputs = drop_null_fields(parse_json_container(cell))
    is_single = isinstance(inputs, dict) and len(inputs) == 1
    return convert_to_text(*inputs.values()).strip() if is_single else inputs
