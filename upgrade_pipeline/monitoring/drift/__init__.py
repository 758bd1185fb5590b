"""Drift detection against the promoted release."""
