# Can SmolLM2-135M stand in for SmolLM2-360M? The steps are in docs/local-models.md.
project: local-models
dataset: questions.csv  # 80 synthetic questions
target: builtin:openai

# llama-server holds one model, so each arm has its own server.
baseline:
  model: smollm2-360m
  base_url: http://127.0.0.1:8360/v1
  prompt: prompt.txt
  params: &params {temperature: 0, max_tokens: 24}
candidate:
  model: smollm2-135m
  base_url: http://127.0.0.1:8135/v1
  prompt: prompt.txt
  params: *params

evaluators: [contains, f1]
metrics: {primary: contains, tracked: [f1]}
judge:
  provider: openai
  model: smollm2-360m
  base_url: http://127.0.0.1:8360/v1
  params: {temperature: 0, max_tokens: 120}

repeats: 1      # At temperature 0, a repeat would give the same answer.
concurrency: 1  # Both servers share the processor.
