"""Scoring of outputs: built-in evaluators, user evaluators and the judge."""
