#!/usr/bin/env bash
# Builds the command, the C tests and the fuzzers with clang, under ASan and UBSan.
#   scripts/build-sanitized.sh [BUILD_FOLDER [MESON_OPTION...]]
set -euo pipefail
cd "$(dirname "$0")/.."
build=${1-build-sanitized}

scripts/setup.sh --build libcmocka-dev clang libclang-rt-dev ccache
if [[ ! -f $build/build.ninja ]]; then
    # clang links the sanitizers into executables only, so shared libraries leave them undefined.
    CC='ccache clang' CFLAGS="-fno-sanitize-recover=all -gline-tables-only ${CFLAGS-}" \
        meson setup "$build" -Db_sanitize=address,undefined -Db_lundef=false -Dfuzz=true \
        -Dcuda=disabled -Doptimization=1 -Ddebug=false "${@:2}"
fi
# Not the operator library: ONNX Runtime could not load it. The C tests link its kernels.
ninja -C "$build" rewrite fuzz/{wire,text,external} meson-test-prereq
