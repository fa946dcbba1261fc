#!/usr/bin/env bash
# Installs the target's own Python and ONNX Runtime into .cross/TARGET/python, and on Windows OpenBLAS.
# Does nothing twice. Needs micromamba.
#   scripts/cross/runtime.sh aarch64|windows
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$PWD/.cross/$1/python
cmp -s tests/requirements.txt "$python/requirements.txt" && exit

if [[ $1 == windows ]]; then
    conda=(--platform win-64 libopenblas) wheels=win_amd64 packages=Lib/site-packages
else
    conda=(--platform linux-aarch64) wheels=manylinux_2_28_aarch64 packages=lib/python3.11/site-packages
fi
rm -rf "$python"
micromamba create --yes --quiet --prefix "$python" --channel conda-forge "${conda[@]}" python=3.11
.cross/tools/bin/pip install --quiet --no-deps --no-compile --only-binary :all: --python-version 3.11 \
    --platform "$wheels" --target "$python/$packages" --upgrade --constraint tests/requirements.txt \
    numpy onnxruntime pip
cp tests/requirements.txt "$python/"
