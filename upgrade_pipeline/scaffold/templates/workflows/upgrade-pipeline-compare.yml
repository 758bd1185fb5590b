# Compares a pull request with its base branch. Call it on `pull_request` and `merge_group`, and
# never on `pull_request_target`, which would hand a fork's code your secrets.
name: Compare with the base branch

on:
  workflow_call:
    inputs:
      directory:
        description: The directory that holds config.yaml
        type: string
        default: .
      requirements:
        description: The pip requirements file in that directory
        type: string
        default: requirements.txt
      python-version:
        type: string
        default: "3.14"
      max-spend:
        description: The most that one run may spend, in dollars
        type: number
        default: 20
      label:
        description: The label by which a reviewer acknowledges caveats
        type: string
        default: caveats-acknowledged
    secrets:
      ANTHROPIC_API_KEY:
        required: false
      OPENAI_API_KEY:
        required: false
      LANGSMITH_API_KEY:
        required: false
      UPGRADE_PIPELINE_CACHE_KEY:
        required: false

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    defaults:
      run:
        working-directory: ${{ inputs.directory }}
    outputs:
      exit-code: ${{ steps.run.outputs.exit-code }}
      acknowledged: ${{ steps.comment.outputs.acknowledged }}
    env:
      HAS_CACHE_KEY: ${{ secrets.UPGRADE_PIPELINE_CACHE_KEY != '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # The baseline runs on the base branch, or on the promoted commit.
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: ${{ inputs.python-version }}

      - name: Install
        id: install
        env:
          REQUIREMENTS: ${{ inputs.requirements }}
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
          key: upgrade-pipeline-encrypted-${{ inputs.directory }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: upgrade-pipeline-encrypted-${{ inputs.directory }}-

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

      - name: Compare
        id: run
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          LANGSMITH_API_KEY: ${{ secrets.LANGSMITH_API_KEY }}
          MAX_SPEND: ${{ inputs.max-spend }}
          MERGE_GROUP_BASE: ${{ github.event.merge_group.base_sha }}
        run: |
          base="${MERGE_GROUP_BASE:-origin/$GITHUB_BASE_REF}"
          options=(--baseline-ref "$base")
          if files=$(git ls-tree "$base" config.yaml) && [ -z "$files" ]; then
            echo "::notice::$base has no config.yaml, so both arms run on this commit's code."
            options=()
          fi
          code=0
          upgrade-pipeline run "${options[@]}" --mode auto --max-spend "$MAX_SPEND" \
            --json > "$RUNNER_TEMP/report.json" || code=$?
          echo "exit-code=$code" >> "$GITHUB_OUTPUT"
          # By id, since the cache also holds earlier comparisons.
          echo "comparison=$(jq -r .comparison_id "$RUNNER_TEMP/report.json")" >> "$GITHUB_OUTPUT"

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

      - name: Comment
        id: comment
        if: steps.run.outputs.comparison != '' && github.event_name != 'merge_group'
        continue-on-error: true  # A comment that fails must not change the verdict.
        env:
          GITHUB_TOKEN: ${{ github.token }}
          COMPARISON: ${{ steps.run.outputs.comparison }}
          LABEL: ${{ inputs.label }}
        run: upgrade-pipeline comment "$COMPARISON" --label "$LABEL"

      - uses: actions/upload-artifact@v7
        if: steps.run.outputs.comparison != ''
        continue-on-error: true
        with:
          name: report-${{ steps.run.outputs.comparison }}
          path: ${{ inputs.directory }}/reports

  # A skipped job passes a required check, so both checks always run and fail by themselves.
  verdict:
    needs: compare
    if: always()
    runs-on: ubuntu-latest
    steps:
      - env:
          CODE: ${{ needs.compare.outputs.exit-code }}
        run: |
          case "$CODE" in
            0) echo "Ship" ;;
            10) echo "Ship with caveats, or Inconclusive" ;;
            20) echo "::error::Don't ship. The pull request's comment says why."; exit 1 ;;
            *) echo "::error::No verdict. The compare job's log says why."; exit 1 ;;
          esac

  caveats:
    needs: compare
    if: always()
    runs-on: ubuntu-latest
    steps:
      - env:
          CODE: ${{ needs.compare.outputs.exit-code }}
          # A merge group has no labels. Its pull requests passed this check to enter the queue.
          ACKNOWLEDGED: ${{ github.event_name == 'merge_group' || needs.compare.outputs.acknowledged }}
          LABEL: ${{ inputs.label }}
        run: |
          case "$CODE,$ACKNOWLEDGED" in
            0,*) echo "No caveats" ;;
            10,true) echo "The caveats are acknowledged" ;;
            10,*) echo "::error::Read the caveats in the comment, then add the label $LABEL."; exit 1 ;;
            *) echo "::error::There is no shippable verdict to acknowledge."; exit 1 ;;
          esac
