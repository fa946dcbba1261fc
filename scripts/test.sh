#!/usr/bin/env bash
# Installs what is needed, builds, and runs all tests.
#   scripts/test.sh [BUILD_FOLDER [MESON_OPTION...]]
set -euo pipefail
cd "$(dirname "$0")/.."
build=${1-build}

scripts/setup-runtimes.sh
scripts/build.sh "$build" "${@:2}"
meson test -C "$build" --print-errorlogs
REWRITE=$(realpath "$build/rewrite") .venv/bin/pytest --quiet --numprocesses=auto --dist=worksteal
