project: help-desk
dataset: cases.jsonl
target: app:run
baseline: recorded
candidate: {model: desk-small}
evaluators: ["checks:resolves"]
metrics: {primary: resolves}
repeats: 1
