"""Renderers for the `Report` record, one per output format."""
