# Made-up prices, in dollars per million tokens.
planner-1: {input: 1.0, output: 5.0}
planner-2: {input: 1.0, output: 5.0}
