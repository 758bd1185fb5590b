"""Compares each model that a provider newly lists."""
