"""Dagster assets, checks and jobs: thin definitions that delegate to the library."""
