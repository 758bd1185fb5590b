"""Reads results that other tools recorded."""
