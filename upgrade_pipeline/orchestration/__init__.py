"""Launch Dagster jobs: in process, through the UI, or on a server over GraphQL."""
