"""Checks the operators of mixtures of experts and of hybrids on CUDA. Exits 0 when all pass.

Each case is rewritten for the installed release and verified on the GPU, in a process of its own.
It must have the operator, unless the capability table withholds that from the release.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.cli import ROOT
from support.experts import GPT_OSS, Experts, Grouped, Masked, ScaledInput, Tied
from support.recurrent import DeltaStep, GatedNorm, ShortConvolution
from verifying import RELEASE, Layer, check

F16, BF16 = "--dtype f16", "--dtype bf16"
SMALL, WIDE = {"hidden": 64, "width": 128}, {"hidden": 1024, "width": 512}


CASES: list[tuple[Layer, str, str]] = [
    *((Experts(hidden=32, width=16), dtype, "MoE") for dtype in ("", F16, BF16)),
    (Tied(), "", "MoE"),
    *((kind(**SMALL), F16, "MoE") for kind in (Grouped, Masked, ScaledInput)),
    (Experts(count=128, k=8, **SMALL, **GPT_OSS), F16, "MoE"),
    *(
        (Experts(activation=name, **SMALL), f"{F16} {more}", operator)
        for name in ("geglu", "relu2", "relu", "gelu", "silu")
        for more, operator in (("", "MoE"), ("--quantize int4", "QMoE"))
    ),
    *(
        (Experts(**sizes, **more), f"{dtype} --quantize {name}", "QMoE")
        for name in ("int4", "int4 --symmetric", "int8", "mxfp4")
        for sizes, more, dtype in ((SMALL, {}, F16), (WIDE, GPT_OSS, F16), (WIDE, {}, BF16))
    ),
    *((Experts(**WIDE), f"{F16} --quantize int4 --block-size {n}", "QMoE") for n in (64, 128, 256)),
    (Experts(**SMALL), f"{F16} --quantize int4 --block-size 64", "MatMulNBits"),
    *(
        (
            ShortConvolution(channels=channels, taps=taps, state=taps, pads=taps - 1),
            dtype,
            "CausalConvWithState",
        )
        for channels, taps, dtype in ((13, 4, ""), (13, 3, F16), (4096, 4, F16), (64, 8, BF16))
    ),
    *(
        (DeltaStep(keys=keys, values=values, decays_by_key=by_key), dtype, "LinearAttention")
        for keys, values in (
            (16, 8),
            (10, 6),
            (64, 64),
            (128, 128),
            (96, 192),
            (128, 256),
            (256, 256),
        )
        for dtype, by_key in (("", False), (F16, True), (F16, False))
    ),
    *((GatedNorm(), dtype, "GatedRMSNorm") for dtype in ("", F16, BF16)),
]


def check_at_two_sizes(rewrite: Path, layer: Layer, options: str, operator: str) -> str:
    return check(rewrite, layer, options, operator, sizes=(1, 40))


def check_ties(rewrite: Path, layer: Experts) -> str:
    """For a token of zeros all logits tie, and the experts' biases show which were chosen."""
    zeros = {"x": np.zeros((3, layer.hidden), np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "model.onnx"), Path(folder, "result.onnx")
        onnx.save(layer.build(), source)
        target = ["--ep", "cuda", "--ort-version", RELEASE]
        subprocess.run([rewrite, "-q", source, "-o", result, *target], check=True)
        expected, actual = (
            onnxruntime.InferenceSession(path, providers=[f"{name}ExecutionProvider"]).run(
                None, zeros
            )
            for path, name in ((source, "CPU"), (result, "CUDA"))
        )
    return "passed" if np.allclose(actual, expected, atol=1e-2) else "FAILED: another expert won"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--jobs", type=int, default=8)
    args = parser.parse_args()
    titles = [f"{layer} {options}" for layer, options, _ in CASES]
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = list(pool.map(lambda case: check_at_two_sizes(args.rewrite, *case), CASES))
    for title, (_, _, operator), verdict in zip(titles, CASES, verdicts, strict=True):
        print(f"{verdict}  {operator}  {title}")
    for count, k in (6, 2), (8, 1), (32, 8), (128, 8), (160, 6), (512, 10):
        verdicts.append(check_ties(args.rewrite, Experts(count=count, k=k, has_biases=True)))
        print(f"{verdicts[-1]}  ties among {count} experts")
    return int(any(verdict.startswith("FAILED") for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
