"""What the guard adds to a decode step at 512 tokens.

Each variant is rewritten with and without the guard. Several sessions of each take turns step by
step, since two sessions of one model differ by about as much as the guard costs.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import ROOT, median_milliseconds, print_table

sys.path.append(str(ROOT / "tests"))
from support.io_binding import Call, Decoder

CONTEXT, SESSIONS, STEPS = 512, 4, 200
STATIC = "--features static-cache"
VARIANTS = {
    "cpu": ["", "--quantize int4", f"--quantize int4 {STATIC}"],
    "cuda": ["--dtype f16", f"--dtype f16 {STATIC}"],
}


def next_step(path: Path, device: str, capture: bool) -> Call:
    decoder = Decoder(path, device, capture)
    ids = np.arange(CONTEXT + 1)[None] % 64
    decoder.step(ids[:, :-1], np.ones((1, CONTEXT), np.int64))
    return decoder.prepare(ids[:, -1:], np.ones((1, 1), np.int64))


def measure(rewrite: Path, model: Path, device: str, options: str, folder: Path) -> list[str]:
    paths = [folder / "without.onnx", folder / "with.onnx"]
    for path, more in zip(paths, (["--skip", "guard"], []), strict=True):
        common = ["-q", "--ep", device, "--max-seq-len", "1024", *options.split(), *more]
        subprocess.run([rewrite, *common, model, "-o", path], check=True)
    capture = device == "cuda" and STATIC in options
    calls = [next_step(path, device, capture) for _ in range(SESSIONS) for path in paths]
    medians = median_milliseconds([call.run for call in calls], STEPS)
    plain, guarded = (statistics.mean(medians[side::2]) for side in (0, 1))
    spread = (max(medians[::2]) - min(medians[::2])) / plain
    cost = f"{1000 * (guarded - plain):.0f} µs, {guarded / plain - 1:.1%}"
    return [device, options or "none", f"{plain:.3f}", f"{guarded:.3f}", cost, f"{spread:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an export in f32")
    parser.add_argument("--device", choices=VARIANTS, default="cpu")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            measure(args.rewrite, args.model, args.device, options, Path(folder))
            for options in VARIANTS[args.device]
        ]
    head = ["Provider", "Options", "Without, ms", "With, ms", "Cost", "Spread between sessions"]
    print_table(head, rows)


if __name__ == "__main__":
    main()
