"""The target that calls an HTTP endpoint."""
