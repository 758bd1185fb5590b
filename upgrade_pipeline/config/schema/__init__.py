"""The sections of config.yaml."""
