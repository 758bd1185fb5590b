"""Searches for a prompt that suits the candidate model, and decides on held-out cases."""
