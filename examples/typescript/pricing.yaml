# Synthetic prices, in dollars per million tokens.
router-large: {input: 3.0, output: 15.0}
router-small: {input: 1.0, output: 5.0}
router-tiny: {input: 0.2, output: 1.0}
