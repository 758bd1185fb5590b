"""Reads and writes eval sets."""
