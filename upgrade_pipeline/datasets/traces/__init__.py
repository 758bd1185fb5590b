"""Production traces, and masking of the personal data in them."""
