# NOT YET RUN. No machine that this project was built on can run it, so expect to correct it.
#
# Builds and tests on real Arm, Windows and macOS machines, checks that all write the same bytes, and
# keeps the wheels. It publishes nothing.
name: release
on:
  workflow_dispatch:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y git
      - uses: actions/checkout@v4
      - run: |
          git config --global --add safe.directory "$PWD"
          scripts/wheel.sh dist
          scripts/wheel.sh --target aarch64 dist
          scripts/wheel.sh --target windows dist
      - uses: actions/upload-artifact@v4
        with: {name: wheels, path: dist}

  test:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    defaults:
      run: {shell: bash}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: actions/download-artifact@v4
        with: {name: wheels, path: dist}

      - if: runner.os == 'Linux'
        run: scripts/setup.sh --build libcmocka-dev
      - if: runner.os == 'macOS'
        run: brew install meson pkgconf protobuf-c cjson popt utf8proc xxhash cmocka
      - if: runner.os != 'Windows'
        run: meson setup build && meson test -C build --print-errorlogs && ninja -C build
      - if: runner.os == 'Windows'
        uses: msys2/setup-msys2@v2
        with:
          msystem: clang64
          pacboy: cc:p meson:p pkgconf:p protobuf-c:p cjson:p popt:p libutf8proc:p xxhash:p cmocka:p
      - if: runner.os == 'Windows'
        shell: msys2 {0}
        run: meson setup build && meson test -C build --print-errorlogs && ninja -C build

      # macOS has no wheel until this has passed there.
      - name: Install
        run: |
          grep -E '^(numpy|onnx|onnxruntime|pytest)==' tests/requirements.txt | xargs pip install
          if [[ $RUNNER_OS == macOS ]]; then pip install .; else pip install --no-index --find-links dist onnx-rewrite; fi
          python -c 'import onnx_rewrite as r; print(f"REWRITE={r.COMMAND}")' >>"$GITHUB_ENV"
      - name: Run the results, and replace files among real links
        run: |
          rewrite examples/tiny.onnx --dry-run --verify --ep cpu --quantize int4 --features split-k
          pytest tests/test_shared_data.py tests/test_tensors.py -k 'not pipes'
      - name: Write results
        run: |
          mkdir results
          rewrite examples/tiny.onnx -o results/plain.onnx
          rewrite examples/tiny.onnx -o results/bf16.onnx --ep cuda --dtype bf16 --features transposed-matmul
          rewrite examples/tiny.onnx -o results/int4.onnx --ep cpu --quantize int4 --features split-k
      - uses: actions/upload-artifact@v4
        with: {name: "results-${{ matrix.os }}", path: results}

  same-bytes:
    needs: test
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with: {pattern: "results-*"}
      - run: for results in results-*; do diff -r results-ubuntu-24.04 "$results"; done
