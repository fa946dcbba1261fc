# Exports a model, rewrites and checks it, and posts the summary and the diff on the pull request.
# Copy this file to .github/workflows/, and keep rewrite's source in the folder REWRITE_SOURCE.
name: Export

on: pull_request

permissions:
  contents: read
  pull-requests: write

env:
  MODEL: HuggingFaceTB/SmolLM2-135M
  REWRITE_SOURCE: third_party/rewrite

jobs:
  export:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
          persist-credentials: false

      - name: Build rewrite
        working-directory: ${{ env.REWRITE_SOURCE }}
        run: |
          scripts/setup.sh
          meson setup build
          ninja -C build rewrite

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Export
        run: |
          pip install "optimum-onnx[onnxruntime]==0.1.0"
          optimum-cli export onnx --model "$MODEL" --task text-generation-with-past export

      - name: Rewrite and verify
        run: |
          "$REWRITE_SOURCE/examples/pipeline.sh" out export/model.onnx --ep cpu

      # The reports are written even if a check fails.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && hashFiles('out/report.json') != '' }}
        with:
          name: rewritten
          path: out

      # The token of a pull request from a fork cannot comment.
      - name: Post the summary
        if: >-
          ${{ !cancelled() && hashFiles('out/report.json') != ''
          && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file out/summary.md
