#!/bin/bash
# One conversation, as scripts hold it. The arguments are Claude Code's path and the prompts.
set -euo pipefail
claude=$1
shift
resume=()
for prompt; do
  reply=$("$claude" -p "$prompt" --output-format json --model sonnet --permission-mode acceptEdits "${resume[@]}" 2>>"$HOME/stderr")
  # A loop would sleep here until the limit resets.
  if grep -qiE 'hit your|limit reached|credit balance' - "$HOME/stderr" <<<"$reply"; then
    echo "at a limit: $reply $(cat "$HOME/stderr")" >&2
    exit 1
  fi
  resume=(--resume "$(jq -r .session_id <<<"$reply")")
  jq -c '{answer: .result, failed: .is_error, session: .session_id, output_tokens: .usage.output_tokens}' <<<"$reply"
done
