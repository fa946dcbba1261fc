"""Checks each form of attention on CUDA: encoders, cross attention, unusual and merged decoders.
Exits 0 when all pass."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

sys.path += [str(Path(__file__).resolve().parents[2] / folder) for folder in ("tests", "tools")]
from support.cli import GQA, ROOT
from support.decoder import Decoder, causal, window
from support.decoder_forms import (
    CHUNKS,
    Alibi,
    BiasFromActivations,
    GatedSinks,
    NarrowValues,
    Shared,
)
from support.encoders import SEQ2SEQ, Branch, Encoder, converse, merge
from verifying import RELEASE, Layer, check

MHA = "MultiHeadAttention"
F16, BF16 = "--dtype f16", "--dtype bf16"
STATIC = "--features static-cache --max-seq-len 256"
ENCODERS = [
    *(Encoder(mask) for mask in (None, "additive", "infinite", "select", "causal")),
    Encoder("infinite", nan_guard=True),
    Encoder(cross=True),
    Encoder(cross=True, mask="select", position_bias=True),
    Encoder(flat_heads=True, cross=True, value_size=16),
    Encoder(value_size=4, position_bias=True),
    *(Encoder(mask, size=n, value_size=n) for n in (5, 10, 64) for mask in (None, "additive")),
]
BIASED = [
    Alibi(),
    Alibi(kv_heads=4),
    Alibi(kv_heads=4, head=10),
    Alibi(kv_heads=4, head=5, bases=(None,)),
    BiasFromActivations(kv_heads=4),
    NarrowValues(kv_heads=4),
    Decoder(rules=(CHUNKS,), kv_heads=4, nan_guard=True, mask_form="infinite"),
]
GROUPED = [Shared(), Shared(rules=(causal, window(3))), NarrowValues(), GatedSinks()]
CASES: list[tuple[Layer, str, str]] = [
    *((layer, F16, MHA) for layer in (*ENCODERS, *BIASED)),
    *((layer, dtype, MHA) for layer in (*ENCODERS[::3], *BIASED[::2]) for dtype in ("", BF16)),
    *((layer, options, GQA) for layer in GROUPED for options in (F16, BF16, f"{F16} {STATIC}")),
]


def check_merged(rewrite: Path, kind: dict[str, bool], options: str) -> str:
    """The first call passes a past that must not count."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "model.onnx"), Path(folder, "result.onnx")
        onnx.save(merge(Branch(**kind), Branch(is_first=True, **kind)), source)
        target = ["--ep", "cuda", "--ort-version", RELEASE, *options.split()]
        subprocess.run([rewrite, "-q", source, "-o", result, *target], check=True)
        sessions = [
            onnxruntime.InferenceSession(path, providers=[f"{name}ExecutionProvider"])
            for path, name in ((source, "CPU"), (result, "CUDA"))
        ]
    error = max(
        np.abs(actual - expected).max() / np.abs(expected).max()
        for length in (0, 1)
        for expected, actual in zip(*(converse(s, length) for s in sessions), strict=True)
        if expected.size
    )
    return f"{'passed' if error < 2e-2 else 'FAILED'}, {error:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--jobs", type=int, default=8)
    args = parser.parse_args()
    verdicts = []
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda case: check(args.rewrite, *case), CASES)
        for (layer, options, operator), verdict in zip(CASES, results, strict=True):
            print(f"{verdict}  {operator}  {layer} {options}")
            verdicts.append(verdict)
    for kind in {"has_positions": True}, SEQ2SEQ:
        for options in "", f"{F16} --keep-io-types":
            verdicts.append(check_merged(args.rewrite, kind, options))
            print(f"{verdicts[-1]}  merged {kind} {options}")
    return int(any(verdict.startswith("FAILED") for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
