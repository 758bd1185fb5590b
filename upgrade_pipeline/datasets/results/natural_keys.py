"""Ids for results that have none: lm-evaluation-harness, ragas and deepeval pair on other keys."""

import polars as pl

from upgrade_pipeline.datasets.values import normalize_identifier, parse_json_container
from upgrade_pipeline.hashing import compute_content_hash


def add_natural_key(
    frame: pl.DataFrame, names: dict[str, str], columns: dict[str, str]
) -> pl.DataFrame | None:
    """Return `frame` with an `example_id` column, or None if nothing identifies its rows.

    `names` maps normalized names, and `columns` maps roles, to the columns of `frame`.
    """
    if "doc_id" in names:
        frame = frame.rename({names["doc_id"]: "example_id"})
        if "filter" not in names or frame[names["filter"]].n_unique() == 1:
            return frame
        # The harness writes a row for each answer filter, so each filter is a slice of the cases.
        case_id, answer_filter = pl.col("example_id"), pl.col(names["filter"])
        return frame.with_columns(
            example_id=pl.format("{}/{}", case_id, answer_filter),
            cluster=case_id,
            slice=answer_filter,
        )
    if "input" not in columns:
        return None
    frame = frame.with_columns(
        example_id=pl.Series(map(_hash_input, frame[columns["input"]].to_list()), dtype=pl.String)
    )
    if "repeat" in columns:
        return frame
    key_columns = ["example_id", *filter(None, [columns.get("model")])]
    return frame.with_columns(repeat=pl.int_range(pl.len()).over(key_columns))


def _hash_input(value: object) -> str | None:
    value = parse_json_container(value)
    key = value if isinstance(value, dict | list) else normalize_identifier(value)
    return None if key is None else compute_content_hash(key)[:12]
