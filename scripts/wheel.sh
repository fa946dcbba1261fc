#!/usr/bin/env bash
# Builds a wheel that carries the libraries it needs, and their licences.
#   scripts/wheel.sh [FOLDER [MESON_OPTION...]]
set -euo pipefail
wheels=$(realpath -m "${1-dist}")
cd "$(dirname "$0")/.."

scripts/setup.sh --tests
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PATH=$PWD/.venv/bin:$PATH

options=("${@:2}")
pip wheel --quiet --no-deps --wheel-dir "$work/bare" "${options[@]/#/-Csetup-args=}" .
auditwheel repair --wheel-dir "$work/whole" "$work"/bare/*.whl 2>"$work/log" || { cat "$work/log" >&2; exit 1; }

wheel unpack --dest "$work/files" "$work"/whole/*.whl >/dev/null
licences=$(echo "$work"/files/*/*.dist-info)/licenses
for package in libcjson-dev libpopt-dev libprotobuf-c-dev libutf8proc-dev libxxhash-dev; do
    install -D -m 644 "/usr/share/doc/$package/copyright" "$licences/${package%-dev}"
done
mkdir -p "$wheels"
wheel pack --dest-dir "$work" "$work"/files/* >/dev/null
# Nothing in it is built against Python.
mv "$work/$(wheel tags --python-tag py3 --abi-tag none "$work"/*.whl)" "$wheels" --verbose
