#!/usr/bin/env python3
"""Every genai_config.json that rewrite writes must work: on each export, onnxruntime-genai takes a
few turns, and must give the logits that the export gives on plain ONNX Runtime's CPU provider."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime_genai as genai
from compare_decoders import PAST, Array, relative_error
from exports import TYPES, open_session, present_of, read_exports, shape_of

STATIC = "--features static-cache,last-token-logits"
CUDA = "--ep cuda --ort-version 1.32"
FOR_THE_CPU = "--ep onnx-standard --ort-version 1.32 --dtype f32"
MODES = {
    "cpu": ["--ort-version 1.32", "--skip gqa", STATIC],
    "cuda": [
        f"{CUDA} --dtype f16",
        f"{CUDA} --dtype f16 {STATIC}",
        f"{CUDA} --dtype f16 {STATIC} --skip guard",
        f"{CUDA} --dtype f16 {STATIC} --quantize int4 --symmetric",
        f"{CUDA} --dtype f16 {STATIC} --quantize int4 --features split-k",
    ],
}
# The padding token is in the text, as it is where a chat's turns end with it.
CONFIG = {"eos_token_id": 2, "max_position_embeddings": 64}
TURNS = [[5, 9, 2, 41, 7, 11, 12], [8], [30], [2, 6, 17], [21]]
TOLERANCE, F16_TOLERANCE = 1e-2, 3e-2


def converse(folder: Path) -> Array:
    """The logits after each turn."""
    model = genai.Model(str(folder))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    rows = []
    for turn in TURNS:
        generator.append_tokens(turn)
        rows.append(np.array(generator.get_logits()).ravel())
    return np.array(rows)


def converse_plainly(model: Path) -> Array:
    session, total, rows = open_session(model), 0, []
    inputs, names = session.get_inputs(), [value.name for value in session.get_outputs()]
    state = {v.name: np.zeros(shape_of(v, 1, 0)) for v in inputs if v.name.startswith(PAST)}
    for turn in TURNS:
        total += len(turn)
        known = state | {
            "input_ids": np.array([turn]),
            "attention_mask": np.ones((1, total)),
            "position_ids": np.arange(total - len(turn), total)[None],
        }
        outputs = session.run(None, {v.name: known[v.name].astype(TYPES[v.type]) for v in inputs})
        state = {name: outputs[names.index(present_of(name))] for name in state}
        rows.append(outputs[names.index("logits")][0, -1])
    return np.array(rows)


def quantized_for_the_cpu(binary: Path, export: Path, options: str) -> Path:
    """The same rounded weights, so that only the error of running them shows."""
    path = export.with_name("reference.onnx")
    rewrite: list[str | Path] = [binary, "-q", "-o", path]
    first: list[str | Path] = [export / "model.onnx", *options.replace(STATIC, "").split()]
    subprocess.run([*rewrite, *first], check=True)
    subprocess.run([*rewrite, path, *FOR_THE_CPU.split()], check=True)
    return path


def outcome(binary: Path, case: tuple[bytes, str]) -> str:
    content, options = case
    with tempfile.TemporaryDirectory() as folder:
        export, result = Path(folder, "export"), Path(folder, "result")
        export.mkdir()
        (export / "model.onnx").write_bytes(content)
        (export / "config.json").write_text(json.dumps(CONFIG))
        command: list[str | Path] = [binary, export, "-o", result, "--report", "-"]
        done = subprocess.run([*command, *options.split()], capture_output=True, text=True)
        if done.returncode == 2:
            return "cannot be rewritten so"
        verdict = json.loads(done.stdout)["genai"]
        if not verdict["configured"]:
            return f"not configured: {verdict['reason']}"
        try:
            reference = export / "model.onnx"
            if "--quantize" in options:
                reference = quantized_for_the_cpu(binary, export, options)
            error = relative_error(converse(result), converse_plainly(reference))
        except Exception as complaint:
            return f"FAILED: {str(complaint).strip()[:300]}"
    if error < (F16_TOLERANCE if "f16" in options else TOLERANCE):
        return f"agrees, with {verdict['features']}"
    return f"FAILED: off by {error:.2g}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="+", type=Path, help="archives, folders or models")
    parser.add_argument("--rewrite", type=Path, default="build/rewrite", help="the binary")
    parser.add_argument("--ep", choices=MODES, default="cpu", help="where results run")
    args = parser.parse_args()
    exports = read_exports(args.places)
    cases = [(name, mode) for name in exports for mode in MODES[args.ep]]
    tally: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(outcome, args.rewrite), [(exports[n], m) for n, m in cases])
        for (name, mode), result in zip(cases, results, strict=True):
            is_failure = result.startswith("FAILED")
            tally["failed" if is_failure else result] += 1
            if is_failure:
                print(f"{name} [{mode}]: {result}", flush=True)
    for result, count in tally.most_common():
        print(f"{count:4} {result}")
    return int("failed" in tally)


if __name__ == "__main__":
    sys.exit(main())
