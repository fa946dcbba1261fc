"""Times every reasonable plan of every MatMul, and says how far the planner is from the best.

The lines that it writes are what the constants in kernels/cuda/plan.c are fitted to.
"""

import argparse
import itertools
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shapes
import torch
from measure import ROOT

sys.path.append(str(ROOT / "tests"))
from support.cuda_kernels import Call, Plan, load, microseconds, random_weights
from support.panels import Layout

SPLITS = (1, 2, 3, 4, 6, 8)
MOST_THREADS = 132 * 1300  # beyond which no split has been seen to pay
Numbers = tuple[int, ...]


def matmul_plans(m: int) -> Iterator[Numbers]:
    tiles = (1, 8) if m == 1 else (m,) if m < 64 else (m // 2, m) if m < 256 else (64, 128)
    for rows, outputs, splits in itertools.product(tiles, (64, 128, 192, 256), SPLITS):
        rings = ((3, 4),) if rows <= 32 else ((4, 2), (6, 1))
        if rows < 128 or outputs < 256:
            yield from ((rows, outputs, splits, *ring, 1) for ring in rings)


def router_plans(m: int) -> Iterator[Numbers]:
    tiles = (64, 128) if m > 64 else (64,)
    for *form, ring in itertools.product(tiles, (16, 32, 64), SPLITS, ((4, 1), (8, 1))):
        yield (*form, *ring, 1)


def matmuls() -> Iterator[tuple[Layout | None, int, int, int, list[Any]]]:
    for k, n in (*shapes.ROUTERS, (4096, 8), (2048, 64), (7168, 384)):
        terms = [torch.randn(3, n, k, device="cuda").bfloat16() for _ in range(57)]
        for m in (1, 33, 96, 192, 257, 512, 700, 1000, 1500, 2047, 4096):
            yield None, m, k, n, terms
    for name, (k, n) in [
        *(("int4", shape) for shape in shapes.ALL),
        *(("int8", shape) for shape in shapes.EIGHT_B + shapes.ALL[::8]),
        *(("nvfp4", shape) for shape in shapes.EIGHT_B),
    ]:
        layout = Layout(name, "f16", n, k)
        weights = random_weights(layout)
        for m in (1, 16, 32, 64, 128, 256):
            yield layout, m, k, n, weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=argparse.FileType("w"), help="a JSON line for each MatMul")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    args = parser.parse_args()
    library, losses = load(args.build), []
    for layout, m, k, n, weights in matmuls():
        x = torch.randn(m, k, device="cuda").to(torch.half if layout else torch.bfloat16)
        y = torch.empty(m, n, device="cuda", dtype=x.dtype if layout else torch.float)
        times = []
        for plan in matmul_plans(m) if layout else router_plans(m):
            try:
                call = Call(library, layout, x, y, None, Plan(*plan, overlaps=True))
            except ValueError:
                continue
            size = call.footprint
            threads = size.m_tiles * size.n_tiles * call.plan.splits * size.threads
            if call.plan.splits == 1 or threads <= MOST_THREADS:
                times.append((round(microseconds(call, weights, 2), 2), plan))
        chosen = microseconds(Call(library, layout, x, y), weights)
        losses.append(chosen / min(times)[0])
        matmul = layout.format if layout else "router", m, k, n
        print(json.dumps([matmul, chosen, sorted(times)]), file=args.output, flush=True)
    mean = statistics.geometric_mean(losses)
    print(f"The planner's choice takes {mean:.3f} times the best; at worst {max(losses):.2f}")


if __name__ == "__main__":
    main()
