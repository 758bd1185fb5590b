# The cases are synthetic. docs/gates.md walks through this project.
project: triage
dataset: cases.jsonl
target: app:run
baseline: {model: keyword-rules, prompt: prompts/triage@v1}
candidate: {model: keyword-rules, prompt: prompts/triage@v2}
evaluators: [golden]
metrics: {primary: golden}
gates:
  critical: [food_safety]
  flips: sign_off
  max_drop: 0.02
