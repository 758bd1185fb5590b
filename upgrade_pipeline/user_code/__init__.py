"""Loading and fingerprinting of the user's source code."""
