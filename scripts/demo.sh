#!/usr/bin/env bash
# Installs what is needed, builds build/rewrite, and rewrites the example model.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh
[[ -f build/build.ninja ]] || meson setup build
ninja -C build rewrite
echo
echo "\$ build/rewrite --features transposed-matmul examples/tiny.onnx"
build/rewrite --features transposed-matmul examples/tiny.onnx
