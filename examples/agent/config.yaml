project: bike-desk
dataset: cases.jsonl
target: app:run

baseline: {model: planner-1, prompt: prompts/desk@v1}
candidate: {model: planner-2, prompt: prompts/desk@v1}

evaluators: [tool_calls, "checks:self_served"]
metrics: {primary: tool_calls, guardrails: [self_served]}
gates: {flips: sign_off, max_cost_increase: 0.2}

shadow: {source: logs/*.jsonl, sample_rate: 0.5, evaluators: ["checks:self_served"]}
