"""Stops a run once the remaining calls cannot change its verdict."""
