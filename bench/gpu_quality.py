"""The KL divergence of a trained decoder's split-k result from its export, on CUDA and on the CPU.

On CUDA the text goes in as one prompt, and token by token in two batch sizes: each takes other
kernels.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from divergence import (
    WINDOW,
    Array,
    judging_windows,
    kl_divergence,
    log_softmax,
    open_session,
    predictions,
)
from measure import ROOT, print_table

sys.path.append(str(ROOT / "tests"))
from support.cli import LIBRARY
from support.io_binding import Decoder

ON_CPU = "--ep cpu --dtype f32 --accuracy-level 0"
ON_CUDA = f"--ep cuda --dtype f16 --max-seq-len {WINDOW} --features static-cache"


def predictions_in_steps(decoder: Decoder, windows: Array, batch: int, step: int) -> Array:
    results = []
    for group in np.split(windows, len(windows) // batch):
        decoder.reset(batch)
        parts = np.split(group, WINDOW // step, axis=1)
        results.append(np.hstack([decoder.step(part, np.ones_like(part)) for part in parts]))
    return log_softmax(np.concatenate(results).reshape(windows.size, -1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="with a tokenizer.json beside it")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    windows = judging_windows(args.model)
    expected = predictions(open_session(args.model), windows)
    ways = (1, WINDOW), (1, 1), (len(windows), 1)
    rows = []
    for name in "int4", "int5", "int8":
        with tempfile.TemporaryDirectory() as folder:
            for_cpu, for_cuda = Path(folder, "cpu.onnx"), Path(folder, "cuda.onnx")
            for path, target in (for_cpu, ON_CPU), (for_cuda, ON_CUDA):
                options = f"-q --quantize {name} --features split-k {target}".split()
                subprocess.run([args.rewrite, *options, args.model, "-o", path], check=True)
            decoder = Decoder(for_cuda, "cuda", capture=True)
            actual = [predictions(open_session(for_cpu, LIBRARY), windows)]
            actual += [predictions_in_steps(decoder, windows, *way) for way in ways]
        rows.append([name, *(f"{kl_divergence(expected, each):.4f}" for each in actual)])
    steps = [f"CUDA, steps at batch {batch}" for batch, _ in ways[1:]]
    print_table(["Format", "CPU", "CUDA, one prompt", *steps], rows, names_machine=False)


if __name__ == "__main__":
    main()
