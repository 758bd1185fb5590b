"""Sequential tests, which stay valid under repeated analysis."""
