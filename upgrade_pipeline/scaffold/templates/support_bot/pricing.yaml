# Dollars per million tokens. A model that is not listed has an unknown cost, never zero.

# Invented prices for the offline stand-in models.
offline-large-2025: {input: 3.0, cached_input: 0.3, output: 15.0}
offline-small-2026: {input: 1.0, cached_input: 0.1, output: 5.0}
simulated-proposer: {input: 3.0, cached_input: 0.3, output: 15.0}
