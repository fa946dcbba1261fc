"""Holds the CUDA kernels against fp64, with Hopper's code and with that for other chips.

Every case runs twice and must give the same bits. With onnxruntime-gpu the operators also run
under it. --few is for compute-sanitizer.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.append(str(Path(__file__).resolve().parents[1]))
from check_attention import check_attention
from support import matmul_models, panels
from support.cli import ROOT
from support.cuda_kernels import EPSILON, ROUNDING, TYPES, Call, Plan, load, on_device
from support.io_binding import bind_matmul
from support.panels import Layout

ROWS = (1, 2, 5, 6, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 1000, 2100)
SHAPES = ((1, 1), (33, 70), (1000, 130), (2880, 384), (4096, 1024))  # K, N
ROUTER_ROWS = (1, 32, 33, 96, 257, 1000, 2047, 2048, 4100)
ROUTER_SHAPES = ((6144, 128), (3072, 256), (1000, 17), (2880, 384), (1001, 60), (3, 9))
Outcome = tuple[str, float]  # an error as a share of what is allowed


def twice(call: Call, weight: Any) -> Any:
    """NaN where the result was not written, or where the two runs differ."""
    results = []
    for _ in range(2):
        call.y.fill_(torch.nan)
        call(weight)
        results.append(call.y.double())
    return torch.where(results[0] == results[1], results[0], torch.nan)


def activations(m: int, k: int, dtype: str) -> Any:
    """With 9 rows they start at an odd address."""
    skip = int(m == 9)
    return torch.randn(m * k + skip, device="cuda").to(TYPES[dtype])[skip:].view(m, k)


def check_layout(library: Any, layout: Layout, runs: list[tuple[int, Any]]) -> Iterator[Outcome]:
    """Each weight and each result is rounded once; four times that covers the sum of the former."""
    stored = layout.random(np.random.default_rng(layout.k))
    weight, exact = on_device(stored), on_device(layout.decode(stored))
    for m, plan in runs:
        x = activations(m, layout.k, layout.dtype)
        bias = torch.randn(layout.n, device="cuda").to(x.dtype) if m % 2 else None
        call = Call(library, layout, x, x.new_empty(m, layout.n), bias, plan)
        expected = x.double() @ exact.T + (0 if bias is None else bias.double())
        spread = (x.double() ** 2 @ (exact**2).T).sqrt()
        allowed = ROUNDING[layout.dtype] * (expected.abs() + 4 * spread) + 2.0**-24
        error = ((twice(call, weight) - expected).abs() / allowed).max().item()
        yield f"{layout}, M = {m}, plan {call.plan.numbers()}", error


def check_matmuls(library: Any, few: bool) -> Iterator[Outcome]:
    for name, dtype in itertools.product(panels.FORMATS, TYPES):
        for k, n in SHAPES[2:3] if few else SHAPES:
            runs = [(m, None) for m in ((1, 6, 9, 17, 33, 257) if few else ROWS)]
            yield from check_layout(library, Layout(name, dtype, n, k), runs)
        for block in (16, 64) if name.startswith("int") else ():
            layout = Layout(name, dtype, 70, 200, block)
            yield from check_layout(library, layout, [(1, None), (40, None)])
    # Plans that only larger MatMuls get, on a K that goes round the ring several times.
    forms = itertools.product((1, 8, 16, 32, 64, 128), (64, 128, 192), (1, 3, 8))
    given = [
        (rows + 3 * (rows > 1), Plan(rows, n, s, 3, 1 + s % 2, 1, overlaps=True))
        for rows, n, s in forms
    ]
    teamed = itertools.product((8, 32, 64), ((64, 2), (64, 4), (128, 2)), (1, 2))
    given += [
        (rows + 3, Plan(rows, n, s, 3, 4, teams, overlaps=True)) for rows, (n, teams), s in teamed
    ]
    yield from check_layout(library, Layout("int4", "f16", 300, 4100), given[:: 5 if few else 1])


def check_fused_layout(library: Any, layout: Layout, rows: tuple[int, ...]) -> Iterator[Outcome]:
    """The normalized x and the gate's product are rounded too."""
    stored = [layout.random(np.random.default_rng(seed)) for seed in range(2)]
    weight, gate_weight = map(on_device, stored)
    exact, exact_gate = (on_device(layout.decode(each)) for each in stored)
    for m, parts in itertools.product(rows, ("n", "g", "r", "ngbr")):
        # Without a norm, a residual stream's values would overflow the product.
        x = activations(m, layout.k, layout.dtype).mul_(3000 if "n" in parts else 1)
        gain, bias, residual = (
            torch.randn(shape, device="cuda").to(x.dtype) if part in parts else None
            for part, shape in (("n", layout.k), ("b", layout.n), ("r", (m, layout.n)))
        )
        gating = gate_weight if "g" in parts else None
        y = x.new_empty(m, layout.n)
        call = Call(library, layout, x, y, bias, None, gain, gating, residual)
        x = x.double()
        if gain is not None:
            x = x * (x.square().mean(1, keepdim=True) + EPSILON).rsqrt() * gain
        expected, spread = x @ exact.T + (0 if bias is None else bias), (x**2 @ exact.T**2).sqrt()
        if gating is not None:
            gate, gate_spread = x @ exact_gate.T, (x**2 @ exact_gate.T**2).sqrt()
            silu = torch.nn.functional.silu(gate)
            spread = spread * silu.abs() + (gate_spread + gate.abs() / 4) * expected.abs()
            expected = expected * silu
        expected = expected + (0 if residual is None else residual)
        allowed = ROUNDING[layout.dtype] * (expected.abs() + 5 * spread) + 2.0**-24
        error = ((twice(call, weight) - expected).abs() / allowed).max().item()
        yield f"{layout}, M = {m}, {parts}, plan {call.plan.numbers()}", error


def check_fused(library: Any, few: bool) -> Iterator[Outcome]:
    for name, dtype in itertools.product(panels.FORMATS, TYPES):
        for k, n in SHAPES[1:3] if few else SHAPES[1:4]:
            rows = (1, 3, 40) if few else (1, 2, 3, 8, 9, 40, 300)
            yield from check_fused_layout(library, Layout(name, dtype, n, k), rows)
    # Several rounds of outputs, several laps of the ring, and gates that are paired.
    for k, n in (256, 40000), (14336, 2200), (1000, 8000), (512, 14300):
        yield from check_fused_layout(library, Layout("int4", "f16", n, k), (1, 2, 8, 30, 60))
    # Rows beyond the last full wave.
    for k in (4096,) if few else (4096, 4099):
        many = (3842,) if few else (3841, 3870, 4096)
        yield from check_fused_layout(library, Layout("int4", "f16", 4096, k), many)


def check_routers(library: Any, few: bool) -> Iterator[Outcome]:
    for (k, n), dtype in itertools.product(ROUTER_SHAPES[2 * few :], TYPES):
        weight = np.random.default_rng(k).standard_normal((n, k), np.float32) * np.float32(0.02)
        terms, exact = on_device(panels.router_terms(weight)), on_device(weight).double()
        for m in ROUTER_ROWS[:: 3 if few else 1]:
            x = activations(m, k, dtype)
            bias = torch.randn(n, device="cuda") if n % 2 else None
            call = Call(library, None, x, torch.empty(m, n, device="cuda"), bias)
            expected = x.double() @ exact.T + (0 if bias is None else bias.double())
            actual = twice(call, terms)
            error = ((actual - expected).norm() / expected.norm()).item()
            title = f"router {k} x {n}, {dtype}, M = {m}, plan {call.plan.numbers()}"
            yield title, error / (2.4e-7 if m < 2048 else 3e-7)
            if n > 8:
                top = expected.topk(9)
                is_clear = top.values[:, 7] - top.values[:, 8] > 1e-6 * top.values[:, 0]
                same = actual.topk(8).indices.sort().values == top.indices[:, :8].sort().values
                yield f"experts of {title}", 0 if same[is_clear].all() else np.inf


def check_runtime(build: Path) -> Iterator[Outcome]:
    """Under ONNX Runtime, captured and replayed, the operators give the bits of a direct call."""
    library, rng = load(build), np.random.default_rng(0)
    for (k, n), dtype, is_router in itertools.product(((1001, 130), (4096, 256)), TYPES, (0, 1)):
        layout = None if is_router else Layout("int5", dtype, n, k)
        bias = rng.standard_normal(n).astype(panels.TYPES["f32" if is_router else dtype])
        if layout:
            matmul = matmul_models.ours(layout, layout.random(rng), bias)
        else:
            matmul = matmul_models.router(
                panels.router_terms(rng.standard_normal((n, k), "f")), k, bias
            )
        model = matmul_models.model_of(matmul, dtype, nodes=3)
        session = matmul_models.open_session(model, build / "kernels/librewrite_ops.so", "cuda")
        for m in (1, 9, 40, 300):
            x, offsets = activations(m, k, dtype), on_device(bias)
            call, y = (
                Call(library, layout, x, offsets.new_empty(m, n), offsets),
                offsets.new_empty(m, n),
            )
            run = bind_matmul(session, x, y)
            for turn in range(5):
                expected = twice(call, on_device(matmul[2][0]))
                torch.cuda.synchronize()
                run()
                title = f"{matmul[1]} {k} x {n}, {dtype}, M = {m}, run {turn}"
                yield title, 0 if (y.double() == expected).all() else np.inf
                x.neg_()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--few", action="store_true")
    args = parser.parse_args()
    torch.manual_seed(0)
    failures = 0
    checks = {
        f"{kind.__name__}, {flavour}": kind(load(args.build, flavour), args.few)
        for flavour, kind in itertools.product(
            ("all", "older"), (check_matmuls, check_fused, check_routers)
        )
    }
    checks["check_attention"] = check_attention(load(args.build), args.few)
    if matmul_models.has_cuda() and not args.few:
        checks["check_runtime"] = check_runtime(args.build)
    for name, check in checks.items():
        outcomes = list(check)
        failed = [outcome for outcome in outcomes if not outcome[1] <= 1]
        for title, error in failed[:8]:
            print(f"FAILED {title}: {error:.3g} times the allowed error")
        worst = max(error for _, error in outcomes)
        print(
            f"{name}: {len(outcomes) - len(failed)} of {len(outcomes)} pass;",
            f"the worst error is {worst:.2f} of the allowed",
            flush=True,
        )
        failures += len(failed)
    print(torch.cuda.get_device_name())
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
