"""Immutable records and frame schemas shared between stages. No I/O."""
