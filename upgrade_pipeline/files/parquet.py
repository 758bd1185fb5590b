"""Reads user-supplied Parquet files."""

from collections.abc import Iterator
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import polars as pl

from upgrade_pipeline.errors import UsageError
from upgrade_pipeline.files.headers import Row
from upgrade_pipeline.files.limits import (
    MAX_COMPRESSION_RATIO,
    MAX_PARQUET_EXPANSION_BYTES,
    MAX_PARQUET_ROWS,
    build_size_error,
)
from upgrade_pipeline.files.opening import format_path, open_input_file
from upgrade_pipeline.files.reading import parse_json

_BATCH_ROWS = 1000
_VALUE_BYTES = 8
_PLAIN_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED", "DELTA_LENGTH_BYTE_ARRAY"}


def read_parquet_frame(path: Path) -> pl.DataFrame:
    try:
        with open_input_file(path):
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            if scan.select(pl.len()).collect().item() > MAX_PARQUET_ROWS:
                raise UsageError(
                    f"{format_path(path)} is over the limit of {MAX_PARQUET_ROWS:,} rows. Split it."
                )
            _validate_decoded_size(path)
            return scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(
            f"{format_path(path)} is corrupt, or is not Parquet ({reason}). Save it again."
        ) from None


def read_parquet_rows(path: Path) -> Iterator[Row]:
    frame, source_name = read_parquet_frame(path), format_path(path)
    for column, dtype in frame.schema.items():
        if "Binary" in repr(dtype):
            raise UsageError(
                f'{source_name}: the column "{column}" holds bytes. Store text, or a path.'
            )
    # The JSON round trip converts dates and decimals to strings, as in the other formats.
    batches = (
        parse_json(rows.write_json(), source_name) for rows in frame.iter_slices(_BATCH_ROWS)
    )
    for row_number, fields in enumerate(chain.from_iterable(batches), start=1):
        yield Row(f"{source_name} row {row_number}", drop_null_fields(fields))


def _validate_decoded_size(path: Path) -> None:
    """Raise `UsageError` if `path` decodes to more than the limit, without decoding it."""
    import pyarrow as pa  # type: ignore[import-untyped]

    limit_bytes = max(MAX_PARQUET_EXPANSION_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    try:
        is_too_large = any(
            size > limit_bytes for size in accumulate(_iter_sizes(path, limit_bytes))
        )
    except (pa.ArrowException, OSError) as error:
        raise pl.exceptions.ComputeError(str(error)) from error
    if is_too_large:
        hint = "Store repeated text once, outside the file, or leave out what is not needed."
        raise build_size_error(f"{format_path(path)}, decoded,", limit_bytes, hint)


def _iter_sizes(path: Path, limit_bytes: int) -> Iterator[int]:
    """Yield the decoded size of `path` in parts: what its metadata shows, then its strings."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    for group_index in range(metadata.num_row_groups):
        group = metadata.row_group(group_index)
        for index in range(group.num_columns):
            value_bytes = max(metadata.schema.column(index).length, _VALUE_BYTES)
            chunk = group.column(index)
            yield max(chunk.total_uncompressed_size, chunk.num_values * value_bytes)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [
        chunk
        for group in groups
        for chunk in map(group.column, range(group.num_columns))
        if chunk.physical_type == "BYTE_ARRAY"
    ]
    # Dictionary and prefix encodings store a repeated string once, so read the values.
    chunks = [chunk for chunk in chunks if not _PLAIN_ENCODINGS.issuperset(chunk.encodings)]
    if sum(chunk.num_values * chunk.total_uncompressed_size for chunk in chunks) <= limit_bytes:
        return
    columns = list({chunk.path_in_schema for chunk in chunks})
    has_prefixes = any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks)
    file = parquet.ParquetFile(path, read_dictionary=None if has_prefixes else columns)
    for group_index in range(metadata.num_row_groups):
        for batch in file.iter_batches(16 if has_prefixes else 2**20, [group_index], columns):
            yield from map(_measure_strings, batch.columns)


def _measure_strings(array: Any) -> int:
    """Return the size in bytes of the Arrow `array`, with its dictionaries expanded."""
    import pyarrow as pa
    from pyarrow import compute

    if isinstance(array, pa.DictionaryArray):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return int(compute.sum(lengths).as_py() or 0)
    if isinstance(array, pa.StructArray):
        return sum(map(_measure_strings, array.flatten()))
    return _measure_strings(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)


def drop_null_fields(value: Any) -> Any:
    """Remove null fields from `value` recursively. Columnar formats pad absent fields with null."""
    if isinstance(value, dict):
        return {key: drop_null_fields(item) for key, item in value.items() if item is not None}
    return [drop_null_fields(item) for item in value] if isinstance(value, list) else value
