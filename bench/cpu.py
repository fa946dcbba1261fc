"""Whole decode steps and prefills on the CPU: our kernels beside ONNX Runtime's, on two threads.

Every rewritten variant has a static KV cache that is updated in place. The variants take turns, so
that all meet the same noise. With a tokenizer.json beside the model, the KL divergence is measured
too.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from divergence import judging_windows, kl_divergence, open_session, predictions
from measure import ROOT, median_milliseconds, print_table

sys.path.append(str(ROOT / "tests"))
from support.cli import LIBRARY
from support.io_binding import Decoder

PROMPT, STEPS = 512, 200
GENERATING = "--max-seq-len 1024 --features static-cache,last-token-logits"
EXPORT = "export"
VARIANTS = [
    "--quantize int4",
    "--quantize int4 --features split-k",
    "--quantize int4 --features split-k --accuracy-level 0",
    "--quantize int5 --features split-k",
    "--quantize int5 --features split-k --accuracy-level 0",
]


def rewritten(args: argparse.Namespace, options: str, path: Path) -> Path:
    if options.split()[0] == EXPORT:
        return Path(args.model)
    command = [args.rewrite, "-q", "--ep", "cpu", "--dtype", "f32", *options.split()]
    subprocess.run([*command, args.model, "-o", path], check=True, stderr=subprocess.DEVNULL)
    return path


def divergences(args: argparse.Namespace, folder: Path) -> list[str]:
    if not args.model.with_name("tokenizer.json").exists():
        return [""] * len(args.variant)
    windows = judging_windows(args.model)
    expected = predictions(open_session(args.model), windows)
    paths = (rewritten(args, options, folder / "all-logits.onnx") for options in args.variant)
    actual = (predictions(open_session(path, LIBRARY), windows) for path in paths)
    return [f"{kl_divergence(expected, each):.4f}" for each in actual]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--variant", action="append", help=f"options, or {EXPORT} for the model as it is"
    )
    parser.add_argument("--prompt", type=int, default=PROMPT, help="tokens")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--prefills", type=int, default=5)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    args.variant = args.variant or VARIANTS
    ids = np.random.default_rng(0).integers(0, 40_000, (1, args.prompt + 1))
    with tempfile.TemporaryDirectory() as folder:
        decoders = [
            Decoder(rewritten(args, f"{options} {GENERATING}", Path(folder, f"{i}.onnx")), "cpu")
            for i, options in enumerate(args.variant)
        ]
        prefills, steps = (
            median_milliseconds([d.prepare(part, np.ones_like(part)).run for d in decoders], turns)
            for part, turns in ((ids[:, :-1], args.prefills), (ids[:, -1:], args.steps))
        )
        kls = divergences(args, Path(folder))
    rows = [
        [f"`{options}`", f"{step:.1f} ms", f"{steps[0] / step:.2f}", f"{prefill:.0f} ms", kl]
        for options, step, prefill, kl in zip(args.variant, steps, prefills, kls, strict=True)
    ]
    print_table(
        ["Options", f"Step at {args.prompt + 1}", "Speed", f"Prefill of {args.prompt}", "KL"], rows
    )


if __name__ == "__main__":
    main()
