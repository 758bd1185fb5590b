"""Loaders for eval cases and recorded results, in native and third-party formats."""
