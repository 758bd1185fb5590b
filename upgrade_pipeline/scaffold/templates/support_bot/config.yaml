# A support bot with offline stand-in models and synthetic data. It runs as it is.
# To compare your own app: point `dataset` at your cases, and call your app in app.py.
project: support-bot
dataset: data/cases.jsonl
target: app:run                 # or {function, python}, {command}, {url}, builtin:anthropic

baseline: {model: offline-large-2025, prompt: prompts/answer@v1}
candidate: {model: offline-small-2026, prompt: prompts/answer@v1}
adapted_candidate: {model: offline-small-2026, prompt: prompts/answer@v2}

evaluators: [contains, "recall@3", "checks:cites_the_right_article"]
metrics:
  primary: contains             # the answer holds the fact that the customer asked for
  guardrails: ["recall@3"]
  tracked: [cites_the_right_article]

decision:
  primary_margin: -0.02         # the largest drop that you could live with
repeats: 3
concurrency: 8
traffic: {monthly_queries: 120000}

# What proposes prompts for `upgrade-pipeline adapt`. This one is simulated: for your own app, write
# {provider: anthropic, model: MODEL}.
adaptation: {model: simulated-proposer, target: "offline_proposer:propose", max_proposals: 2}

# Rules that block a release on their own. `upgrade-pipeline aa` suggests values.
# gates:
#   critical: [returns]
#   flips: sign_off

# For correctness, faithfulness, answer_relevance and rubrics of your own.
# judge: {provider: anthropic, model: claude-haiku-4-5-20251001}

# Compare each model that a provider releases. The weekday workflow lists none without this.
# schedule: {provider: anthropic, include: ["claude-*"]}
# notify: {webhook_env: SLACK_WEBHOOK_URL}
