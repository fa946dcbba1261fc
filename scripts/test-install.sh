#!/usr/bin/env bash
# Installs in each of the three ways, outside the checkout, and runs the main job from there.
# Needs the folder that scripts/test.sh built. The git URL gives the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD

scripts/setup.sh --tests clang git
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
runtime=$(echo "$checkout"/.venv/lib/*/site-packages/onnxruntime/capi/libonnxruntime.so.*)

runs_the_main_job() (
    cd "$work"
    cp "$checkout/examples/tiny.onnx" .
    PATH=$1:/usr/bin:/bin
    rewrite --quiet --features transposed-matmul --require gqa,transposed-matmul tiny.onnx
    rewrite --quiet --ep cpu --quantize int6 --features split-k --verify --ort-lib "$runtime" tiny.onnx
)

pip_installs() {
    python3 -m venv --without-pip "$work/$1"
    .venv/bin/pip --python "$work/$1/bin/python" install --quiet "${@:2}"
    runs_the_main_job "$work/$1/bin"
    library=$("$work/$1/bin/python" -I -c 'import onnx_rewrite; print(onnx_rewrite.library_path())')
    [[ -f $library && $library == "$work/$1"/* && -f $work/$1/share/man/man1/rewrite.1 ]]
    "$work/$1/bin/python" -I -c "import onnx_rewrite; onnx_rewrite.inspect('$work/tiny.onnx')"
}

# CUDA and the optimizer have had their turn in the tests.
quick=(-Dcuda=disabled -Doptimization=0)
scripts/wheel.sh "$work" "${quick[@]}"
pip_installs wheel "$work"/*.whl
needs=$(ldd "${library%/*}/rewrite" | grep -E 'protobuf|cjson|popt|utf8proc')
[[ $(grep -c "=> $work/wheel/" <<<"$needs") == 4 ]]

# A partial clone of a shallow checkout makes git 2.39 fetch recursively, without end.
export PIP_NO_PARTIAL_CLONE_FOR_BROKEN_GIT_SERVER=1
pip_installs git "${quick[@]/#/-Csetup-args=}" "git+file://$checkout"

meson install -C build --quiet --destdir "$work/system"
prefix=$work/system/usr/local
runs_the_main_job "$prefix/bin"
grep -q 'quantize\\-exclude' "$prefix/share/man/man1/rewrite.1"
grep -q split-k "$prefix/share/bash-completion/completions/rewrite"

# The header serves C and C++, and a program finds all it needs through pkg-config.
pc_file=$(find "$prefix" -name rewrite.pc)
read -ra flags < <(pkg-config --define-variable=prefix="$prefix" --cflags --libs "$pc_file")
libdir=$(pkg-config --define-variable=prefix="$prefix" --variable=libdir "$pc_file")
for language in c:c99 c++:c++11; do
    clang -x "${language%:*}" -std="${language#*:}" -Wall -Wextra -Wpedantic -Werror \
        examples/library/quantize.c "${flags[@]}" -o "$work/quantize"
    LD_LIBRARY_PATH=$libdir "$work/quantize" examples/tiny.onnx "$work/int4.onnx" >"$work/report.json"
    "$prefix/bin/rewrite" examples/tiny.onnx -o "$work/int4.onnx" --quantize int4 --report - |
        cmp - "$work/report.json"
done
echo "The wheel, the git URL, meson install and the C library all work."
