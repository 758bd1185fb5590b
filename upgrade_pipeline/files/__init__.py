"""Size-limited readers for user files, and atomic writes."""
