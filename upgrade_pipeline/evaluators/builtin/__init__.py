"""Evaluators that need no judge. The registry loads `EVALUATOR_FACTORIES` from each module."""
