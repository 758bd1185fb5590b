"""The terminal summary of a report."""
