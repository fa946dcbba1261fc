#!/usr/bin/env bash
# Rewrites an export, checks the result, and leaves the model and four reports in FOLDER.
#   examples/pipeline.sh FOLDER [MODEL.onnx [OPTION...]]
# Without a model it makes a tiny one. Needs a python3 with onnxruntime (and onnx, to make one).
# REWRITE names the binary. The exit status is rewrite's: 1 if a check fails, 2 for an error.
set -euo pipefail

if (($# == 0)); then
    echo "usage: $0 FOLDER [MODEL.onnx [OPTION...]]" >&2
    exit 2
fi
root=$(dirname "$0")/..
rewrite=${REWRITE:-$root/build/rewrite}
folder=$1
model=${2:-$folder/export.onnx}
mkdir -p "$folder"
rm -f "$folder"/{diff.txt,diff.html,summary.md,report.json}
if [[ -z ${2-} ]]; then
    python3 "$root/tools/make_decoder.py" "$model" --dtype float32
fi

# The reports are written even if a check fails. The model is not.
"$rewrite" "$model" --output "$folder/model.onnx" \
    --require gqa --strict --verify \
    --quiet --diff --html "$folder/diff.html" --markdown "$folder/summary.md" \
    --report "$folder/report.json" "${@:3}" >"$folder/diff.txt"

"$rewrite" inspect "$folder/model.onnx"
