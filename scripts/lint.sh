#!/usr/bin/env bash
# Runs the formatters, linters and type checker. Needs the folders that scripts/test.sh,
# scripts/build-sanitized.sh and scripts/cross.sh built.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --tests clang-format clang-tidy shellcheck
sources() {
    git ls-files -z --cached --others --exclude-standard "$@"
}
sources '*.c' '*.h' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
# One file a process: the analyzer's findings vary from run to run when files share one.
# Its depth is limited, for the sake of CI's time.
shallow=(--extra-arg-before={-Xclang,-analyzer-config,-Xclang,'mode=shallow,max-nodes=20000'})
tidy() {
    xargs -0 -n 1 -P "$(nproc)" clang-tidy -p "$1" --quiet "${shallow[@]}" "${@:2}" \
        2> >(grep -v ' generated\.$' >&2)
}
sources '*.c' ':!fuzz' ':!src/os/windows' | tidy build
sources 'src/os/windows/*.c' | tidy build-windows --extra-arg={--target=x86_64-w64-mingw32,-D_UCRT}
# These have all of the NEON code, with their headers.
sources src/weights/simd.c src/quant/grid_simd.c kernels/cpu/{instruction_sets,matmul_int8}.c |
    tidy build-aarch64 --extra-arg=--target=aarch64-linux-gnu
sources 'fuzz/*.c' | tidy build-sanitized
sources '*.sh' .ci/run | xargs -0 shellcheck
.venv/bin/ruff check --quiet
.venv/bin/ruff format --check --quiet
.venv/bin/mypy tools bench tests/gpu examples/genai packaging
