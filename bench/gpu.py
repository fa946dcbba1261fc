"""Prefill and decode times of the 1b model on CUDA, with and without `transposed-matmul`.

The cache has 8,192 slots, and a decode step replays a CUDA graph. Each variant runs in a process
of its own. The first two run twice, in turns, so that the noise shows beside their difference.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
from measure import ROOT, print_table

sys.path.append(str(ROOT / "tests"))
from support.io_binding import Call, Decoder

SLOTS, PROMPT, LONG_CONTEXT = 8192, 512, 8000
BATCHES = (1, 8, 32)
COMMON = f"--ep cuda --ort-version 1.30 --max-seq-len {SLOTS} --features static-cache"
VARIANTS = [
    *["", "--features transposed-matmul"] * 2,
    "--features transposed-matmul,last-token-logits",
    "--features transposed-matmul,fp8-kv-cache",
    "--quantize int4",
    "--quantize nvfp4",
]


def milliseconds(call: Call, repeats: int) -> str:
    """The median, after a warm-up that also captures the graph."""
    times = []
    for _ in range(repeats + repeats // 4):
        start = time.perf_counter()
        call.run()
        times.append(time.perf_counter() - start)
    if not torch.isfinite(call.logits[:, -1]).all():
        raise RuntimeError("the logits are not finite")
    return f"{1000 * statistics.median(times[-repeats:]):.3f}"


def measure(decoder: Decoder, batch: int) -> list[str]:
    ids = np.random.default_rng(0).integers(0, 100_000, (batch, PROMPT + 1))
    prompt, token = ids[:, :-1], ids[:, -1:]
    decoder.reset(batch)
    prefill = milliseconds(decoder.prepare(prompt, np.ones_like(prompt)), 20)
    step = decoder.prepare(token, np.ones_like(token))
    short = milliseconds(step, 300)
    # Zeros can be faster than real data, so the prompt's keys and values fill the other slots.
    for tensor in decoder.cache.values():
        for start in range(PROMPT, SLOTS, PROMPT):
            tensor[:, :, start : start + PROMPT] = tensor[:, :, :PROMPT]
    step.fill(token, np.ones((batch, LONG_CONTEXT), np.int64))
    return [prefill, short, milliseconds(step, 300)]


def measure_apart(rewrite: Path, model: Path, options: str) -> list[list[str]]:
    result = model.with_name("result.onnx")
    command = [str(rewrite), "-q", *f"{COMMON} {options}".split(), str(model), "-o", str(result)]
    lines = []
    if subprocess.run(command).returncode == 0:
        timer = [sys.executable, __file__, str(model.parent), "--time", str(result)]
        lines = subprocess.run(timer, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    for left in model.parent.glob("result.onnx*"):
        left.unlink()
    cells = [line.split("\t") for line in lines if "\t" in line]
    cells += [["FAILED", "", ""]] * (len(BATCHES) - len(cells))
    return [[str(b), options or "none", *row] for b, row in zip(BATCHES, cells, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model and the results: 6 GB")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--time", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.time:
        decoder = Decoder(args.time, "cuda", capture=True)
        for batch in BATCHES:
            print(*measure(decoder, batch), sep="\t", flush=True)
        return

    model = args.folder / f"1b-{SLOTS}.onnx"
    if not model.exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        shape = f"--size 1b --external --positions {SLOTS}".split()
        maker = ROOT / "tools" / "make_decoder.py"
        subprocess.run([sys.executable, maker, model, *shape], check=True)
    rows = [row for options in VARIANTS for row in measure_apart(args.rewrite, model, options)]
    print(f"{torch.cuda.get_device_name()}, ONNX Runtime {ort.__version__}, times in ms")
    head = [f"Prefill of {PROMPT}", f"Step at {PROMPT + 1}", f"Step at {LONG_CONTEXT}"]
    print_table(["Batch", "Options", *head], sorted(rows, key=lambda row: int(row[0])))


if __name__ == "__main__":
    main()
