#!/usr/bin/env bash
# Installs the other builds of ONNX Runtime that tests/test_runtimes.py runs results on, and a
# software Vulkan driver for WebGPU, each in a folder of its own. Does nothing twice.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --tests libvulkan1
mkdir -p .runtimes

while read -r package; do
    [[ -d .runtimes/$package ]] && continue
    rm -rf .runtimes/partial
    .venv/bin/pip install --quiet --no-deps --no-compile --target .runtimes/partial "$package"
    mv .runtimes/partial ".runtimes/$package"
done <tests/runtimes.txt

# WebGPU finds no adapter in Debian 12's lavapipe.
lavapipe=26.2.3
if ! compgen -G ".runtimes/lavapipe/conda-meta/mesa-lavapipe-$lavapipe-*" >/dev/null; then
    if ! command -v micromamba >/dev/null; then
        echo "The WebGPU tests will be skipped: their driver comes from conda-forge, through micromamba." >&2
        exit 0
    fi
    rm -rf .runtimes/lavapipe
    micromamba create --yes --quiet --prefix "$PWD/.runtimes/lavapipe" --channel conda-forge \
        "mesa-lavapipe=$lavapipe"
fi
