#!/usr/bin/env bash
# Installs what building needs and, with --tests, what testing needs. Does nothing twice.
#   scripts/setup.sh [--tests|--build [DEBIAN_PACKAGE...]]
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(gcc libc6-dev meson ninja-build pkgconf protobuf-c-compiler libprotobuf-c-dev
          libcjson-dev libpopt-dev libutf8proc-dev libxxhash-dev)
if [[ ${1-} == --tests ]]; then
    packages+=(libcmocka-dev python3-venv ca-certificates xz-utils strace libopenblas0-pthread)
fi
packages+=("${@:2}")

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. If the build fails, install your system's equivalents of:"
    echo "  ${packages[*]}"
else
    missing=()
    for package in "${packages[@]}"; do
        status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
        [[ $status == installed ]] || missing+=("$package")
    done
    if ((${#missing[@]})); then
        as_root=(env DEBIAN_FRONTEND=noninteractive)
        ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
fi

if [[ ${1-} == --tests ]] && ! cmp -s tests/requirements.txt .venv/requirements.txt; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet --requirement tests/requirements.txt
    cp tests/requirements.txt .venv/
fi

# The build needs no ONNX Runtime header. With one, a test checks src/abi/ort_api.h against it.
if [[ ${1-} == --tests && ! -d .deps ]] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/.deps" --channel conda-forge 'onnxruntime-cpp=1.24.*=*cpu*'
fi
