#!/usr/bin/env bash
# Installs what is needed, builds for another platform into build-TARGET, and runs the tests that can
# run here. --short leaves out the long ones. Needs Debian or Ubuntu on x86-64.
#   scripts/cross.sh aarch64|windows|macos [--short] [MESON_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."
target=${1-} selection=
if [[ ! $target =~ ^(aarch64|windows|macos)$ ]]; then
    echo "usage: scripts/cross.sh aarch64|windows|macos [--short] [MESON_OPTION...]" >&2
    exit 2
fi
if [[ ${2-} == --short ]]; then
    selection='not long'
    shift
fi

scripts/setup.sh --tests
scripts/cross/setup.sh "$target"
PATH=$PWD/.cross/tools/bin:$PATH scripts/build.sh "build-$target" --cross-file ".cross/$target/meson.ini" "${@:2}"
if [[ $target == macos ]]; then
    echo "build-macos is compiled and linked. Nothing here can run it."
    exit
fi

# Results are compared with those of this machine's own build.
[[ -n ${REWRITE-} ]] || scripts/build.sh build
if [[ -z $selection ]] && command -v micromamba >/dev/null; then
    scripts/cross/runtime.sh "$target"
fi
if [[ $target == windows ]]; then
    # One server for all programs. Its helpers would otherwise hold the first test's pipes open.
    export WINEPREFIX=$PWD/.cross/wine
    wineserver --kill || true
    wineserver --persistent
    trap 'wineserver --kill' EXIT
    .cross/windows/bin/run wineboot </dev/null >/dev/null 2>&1
fi

.cross/tools/bin/meson test -C "build-$target" --no-rebuild --print-errorlogs --timeout-multiplier=10
REWRITE_TARGET=$target .venv/bin/pytest --quiet --numprocesses=auto --dist=worksteal -m "$selection" tests/cross
