"""Whole decode steps and prefills on CUDA: our kernels beside ONNX Runtime's best settings.

The KV cache has 8,192 slots, and a decode step replays a CUDA graph. Each variant runs in a process
of its own, one after the other.
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
from measure import ROOT, median_milliseconds, print_table

sys.path.append(str(ROOT / "tests"))
from support.io_binding import Call, Decoder

SLOTS, PROMPT, LONG_CONTEXT = 8192, 512, 8000
BATCHES = (1, 8, 32)
COMMON = f"--ep cuda --ort-version 1.30 --max-seq-len {SLOTS}"
FEATURES = "--features static-cache,last-token-logits"
FPA_INTB = "int4, fpA_intB"
VARIANTS = {
    "f16": "",
    "int4": "--quantize int4",
    FPA_INTB: "--quantize int4 --symmetric",
    "int4, split-k": "--quantize int4 --features split-k",
    "int4, split-k, unfused": "--quantize int4 --features split-k --skip kernel-fusion",
    "int4, split-k, unguarded": "--quantize int4 --features split-k --skip guard",
    "int5, split-k": "--quantize int5 --features split-k",
    "int8, split-k": "--quantize int8 --features split-k",
    "nvfp4": "--quantize nvfp4",
    "nvfp4, split-k": "--quantize nvfp4 --features split-k",
    "f16, transposed-matmul": "--features transposed-matmul",
    "f16, fp8-kv-cache": "--features fp8-kv-cache",
    "f16, all logits": "--skip last-token-logits",
    "int4, symmetric, split-k": "--quantize int4 --symmetric --features split-k",
    "mxfp4, split-k": "--quantize mxfp4 --features split-k",
}


def milliseconds(call: Call, repeats: int) -> float:
    """The median, after a warm-up that also captures the graph."""
    (median,) = median_milliseconds([call.run], repeats, warm_ups=3)
    if not torch.isfinite(call.logits).all():
        raise RuntimeError("the logits are not finite")
    return median


def print_profile(call: Call) -> None:
    """Each kernel gets the time from the end of the one before it to its own."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call.run()
    kernels = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    spent: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    end = min(kernel.time_range.start for kernel in kernels)
    for kernel in sorted(kernels, key=lambda kernel: kernel.time_range.end):
        name = kernel.name.split("<")[0].split("(")[0].split("::")[-1].removeprefix("void ")
        spent[name] += kernel.time_range.end - end
        calls[name] += 1
        end = kernel.time_range.end
    parts = "; ".join(f"{calls[name]} x {name} {us:.0f}" for name, us in spent.most_common(8))
    print(f"{calls.total()} kernels, {spent.total():.0f} us: {parts}", file=sys.stderr)


def measure(decoder: Decoder, batch: int, profiles: bool) -> list[float]:
    ids = np.random.default_rng(0).integers(0, 40_000, (batch, PROMPT + 1))
    prompt, token = ids[:, :-1], ids[:, -1:]
    decoder.reset(batch)
    prefill = milliseconds(decoder.prepare(prompt, np.ones_like(prompt)), max(5, 64 // batch))
    step = decoder.prepare(token, np.ones_like(token))
    short = milliseconds(step, 100)
    if profiles:
        print_profile(step)
    # Zeros can be faster than real data, so the prompt's keys and values fill the other slots.
    for tensor in decoder.cache.values():
        tensor[:, :, PROMPT:].unflatten(2, (-1, PROMPT))[:] = tensor[:, :, None, :PROMPT]
    step.fill(token, np.ones((batch, LONG_CONTEXT), np.int64))
    return [short, milliseconds(step, 30), prefill]


def time_model(path: Path, variant: str, profiles: bool) -> None:
    entries = {"ep.cuda.fpa_intb_gemm": "1"} if variant == FPA_INTB else {}
    decoder = Decoder(path, "cuda", capture=True, entries=entries)
    by_batch = [measure(decoder, batch, profiles) for batch in BATCHES]
    print(
        *(
            " / ".join(f"{ms:#.3g}".rstrip(".") for ms in each)
            for each in zip(*by_batch, strict=True)
        ),
        sep="|",
    )


def prepare(rewrite: Path, folder: Path, size: str, variant: str) -> Path:
    """What the folder already holds is not made again."""
    model, result = folder / f"{size}.onnx", folder / f"{size} {variant}.onnx"
    if not model.exists():
        shape = f"--size {size} --external --positions {SLOTS}".split()
        subprocess.run([sys.executable, ROOT / "tools/make_decoder.py", model, *shape], check=True)
    if not result.exists():
        options = f"-q {COMMON} {FEATURES} {VARIANTS[variant]}".split()
        subprocess.run([rewrite, *options, model, "-o", result], check=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models: 16 GB for each 8b one in f16")
    parser.add_argument("--size", choices=("1b", "8b", "1b-moe"), default="8b")
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="by default, four")
    parser.add_argument("--profile", action="store_true", help="print each step's kernels too")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--time", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.time:
        time_model(
            prepare(args.rewrite, args.folder, args.size, args.time), args.time, args.profile
        )
        return
    rows = []
    for variant in args.variant or list(VARIANTS)[:4]:
        command = [sys.executable, *sys.argv, "--time", variant]
        timed = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        rows.append(
            [variant, *(["FAILED"] if timed.returncode else timed.stdout.strip().split("|"))]
        )
    print(f"{torch.cuda.get_device_name()}, ONNX Runtime {ort.__version__}, {args.size}")
    print(f"Milliseconds at batch {' / '.join(map(str, BATCHES))}")
    head = [f"Step at {PROMPT + 1}", f"Step at {LONG_CONTEXT}", f"Prefill of {PROMPT}"]
    print_table(["Variant", *head], rows)


if __name__ == "__main__":
    main()
