#!/usr/bin/env bash
# Configures a build folder, or configures it again, and builds everything in it.
#   scripts/build.sh BUILD_FOLDER [MESON_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ -f $1/build.ninja ]]; then
    meson setup --reconfigure "$@" >/dev/null
else
    meson setup "$@"
fi
ninja -C "$1"
