"""Paired statistics as pure functions of arrays. No I/O and no policy."""
