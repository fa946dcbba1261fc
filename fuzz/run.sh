#!/usr/bin/env bash
# Usage: fuzz/run.sh [SECONDS [FOLDER]]
# Runs each of $TARGETS for SECONDS, and stops at the first finding. With 0 SECONDS it runs each
# seed once and mutates nothing. Small models in FOLDER are seeds too. Corpora and findings stay in
# $BUILD; `REWRITE_FUZZ_VERBOSE=1 $BUILD/fuzz/TARGET FILE` repeats a finding and shows its command line.
set -euo pipefail
shopt -s nullglob
seconds=${1:-600}
models=()
[[ -z ${2:-} ]] || models=("$(realpath "$2")"/*.onnx)
cd "$(dirname "$0")/.."
build=${BUILD:-build-fuzz}

# Tracing comparisons costs much in the loops over elements, and guides only changes of bytes.
CFLAGS='-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp' scripts/build-sanitized.sh "$build"

# Copies standard input behind a header that chooses options; see harness.h.
seed() {
    { printf '#%03d%03d\n' $((RANDOM % 1000)) $((RANDOM % 1000)) && cat; } >"$build/corpus/$1/$2"
}

mkdir -p "$build"/corpus/{wire,text,external} "$build/findings"
RANDOM=1
for case in tests/passes/*/*.onnxtxt; do
    name=${case//\//-}
    sed '/^# EXPECT/,$d; /^#/d' "$case" | seed text "$name"
    ! grep -q '^# EXPECT' "$case" || sed '1,/^# EXPECT/d' "$case" | seed text "$name.expected"
done
for model in examples/*.onnx "${models[@]}"; do
    name=$(basename "$model")
    seed wire "$name" <"$model"
    "$build/rewrite" inspect --graph "$model" | seed text "$name"
done
# Only results have the quantized operators and our own.
results=('--quantize int4' '--quantize int5 --features split-k' '--quantize nvfp4 --features fp8-kv-cache')
for i in "${!results[@]}"; do
    read -ra options <<<"${results[i]}"
    "$build/rewrite" -q examples/tiny.onnx "${options[@]}" -o "$build/seed.onnx"
    "$build/rewrite" inspect --graph "$build/seed.onnx" | seed text "result-$i"
done
for location in data link sub/../data ../in2 up/in2 up/in/data loop pipe; do
    printf '1 4 8\nlocation\n%s\noffset\n64\nlength\n128' "$location" \
        >"$build/corpus/external/${location//[.\/]/_}"
done

limit=-max_total_time=$seconds
((seconds > 0)) || limit=-runs=0
for target in ${TARGETS:-text wire external}; do
    "$build/fuzz/$target" "$build/corpus/$target" "$limit" -timeout=20 \
        -close_fd_mask=3 -print_final_stats=1 -artifact_prefix="$build/findings/$target-"
done
