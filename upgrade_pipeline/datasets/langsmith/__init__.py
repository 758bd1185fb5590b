"""Reads datasets from LangSmith."""
