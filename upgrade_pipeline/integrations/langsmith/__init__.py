"""Uploads comparisons to LangSmith."""
