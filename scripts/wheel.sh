#!/usr/bin/env bash
# Builds a wheel that carries the libraries it needs, and their licences: for this Linux machine, or
# for another platform.
#   scripts/wheel.sh [--target aarch64|windows] [FOLDER [MESON_OPTION...]]
set -euo pipefail
target=
if [[ ${1-} == --target ]]; then
    target=${2-}
    if [[ ! $target =~ ^(aarch64|windows)$ ]]; then
        echo "--target takes aarch64 or windows. Only those are tested." >&2
        exit 2
    fi
    shift 2
fi
wheels=$(realpath -m "${1-dist}")
cd "$(dirname "$0")/.."

scripts/setup.sh --tests
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PATH=$PWD/.venv/bin:$PATH

options=("${@:2}")
if [[ $target ]]; then
    scripts/cross/setup.sh "$target"
    options+=("--cross-file=$PWD/.cross/$target/meson.ini")
    declare -A platforms=([aarch64]=linux-aarch64 [windows]=win-amd64)
    export _PYTHON_HOST_PLATFORM=${platforms[$target]}
fi
pip wheel --quiet --no-deps --wheel-dir "$work/bare" "${options[@]/#/-Csetup-args=}" .
unset _PYTHON_HOST_PLATFORM

# This adds the shared libraries, and names the oldest glibc. Another platform's are linked statically.
if [[ $target == windows ]]; then
    mv "$work/bare" "$work/whole"
else
    auditwheel repair --wheel-dir "$work/whole" "$work"/bare/*.whl 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
fi

wheel unpack --dest "$work/files" "$work"/whole/*.whl >/dev/null
licences=$(echo "$work"/files/*/*.dist-info)/licenses
for library in cjson popt protobuf-c utf8proc xxhash; do
    licence=${target:+.cross/$target/licenses/$library}
    install -D -m 644 "${licence:-/usr/share/doc/lib$library-dev/copyright}" "$licences/lib$library"
done
if [[ $target == windows ]]; then
    install -m 644 /usr/share/doc/mingw-w64-common/copyright "$licences/mingw-w64"
    find "$work/files" -name '*.dll.a' -delete
fi
mkdir -p "$wheels"
wheel pack --dest-dir "$work" "$work"/files/* >/dev/null
# Nothing in it is built against Python.
mv "$work/$(wheel tags --python-tag py3 --abi-tag none "$work"/*.whl)" "$wheels" --verbose
