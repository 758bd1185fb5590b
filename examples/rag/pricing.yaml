# Made-up prices, in dollars per million tokens.
reader-large: {input: 3.0, output: 15.0}
reader-small: {input: 0.8, output: 4.0}
