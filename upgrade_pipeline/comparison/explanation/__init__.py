"""Finds what the regressed cases of a comparison have in common."""
