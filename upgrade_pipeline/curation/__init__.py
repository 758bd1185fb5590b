"""Turns production data into dataset cases."""
