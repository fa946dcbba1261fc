#!/usr/bin/env bash
# Runs the README's quick start as it is printed, in a clone of the last commit. It installs torch
# and downloads a model, so CI leaves it out.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet . "$work/clone"
cd "$work/clone"
awk '/^```/ { if (inside) exit; inside = 1; next } inside' README.md >"$work/lines.sh"
printf '%s\n' 'What is the capital of France?' 'Which country did I ask about?' >"$work/questions"
# Only the last line, the chat, reads them.
{ sed '$d' "$work/lines.sh"; echo "{ $(tail -1 "$work/lines.sh")"; echo "} <'$work/questions' >'$work/answers'"; } >"$work/run.sh"
bash -euo pipefail "$work/run.sh" </dev/null
cat "$work/answers"
grep -q Paris "$work/answers"
