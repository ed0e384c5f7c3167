# Gives a task to an agent, with failover, and keeps its work as a patch. It pushes nothing.
# Copy it to .github/workflows/. Turnout's docs/ci.md lists the variable and the secrets that it needs.
name: Agent job

on:
  workflow_dispatch:
    inputs:
      prompt:
        description: The task
        required: true

permissions:
  contents: read

env:
  ROLE: developer
  CHECK: make test # must pass before the job counts as done
  # Every CLI that your policy names. The weekly drill tells you when a newer version is safe.
  AGENT_CLIS: "@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3"

defaults:
  run:
    shell: bash # with pipefail, so that `| tee` hides no failure

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 60 # longer than --timeout below, so that there is time to keep the work
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: "22"
      - name: Install Turnout and the agent CLIs
        env:
          REPOSITORY: ${{ vars.TURNOUT_REPOSITORY }}
        run: |
          pip install "git+${REPOSITORY:?Set the repository variable TURNOUT_REPOSITORY}"
          read -ra packages <<< "$AGENT_CLIS"
          npm install --global "${packages[@]}"

      # Install what your check needs here.

      - name: Allow user namespaces, which Codex's sandbox needs
        run: sudo sysctl -e -w kernel.unprivileged_userns_clone=1 kernel.apparmor_restrict_unprivileged_userns=0
      - name: Put the audit key and the results outside the work tree
        env:
          AUDIT_KEY: ${{ secrets.TURNOUT_AUDIT_KEY }}
        run: |
          (umask 077 && printf %s "${AUDIT_KEY:?Set the secret TURNOUT_AUDIT_KEY}" > "$RUNNER_TEMP/audit.key")
          mkdir -p "$RUNNER_TEMP/results"
          echo "BERNSTEIN_AUDIT_KEY_PATH=$RUNNER_TEMP/audit.key" >> "$GITHUB_ENV"
          echo "TURNOUT_AUDIT_DIR=$(mktemp -d "$RUNNER_TEMP/audit.XXXXXX")/log" >> "$GITHUB_ENV"
      - name: Rehearse, with no key and no tokens
        run: turnout doctor --failover-drill --rehearse --format markdown | tee -a "$GITHUB_STEP_SUMMARY"

      # Only this file is cached. The job records near it hold prompts, and pull requests can read a cache.
      - name: Recall which providers are down
        uses: actions/cache/restore@v4
        with:
          path: ~/.local/state/turnout/health/*/state.json
          key: turnout-health-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: turnout-health-
      - name: Run the job
        id: job
        env:
          PROMPT: ${{ inputs.prompt }} # as a variable, so that the shell never takes it for code
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          CODEX_API_KEY: ${{ secrets.CODEX_API_KEY }}
        # With `exec`, cancelling the workflow reaches Turnout, which stops the agent.
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          exec turnout run "$ROLE" --task-id "$GITHUB_RUN_ID" --check "$CHECK" --timeout 45m \
            <<< "$PROMPT" > "$RUNNER_TEMP/results/answer.txt"

      # The rest also runs after a job that failed or was cancelled.
      - name: Keep the work as a patch
        if: always() && steps.job.outcome != 'skipped'
        run: |
          # An agent that was stopped may have left git's index locked, so work on a copy.
          cp .git/index "$RUNNER_TEMP/index"
          export GIT_INDEX_FILE="$RUNNER_TEMP/index"
          git add --all --ignore-errors || echo "::warning::The patch lacks the files that git could not add."
          git diff-index --cached --patch --binary "$GITHUB_SHA" > "$RUNNER_TEMP/results/work.patch"
          git format-patch --stdout "$GITHUB_SHA..HEAD" > "$RUNNER_TEMP/results/commits.mbox"
      - name: Put the job's story in the summary
        if: always() && steps.job.outcome != 'skipped'
        run: |
          story="$RUNNER_TEMP/results/story.md"
          turnout show "$GITHUB_RUN_ID" --format markdown > "$story" || echo "The job left no record." > "$story"
          head -c 1000000 "$story" >> "$GITHUB_STEP_SUMMARY" # GitHub drops a summary of more than 1 MiB
      - name: Keep the audit log, and note its head apart from it
        if: always() && steps.job.outcome != 'skipped'
        run: |
          if head=$(turnout audit head); then
            echo "Head of the audit log: \`$head\`" >> "$GITHUB_STEP_SUMMARY"
            mkdir "$RUNNER_TEMP/results/audit-log"
            cp "$TURNOUT_AUDIT_DIR"/*.jsonl "$RUNNER_TEMP/results/audit-log"
          fi
      - uses: actions/upload-artifact@v4
        if: always() && steps.job.outcome != 'skipped'
        with:
          name: agent-job-${{ github.run_attempt }}
          path: ${{ runner.temp }}/results
      - name: Remember which providers are down
        if: always() && steps.job.outcome != 'skipped'
        uses: actions/cache/save@v4
        with:
          path: ~/.local/state/turnout/health/*/state.json
          key: turnout-health-${{ github.run_id }}-${{ github.run_attempt }}
