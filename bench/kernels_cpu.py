"""QuantizedMatMul on the CPU beside MatMulNBits, for int4 in blocks of 32 and f32 activations.

A run goes through 160 MiB of weights. Times are of one MatMul, in the median of 15 turns.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort
import shapes
from measure import ROOT, print_table, verdict

sys.path.append(str(ROOT / "tests"))
from support import matmul_models
from support.panels import Array, Layout

ROWS = (1, 16)


def timer(matmul: matmul_models.MatMul, library: Path, threads: int) -> Callable[[Array], float]:
    copies = -(-(160 << 20) // sum(weight.nbytes for weight in matmul[2]))
    model = matmul_models.model_of(matmul, "f32", copies, copies)
    session = matmul_models.open_session(model, library, threads=threads)

    def milliseconds(x: Array) -> float:
        start = time.perf_counter()
        session.run(None, {"x": x})
        return 1000 * (time.perf_counter() - start) / copies

    return milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=ROOT / "build/kernels/librewrite_ops.so")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    rows = []
    for k, n in shapes.EIGHT_B:
        layout = Layout("int4", "f32", n, k)
        ways = [
            matmul_models.ours(layout, layout.random(np.random.default_rng(0))),
            *(matmul_models.theirs(layout, accuracy_level=level) for level in (0, 4)),
        ]
        timers = [timer(way, args.library, args.threads) for way in ways]
        for m in ROWS:
            x = np.random.default_rng(0).standard_normal((m, k), "f")
            rounds = [[each(x) for each in timers] for _ in range(15)]
            own, same, rounded = np.median(rounds, axis=0)
            target = f" (at most 1.25: {verdict(own <= 1.25 * same)})" if m == 1 else ""
            cells = (f"{each:.2f}" for each in (own, same, rounded))
            rows.append([f"{k} x {n}", str(m), *cells, f"{own / same:.2f}{target}"])
    print(f"ONNX Runtime {ort.__version__}, {args.threads} threads, milliseconds")
    print_table(["K x N", "M", "Ours", "Level 0", "Level 4", "Times level 0"], rows)


if __name__ == "__main__":
    main()
