"""The baseline/ directory: promoted releases and sign-offs."""
