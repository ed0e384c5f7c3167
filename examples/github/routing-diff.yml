# Copy to .github/workflows/, and set the repository variable TURNOUT_REPOSITORY to Turnout's git URL.
# It runs none of the programs that a policy names, and needs no secret.
name: Routing diff

on:
  pull_request:
    paths: ["bernstein.y*ml", ".bernstein/**", "generated/**"]

permissions:
  contents: read

jobs:
  diff:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit, and the base as its first parent
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install Turnout
        env:
          REPOSITORY: ${{ vars.TURNOUT_REPOSITORY }}
        run: pip install "git+${REPOSITORY:?Set the repository variable TURNOUT_REPOSITORY}"
      - name: Show what changes, and fail if a role is worse off
        run: turnout diff 'HEAD^' --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash
      - name: Check that the table is current
        if: ${{ !cancelled() }}
        run: turnout compile --check
