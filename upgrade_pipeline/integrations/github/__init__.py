"""Pull-request comments and GitHub Actions."""
