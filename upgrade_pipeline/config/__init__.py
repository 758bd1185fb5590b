"""Schemas and loaders for config.yaml and pricing.yaml."""
