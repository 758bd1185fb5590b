project: ticket-router
dataset: cases.jsonl
target: {command: [node, serve.ts]}

baseline: {model: router-large}
candidate: {model: router-small}

evaluators: [exact_match]
metrics: {primary: exact_match}
