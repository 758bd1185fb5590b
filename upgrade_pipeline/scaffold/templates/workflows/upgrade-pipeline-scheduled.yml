# On the default branch, after each push and each weekday: compares each new model with the
# baseline, and saves the cache that pull requests start from. It changes no config.
name: Watch models and cache the baseline

on:
  push:
    branches: ["**"]  # The job selects the default branch, whatever its name.
  schedule:
    - cron: "17 6 * * 1-5"
  workflow_dispatch:

permissions:
  contents: write  # To push STATE_BRANCH
  # pull-requests: write  # Needed only with schedule.pull_request

concurrency:
  group: upgrade-pipeline-scheduled-${{ github.ref }}
  cancel-in-progress: false

env:
  DIRECTORY: .  # The directory that holds config.yaml
  REQUIREMENTS: requirements.txt
  MAX_SPEND: 20  # The most that caching the baseline may spend in one run, in dollars
  STATE_BRANCH: upgrade-pipeline-model-watch

jobs:
  scheduled:
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 240
    defaults:
      run:
        working-directory: ${{ env.DIRECTORY }}
    env:
      HAS_CACHE_KEY: ${{ secrets.UPGRADE_PIPELINE_CACHE_KEY != '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # New cases run on the promoted commit.
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"

      - name: Install
        id: install
        env:
          PACKAGE: ${{ vars.UPGRADE_PIPELINE_PACKAGE }}
        run: |
          if [ -f "$REQUIREMENTS" ]; then pip install -r "$REQUIREMENTS"; fi
          if [ -n "$PACKAGE" ]; then pip install "$PACKAGE"; fi
          for wheel in "$GITHUB_WORKSPACE"/.github/upgrade-pipeline/*.whl; do
            if [ -f "$wheel" ] && ! command -v upgrade-pipeline; then pip install "$wheel"; fi
          done
          if ! command -v upgrade-pipeline; then
            echo "::error::Put upgrade-pipeline's git URL or wheel in $REQUIREMENTS, or in the repository variable UPGRADE_PIPELINE_PACKAGE."
            exit 1
          fi

      # A fork can read the default branch's cache, so it is encrypted, and unused without a key.
      - name: Restore the cache
        id: cache
        if: env.HAS_CACHE_KEY == 'true'
        uses: actions/cache/restore@v6
        with:
          path: ${{ runner.temp }}/upgrade-pipeline.tar.gpg
          key: upgrade-pipeline-encrypted-${{ env.DIRECTORY }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: upgrade-pipeline-encrypted-${{ env.DIRECTORY }}-

      - name: Decrypt the cache
        id: decrypt
        env:
          CACHE_KEY: ${{ secrets.UPGRADE_PIPELINE_CACHE_KEY }}
        run: |
          archive="$RUNNER_TEMP/upgrade-pipeline.tar"
          if [ -z "$CACHE_KEY" ]; then
            echo "::warning::The secret UPGRADE_PIPELINE_CACHE_KEY is not set, so no calls are cached."
          elif [ -f "$archive.gpg" ]; then
            if gpg --batch --yes --quiet --no-symkey-cache --passphrase-fd 0 --output "$archive" \
              --decrypt "$archive.gpg" <<< "$CACHE_KEY"; then
              tar -xf "$archive"
            else
              echo "::warning::UPGRADE_PIPELINE_CACHE_KEY does not decrypt the cache, so it is ignored."
            fi
          fi

      # The list of known models is on a branch, because a cache can be evicted.
      - name: Restore the model watch state
        id: restore-state
        run: |
          if commit=$(git rev-parse --quiet --verify "refs/remotes/origin/$STATE_BRANCH"); then
            mkdir -p .upgrade-pipeline/model_watch
            git -C "$GITHUB_WORKSPACE" archive "$commit" | tar -xf - -C .upgrade-pipeline/model_watch
          fi

      - name: Compare each new model
        id: watch
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          LANGSMITH_API_KEY: ${{ secrets.LANGSMITH_API_KEY }}
          SLACK_WEBHOOK_URL: ${{ secrets.SLACK_WEBHOOK_URL }}  # Named by notify.webhook_env
          # Needed only with schedule.pull_request. The app's code can read it.
          # GITHUB_TOKEN: ${{ github.token }}
        run: upgrade-pipeline scheduled --if-configured

      - name: Save the model watch state
        id: save-state
        if: always() && steps.restore-state.outcome == 'success'
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          shopt -s nullglob
          files=("$PWD"/.upgrade-pipeline/model_watch/*.json)
          if [ "${#files[@]}" -eq 0 ]; then exit 0; fi
          cd "$GITHUB_WORKSPACE"
          tree=$(for file in "${files[@]}"; do
            printf '100644 blob %s\t%s\n' "$(git hash-object -w "$file")" "${file##*/}"
          done | git mktree)
          parents=()
          if parent=$(git rev-parse --quiet --verify "refs/remotes/origin/$STATE_BRANCH"); then
            if [ "$tree" = "$(git rev-parse "$parent^{tree}")" ]; then exit 0; fi
            parents=(-p "$parent")
          fi
          commit=$(git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit-tree "${parents[@]}" -m "Update the model watch state" "$tree")
          GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.extraheader \
            GIT_CONFIG_VALUE_0="Authorization: Basic $(printf 'x-access-token:%s' "$GITHUB_TOKEN" | base64 -w0)" \
            git push --quiet origin "$commit:refs/heads/$STATE_BRANCH"

      - name: Cache the baseline for pull requests
        id: baseline
        if: ${{ !cancelled() && steps.cache.outcome == 'success' && steps.decrypt.outcome == 'success' }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          LANGSMITH_API_KEY: ${{ secrets.LANGSMITH_API_KEY }}
        run: |
          code=0
          upgrade-pipeline run --full --max-spend "$MAX_SPEND" || code=$?
          # 0, 10 and 20 are verdicts, which gate only pull requests.
          case "$code" in 0 | 10 | 20) ;; *) exit "$code" ;; esac

      - name: Encrypt the cache
        id: encrypt
        if: always() && steps.cache.outcome == 'success' && steps.decrypt.outcome == 'success'
        env:
          CACHE_KEY: ${{ secrets.UPGRADE_PIPELINE_CACHE_KEY }}
        run: |
          archive="$RUNNER_TEMP/upgrade-pipeline.tar"
          if [ -n "$CACHE_KEY" ] && [ -d .upgrade-pipeline ]; then
            tar -cf "$archive" --exclude .upgrade-pipeline/model_watch .upgrade-pipeline
            gpg --batch --yes --quiet --no-symkey-cache --passphrase-fd 0 --output "$archive.gpg" \
              --symmetric --cipher-algo AES256 "$archive" <<< "$CACHE_KEY"
            echo "encrypted=true" >> "$GITHUB_OUTPUT"
          fi

      - name: Save the cache
        if: always() && steps.encrypt.outputs.encrypted == 'true'
        uses: actions/cache/save@v6
        with:
          path: ${{ runner.temp }}/upgrade-pipeline.tar.gpg
          key: ${{ steps.cache.outputs.cache-primary-key }}

      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: reports-${{ github.run_attempt }}
          path: ${{ env.DIRECTORY }}/reports
          if-no-files-found: ignore
