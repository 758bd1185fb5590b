"""Canary analysis: decides a rollout from concurrent live traffic."""
