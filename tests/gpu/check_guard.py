"""Checks the guard on CUDA, and that `--verify` runs there. Exits 0 when all passes.

A growing KV cache must raise the error. A static one must give NaN, also in a replayed graph.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.cli import ROOT
from support.io_binding import Array, Decoder

RUNTIME = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
STATIC = "--features static-cache"
VERIFIED = [
    "",
    "--dtype f16",
    "--dtype bf16",
    f"--dtype f16 --quantize int4 {STATIC},last-token-logits",
    "--dtype f16 --quantize nvfp4",
    "--dtype f16 --quantize int5 --features split-k",
]
IDS, REAL = np.arange(3, 9)[None], np.ones((1, 6), np.int64)


def step_with_gap(decoder: Decoder) -> Array:
    """Two right steps, of which the second replays a graph if there is one; then a wrong one."""
    decoder.reset(1)
    for end in (6, 1, 1):
        if not np.isfinite(decoder.step(IDS[:, :end], REAL[:, :end])).all():
            raise AssertionError("a right call gave NaN")
    call = decoder.prepare(IDS[:, :1], REAL[:, :1])
    call.feeds["position_ids"] += 3
    call.feeds["position_ids"].cpu()  # waits for the device
    call.run()
    return np.asarray(call.logits.float().cpu().numpy())


def raises_error(path: Path) -> bool:
    try:
        step_with_gap(Decoder(path, "cuda"))
    except RuntimeError as error:
        return "broken assumption consecutive-positions" in str(error)
    return False


def gives_nan(path: Path) -> bool:
    decoder = Decoder(path, "cuda", capture=True)
    after_gap = step_with_gap(decoder)
    decoder.reset(1)
    left_padded = decoder.step(IDS, np.array([[0, 0, 1, 1, 1, 1]]))
    return bool(np.isnan(after_gap).all() and np.isnan(left_padded).all())


def is_verified_on_cuda(command: list[str]) -> bool:
    checks = ["--dry-run", "--verify", "--ort-lib", str(RUNTIME), "--report", "-"]
    done = subprocess.run([*command, *checks], stdout=subprocess.PIPE, text=True)
    trial = json.loads(done.stdout)["verify"]["trials"][-1] if done.stdout else {}
    print(trial.get("not_run") or [f"{r.get('error', 0):.1e}" for r in trial.get("scenarios", [])])
    return done.returncode == 0 and trial["provider"] == "cuda" and not trial["not_run"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a tiny export in f32, with position_ids")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    command = [str(args.rewrite), "-q", str(args.model), "--ep", "cuda", "--max-seq-len", "128"]
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.onnx")
        for options, check in [
            ("--dtype f16", raises_error),
            ("--dtype f16 --padding right", raises_error),
            (f"--dtype f16 {STATIC}", gives_nan),
            (f"--dtype bf16 {STATIC},last-token-logits", gives_nan),
        ]:
            subprocess.run([*command, *options.split(), "-o", str(path)], check=True)
            results[f"{check.__name__} {options}"] = check(path)
    for options in VERIFIED:
        results[f"--verify {options}"] = is_verified_on_cuda([*command, *options.split()])
    for name, passed in results.items():
        print(f"{'passed' if passed else 'FAILED'}  {name}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
