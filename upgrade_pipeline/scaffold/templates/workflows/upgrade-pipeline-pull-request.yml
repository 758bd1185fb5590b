# Require the checks "eval / verdict" and "eval / caveats" in the branch's protection rule.
name: Evaluate pull request

on:
  # No path filter: a required check that never starts stays pending. Unchanged calls are cached.
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group:

permissions:
  contents: read
  pull-requests: write

# A run is never cancelled midway, so that the calls it paid for reach the cache.
concurrency:
  group: upgrade-pipeline-${{ github.event.pull_request.number || github.ref }}
  cancel-in-progress: false

jobs:
  eval:
    uses: ./.github/workflows/upgrade-pipeline-compare.yml
    secrets:
      ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      LANGSMITH_API_KEY: ${{ secrets.LANGSMITH_API_KEY }}
      UPGRADE_PIPELINE_CACHE_KEY: ${{ secrets.UPGRADE_PIPELINE_CACHE_KEY }}
