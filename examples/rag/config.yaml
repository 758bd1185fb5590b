project: shop-answers
dataset: cases.jsonl
target: app:run
target_paths: [pages]

baseline: {model: reader-large, prompt: prompts/answer@v1}
candidate: {model: reader-small, prompt: prompts/answer@v1}

evaluators: [contains, "recall@1", "checks:grounded"]
metrics: {primary: contains, guardrails: ["recall@1", grounded]}
gates: {critical: [safety], flips: sign_off}
traffic: {monthly_queries: 500000}

shadow: {source: logs/*.jsonl, sample_rate: 0.5, evaluators: ["checks:grounded"]}
