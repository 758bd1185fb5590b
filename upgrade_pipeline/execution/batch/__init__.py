"""Calls through the providers' batch APIs."""
