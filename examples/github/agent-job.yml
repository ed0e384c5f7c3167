# A job on a throw-away runner that takes its audit key from a secret, and keeps its log.
# Make the secret with: openssl rand -hex 32 | gh secret set TURNOUT_AUDIT_KEY
name: Agent job

on:
  workflow_dispatch:
    inputs:
      prompt:
        description: The task
        required: true

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-latest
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
          npm install --global @anthropic-ai/claude-code @openai/codex
      - name: Put the key and the log outside the work tree
        env:
          AUDIT_KEY: ${{ secrets.TURNOUT_AUDIT_KEY }}
        run: |
          (umask 077 && printf %s "${AUDIT_KEY:?Set the secret TURNOUT_AUDIT_KEY}" > "$RUNNER_TEMP/audit.key")
          echo "BERNSTEIN_AUDIT_KEY_PATH=$RUNNER_TEMP/audit.key" >> "$GITHUB_ENV"
          echo "TURNOUT_AUDIT_DIR=$RUNNER_TEMP/audit" >> "$GITHUB_ENV"
      - name: Run
        env:
          PROMPT: ${{ inputs.prompt }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          CODEX_API_KEY: ${{ secrets.CODEX_API_KEY }}
        run: turnout run developer --task-id "$GITHUB_RUN_ID" <<< "$PROMPT"
      - name: Note the head, apart from the log
        if: always()
        run: turnout audit head >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: audit-log
          path: ${{ runner.temp }}/audit/*.jsonl
