"""Model APIs behind one interface. Each SDK is imported on first use."""
