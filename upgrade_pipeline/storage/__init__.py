"""Storage under .upgrade-pipeline/: the call journal, Parquet tables and SQL views."""
