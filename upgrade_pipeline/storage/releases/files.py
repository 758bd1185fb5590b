"""Serializes a release as three files, which are committed to git and contain no inputs or outputs.

cases.jsonl contains only scores, one line per case, so its diff shows the cases that changed.
Lengths, tokens and cost differ on every line between models, and are stored in calls.jsonl.
"""

from pathlib import Path
from typing import Any

import orjson
import polars as pl

from upgrade_pipeline.domain.release import (
    BASELINE_VERSION,
    RELEASE_CALLS,
    RELEASE_SCORES,
    Release,
    SignOff,
)
from upgrade_pipeline.domain.results import conform_to_schema
from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.atomic import write_text
from upgrade_pipeline.hashing import compute_content_hash
from upgrade_pipeline.storage.versions import parse_versioned_json

RELEASE_FILENAME, CASES_FILENAME, CALLS_FILENAME = "release.json", "cases.jsonl", "calls.jsonl"
_RESTORE_HINT = (
    "Restore baseline/ from one commit, or resolve the merge with one side's entire directory."
)


def write_release(
    directory: Path, release: Release, scores: pl.DataFrame, calls: pl.DataFrame
) -> Release:
    """Write the release files to `directory`, and return `release` with their checksums."""
    texts = {CASES_FILENAME: _serialize_cases(scores), CALLS_FILENAME: _serialize_calls(calls)}
    checksums = {name: compute_content_hash(text) for name, text in texts.items()}
    release = release.model_copy(update={"checksums": checksums})
    texts[RELEASE_FILENAME] = release.model_dump_json(indent=2) + "\n"
    for name, text in texts.items():
        write_text(directory / name, text)
    return release


def read_release(directory: Path) -> Release:
    path = directory / RELEASE_FILENAME
    return parse_record(Release, _read_file(path), path)


def read_release_results(directory: Path) -> tuple[Release, pl.DataFrame, pl.DataFrame]:
    """Return the release in `directory` with its scores and calls."""
    release = read_release(directory)
    calls = pl.read_ndjson(
        _read_verified_file(directory / CALLS_FILENAME, release), schema=RELEASE_CALLS
    )
    return (
        release,
        _parse_scores(_read_verified_file(directory / CASES_FILENAME, release), release, calls),
        calls,
    )


def parse_record[RecordT: (Release, SignOff)](
    record_type: type[RecordT], text: str | bytes, path: Path, line_suffix: str = ""
) -> RecordT:
    """Parse `text` as `record_type`. Errors report `path` and `line_suffix` as the location."""
    try:
        return parse_versioned_json(text, record_type, BASELINE_VERSION, path)
    except ValueError as error:
        raise UsageError(f"{path}{line_suffix} has an invalid format. {_RESTORE_HINT}") from error


def _read_file(path: Path) -> str:
    try:
        # Text mode normalizes the CRLF line endings of a Windows checkout.
        return path.read_text(encoding="utf-8")
    except (FileNotFoundError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is missing or corrupt. {_RESTORE_HINT}") from error


def _read_verified_file(path: Path, release: Release) -> bytes:
    text = _read_file(path)
    if compute_content_hash(text) != release.checksums.get(path.name):
        raise UsageError(f'{path} is not the one promoted as "{release.name}". {_RESTORE_HINT}')
    return text.encode()


def _serialize_cases(scores: pl.DataFrame) -> str:
    by_metric = (
        scores.sort("example_id", "metric", "repeat")
        .group_by("example_id", "case_hash", "metadata_hash", "metric", maintain_order=True)
        .agg("score", unscored=pl.col("status").is_in(["error", "missing"]).any())
    )
    lines: dict[str, dict[str, Any]] = {}
    for case_id, case_hash, metadata_hash, metric, repeat_scores, unscored in by_metric.iter_rows():
        line = lines.setdefault(case_id, {"id": case_id, "hash": case_hash, "scores": {}})
        if metadata_hash:
            line["metadata_hash"] = metadata_hash
        line["scores"][metric] = repeat_scores
        if unscored:
            line.setdefault("unscored", []).append(metric)
    return "".join(orjson.dumps(line).decode() + "\n" for line in lines.values())


def _serialize_calls(calls: pl.DataFrame) -> str:
    return calls.sort("example_id", "repeat").write_ndjson()


def _parse_scores(lines: bytes, release: Release, calls: pl.DataFrame) -> pl.DataFrame:
    schema: dict[str, pl.DataType] = {
        "id": pl.String(),
        "hash": pl.String(),
        "metadata_hash": pl.String(),
        "scores": pl.Struct(dict.fromkeys(release.pass_fail, pl.List(pl.Float64))),
        "unscored": pl.List(pl.String),
    }
    cases = pl.read_ndjson(lines, schema=schema).lazy()
    rows = pl.concat(
        _select_metric_rows(cases, name, pass_fail=pass_fail)
        for name, pass_fail in release.pass_fail.items()
    )
    call_status = calls.lazy().select("example_id", "repeat", call="status")
    status = (
        pl.when(pl.col("call") == "failed")
        .then(pl.lit("failed"))
        .when(pl.col("score").is_not_null())
        .then(pl.lit("scored"))
        .when("unscored")
        .then(pl.lit("error"))
        .otherwise(pl.lit("not_applicable"))
    )
    joined = rows.join(call_status, on=["example_id", "repeat"], how="left", maintain_order="left")
    return conform_to_schema(joined.with_columns(status=status).collect(), RELEASE_SCORES)


def _select_metric_rows(cases: pl.LazyFrame, metric: str, *, pass_fail: bool) -> pl.LazyFrame:
    return (
        cases.select(
            example_id="id",
            case_hash="hash",
            metadata_hash="metadata_hash",
            metric=pl.lit(metric),
            score=pl.col("scores").struct.field(metric),
            pass_fail=pl.lit(pass_fail),
            unscored=pl.col("unscored").list.contains(metric),
        )
        .drop_nulls("score")
        .with_columns(repeat=pl.int_ranges(pl.col("score").list.len(), dtype=pl.Int32))
        .explode("score", "repeat")
    )
