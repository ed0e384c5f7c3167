# Copy to .github/workflows/. Set the repository variable TURNOUT_REPOSITORY to Turnout's git URL,
# with @COMMIT to pin it, and keep the CLIs and keys that your chains use.
name: Failover drill

on:
  schedule:
    - cron: "0 6 * * 1" # Mondays at 06:00 UTC
  workflow_dispatch:

permissions:
  contents: read

jobs:
  drill:
    runs-on: ubuntu-latest
    timeout-minutes: 20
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
      - name: Install Turnout
        env:
          REPOSITORY: ${{ vars.TURNOUT_REPOSITORY }}
        run: pip install "git+${REPOSITORY:?Set the repository variable TURNOUT_REPOSITORY}"
      - name: Install the agent CLIs
        run: npm install --global @anthropic-ai/claude-code @openai/codex @google/gemini-cli @qwen-code/qwen-code opencode-ai
      - name: Drill
        # Add --live to test keys and models too. It spends a few tokens on each element.
        run: turnout doctor --failover-drill --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash # with pipefail, so that a broken chain fails the job
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          CODEX_API_KEY: ${{ secrets.CODEX_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
