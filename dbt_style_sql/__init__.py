"""The SQL views: one SELECT a file, joined by ref()."""
