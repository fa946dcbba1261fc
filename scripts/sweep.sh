#!/usr/bin/env bash
# Runs what is too long for CI: every mode on ONNX's backend tests and on every export, the tests
# that are marked as long, and more seeds of the randomized tests.
#   scripts/sweep.sh [ARCHIVE_OR_FOLDER...]
# The exports default to those that REWRITE_CORPUS lists. Needs the folder that scripts/test.sh built.
set -euo pipefail
root=$(dirname "$0")/..
places=("$@")
((${#places[@]})) || IFS=: read -ra places <<<"${REWRITE_CORPUS-}"
if ((${#places[@]} == 0)); then
    echo "Name the exports, as arguments or in REWRITE_CORPUS." >&2
    exit 2
fi

REWRITE=$(realpath "${REWRITE-$root/build/rewrite}")
export REWRITE

sweep() {
    "$root/.venv/bin/python" "$root/tools/sweep_$1.py" --rewrite "$REWRITE" "${@:2}"
}
status=0
sweep backend || status=1
sweep exports "${places[@]}" || status=1
sweep verify "${places[@]}" || status=1
sweep genai "${places[@]}" || status=1
pytest=("$root/.venv/bin/pytest" --quiet --numprocesses=auto --dist=worksteal)
REWRITE_CORPUS=$(realpath "${places[@]}" | paste -sd:) "${pytest[@]}" -m long "$root/tests" || status=1
REWRITE_SEEDS=${REWRITE_SEEDS-4} "${pytest[@]}" \
    "$root"/tests/test_{option_chains,properties,unknown_forms,verify_damage}.py || status=1
exit "$status"
