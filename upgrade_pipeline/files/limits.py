"""Size limits for input files. Each limit is far above typical use."""

from upgrade_pipeline.errors import UsageError

MB = 1024 * 1024

MAX_FILE_BYTES = 4096 * MB
"""Applies to JSONL, CSV, Parquet and archives, which are streamed or read by column."""
MAX_DOCUMENT_BYTES = 256 * MB
"""Applies to JSON, plain text and archive members, which are read fully into memory."""
MAX_YAML_BYTES = 64 * MB
"""Applies both before and after alias expansion."""
MAX_ROW_BYTES = 16 * MB
MAX_OUTPUT_BYTES = 8 * MB
"""Applies to the JSON-encoded output of one target call."""
MAX_PARQUET_ROWS = 50_000_000
MAX_PARQUET_EXPANSION_BYTES = 512 * MB
"""A Parquet file may decode to this size, or to `MAX_COMPRESSION_RATIO` times its own."""
MAX_SHEET_CELLS = 50_000_000
MAX_DEPTH = 200
MAX_COMPRESSION_RATIO = 200
"""The maximum ratio of an archive's uncompressed size to its file size."""


def build_size_error(subject: str, limit_bytes: int, hint: str) -> UsageError:
    return UsageError(f"{subject} is over the limit of {limit_bytes // MB:,} MB. {hint}")


def build_depth_error(location: str) -> UsageError:
    return UsageError(f"{location}: nesting is over the limit of {MAX_DEPTH} levels. Flatten it.")
