"""Comparisons of recorded results."""
