"""RouterMatMul on CUDA beside fp32 cuBLAS and one bf16 GEMM on the three terms stacked.

A graph goes through 57 distinct weights. Errors are relative L2 against fp64, over eight of them.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shapes
import torch
from measure import ROOT, print_table, verdict

sys.path.append(str(ROOT / "tests"))
from support import panels
from support.cuda_kernels import TYPES, Call, load, microseconds, on_device

ROWS = (1, 8, 32, 33, 96, 257, 512, 1000, 2047, 2048, 8192)
LAYERS, CHECKED = 57, 8


def measure(library: Any, x: Any, weights: list[Any], terms: list[Any]) -> list[str]:
    (m, k), n = x.shape, len(weights[0])
    call = Call(library, None, x, torch.empty(m, n, device="cuda"))

    def ours(weight: Any) -> Any:
        call(weight)
        return call.y

    def fp32(weight: Any) -> Any:
        return x.float() @ weight.T

    def stacked(weight: Any) -> Any:
        parts = torch.mm(x.bfloat16(), weight.view(3 * n, k).T, out_dtype=torch.float32)
        return parts.view(m, 3, n).sum(1)

    exact = torch.stack([x.double() @ weight.double().T for weight in weights[:CHECKED]])

    def figures(way: Callable[[Any], Any], operands: list[Any]) -> tuple[float, float]:
        actual = torch.stack([way(weight).double() for weight in operands[:CHECKED]])
        return microseconds(way, operands), ((actual - exact).norm() / exact.norm()).item()

    own, plain, tall = figures(ours, terms), figures(fp32, weights), figures(stacked, terms)
    is_fast = own[0] <= (min(plain[0] / 2, tall[0]) if 32 < m < 2048 else plain[0])
    is_close = own[1] <= 1.5 * plain[1] and (own[1] <= 2.4e-7 or m >= 2048)
    return [
        *(f"{k} x {n}", str(m)),
        *(f"{time:.1f} ({error * 1e7:.1f})" for time, error in (own, plain, tall)),
        *(f"{plain[0] / own[0]:.1f}", verdict(is_fast), verdict(is_close)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--dtype", choices=TYPES, default="bf16", help="of the activations")
    args = parser.parse_args()
    library, rows = load(args.build), []
    torch.manual_seed(0)
    for k, n in shapes.ROUTERS:
        weights = [torch.randn(n, k, device="cuda") * 0.02 for _ in range(LAYERS)]
        terms = [on_device(panels.router_terms(weight.cpu().numpy())) for weight in weights]
        for m in ROWS:
            x = torch.randn(m, k, device="cuda").to(TYPES[args.dtype])
            rows.append(measure(library, x, weights, terms))
    print(f"{torch.cuda.get_device_name()}, {args.dtype}; microseconds (error in units of 1e-7)")
    head = ["K x N", "M", "Ours", "fp32 cuBLAS", "Stacked", "Times fp32", "Speed", "Error"]
    print_table(head, rows, names_machine=False)


if __name__ == "__main__":
    main()
