"""Pure functions that derive a verdict from results and a policy. No I/O."""
