"""Estimates a run's calls and cost without making a call."""
