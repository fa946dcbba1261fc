#!/usr/bin/env bash
# Installs what is needed, builds, and runs all tests.
#   scripts/test.sh [BUILD_FOLDER [MESON_OPTION...]]
set -euo pipefail
cd "$(dirname "$0")/.."
build=${1-build}

scripts/setup-runtimes.sh
if [[ -f $build/build.ninja ]]; then
    meson setup --reconfigure "$build" "${@:2}" >/dev/null
else
    meson setup "$build" "${@:2}"
fi
meson test -C "$build" --print-errorlogs
ninja -C "$build"
REWRITE=$(realpath "$build/rewrite") .venv/bin/pytest --quiet --numprocesses=auto --dist=worksteal
