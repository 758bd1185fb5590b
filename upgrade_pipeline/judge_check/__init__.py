"""Measures a judge's agreement with human labels."""
