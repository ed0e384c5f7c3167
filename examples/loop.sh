#!/usr/bin/env bash
# Failover in a shell script that launches the agents itself:  loop.sh ROLE PROMPT
set -u
role=$1 prompt=$2
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

for _ in 1 2 3 4 5; do
  choice=$(turnout route "$role") || exit # 75 when nothing is healthy
  IFS=$'\t' read -r adapter model <<<"$choice"
  case $adapter in
    claude) agent=(claude -p --permission-mode acceptEdits --model "$model") ;;
    codex) agent=(codex exec --sandbox workspace-write -m "$model") ;;
    *) echo "add $adapter to this script" >&2 && exit 2 ;;
  esac

  started=$(date +%s)
  "${agent[@]}" <<<"$prompt" >"$scratch/out" 2>"$scratch/err"
  class=$(turnout classify "$adapter" --exit-code $? --stdout "$scratch/out" --stderr "$scratch/err" \
    --model "$model" --started-at "$started" --record) || exit

  case $class in
    ok) cat "$scratch/out" && exit 0 ;;
    task_failed) cat "$scratch/out" && exit 1 ;;
  esac # any other class has benched the provider, so the next route differs
done
exit 75
