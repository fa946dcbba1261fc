"""QuantizedMatMul on CUDA beside fp16 cuBLAS, PyTorch's int4 kernel and ONNX Runtime's operators.

Every time is of one MatMul, in a replayed graph that goes through more weights than L2 holds.
The runtime's operators need onnxruntime-gpu, and are compared with ours running under it too.
"""

import argparse
import csv
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapes
import torch
from measure import ROOT, print_table, verdict

sys.path.append(str(ROOT / "tests"))
from support import matmul_models
from support.cuda_kernels import (
    Call,
    copies_beyond_l2,
    load,
    microseconds,
    random_weights,
    turns_for,
)
from support.io_binding import bind_matmul
from support.panels import FORMATS, Layout

Times = dict[tuple[str, int, int, int], float]  # by way, K, N and M
Timed = Iterator[tuple[str, int, float]]
RUNTIME_FORMATS = ("int4", "int8", "nvfp4", "mxfp8")
BANDS = ((1, 16, 2.0, 1.4), (17, 64, 1.4, 1.2), (128, 256, 0.85, 0.85))  # rows, 4-bit, 8-bit


def operands(k: int, n: int) -> Iterator[tuple[Any, Any]]:
    for m in shapes.ROWS:
        x = torch.randn(m, k, device="cuda", dtype=torch.half)
        yield x, x.new_empty(m, n)


def time_cublas(k: int, n: int) -> Timed:
    """With the faster of the two layouts of the weight."""
    plain = [torch.randn(k, n, device="cuda").half() for _ in range(copies_beyond_l2(2 * k * n))]
    transposed = [weight.view(n, k).T for weight in plain]
    for x, _ in operands(k, n):
        yield "cuBLAS", len(x), min(microseconds(x.mm, weights) for weights in (plain, transposed))


def time_torch(k: int, n: int) -> Timed:
    codes = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device="cuda")
    packed = torch._convert_weight_to_int4pack(codes, 8)
    scales = torch.randn(k // 32, n, 2, device="cuda").bfloat16()
    weights = [(packed.clone(), scales.clone()) for _ in range(copies_beyond_l2(k * n * 5 // 8))]
    for x, _ in operands(k, n):

        def multiply(weight: Any, x: Any = x.bfloat16()) -> Any:  # noqa: B008
            return torch._weight_int4pack_mm(x, weight[0], 32, weight[1])

        yield "torch", len(x), microseconds(multiply, weights, 3)


def time_ours(library: Any, layout: Layout) -> Timed:
    weights = random_weights(layout)
    for x, y in operands(layout.k, layout.n):
        call = Call(library, layout, x, y)
        yield layout.format, len(x), microseconds(call, weights)


def time_in_runtime(library: Path, layout: Layout) -> Timed:
    """On the host's clock, so both figures hold a little of the runtime's own time."""
    part = Layout(layout.format, "f16", 64, layout.k).random(np.random.default_rng(0))
    panels = np.concatenate([part] * (layout.n // 64))
    copies = copies_beyond_l2(panels.size)
    nodes = copies * turns_for(copies)
    for way, matmul in (
        ("ours", matmul_models.ours(layout, panels)),
        ("theirs", matmul_models.theirs(layout)),
    ):
        model = matmul_models.model_of(matmul, "f16", copies, nodes)
        session, kept = matmul_models.open_session(model, library, "cuda"), []
        for x, y in operands(layout.k, layout.n):
            run, seconds = bind_matmul(session, x, y), []
            kept.append((x, y))
            for _ in range(14):
                start = time.perf_counter()
                run()
                seconds.append(time.perf_counter() - start)
            yield f"{way} {layout.format}", len(x), 1e6 * statistics.median(seconds[5:]) / nodes


def copy_rate() -> float:
    """Bytes read and written in a microsecond."""
    buffers = [torch.randn(1 << 28, device="cuda") for _ in range(2)]
    copy = torch.empty_like(buffers[0])
    return (2 << 30) / microseconds(lambda buffer: torch.neg(buffer, out=copy), buffers)


def report(times: Times, rate: float) -> None:
    def ratios(slow: str, fast: str, rows: Iterable[int]) -> list[float]:
        return [
            times[slow, k, n, m] / times[fast, k, n, m] for m in rows for k, n in shapes.EIGHT_B
        ]

    def gain(slow: str, fast: str, rows: Iterable[int]) -> float:
        return statistics.geometric_mean(ratios(slow, fast, rows))

    def table(title: str, lines: dict[str, Callable[[int], float]], form: str = ".2f") -> None:
        cells = [[name, *(f"{of(m):{form}}" for m in shapes.ROWS)] for name, of in lines.items()]
        print_table([title, *map(str, shapes.ROWS)], cells, names_machine=False)

    def against(slow: str, fast: str) -> Callable[[int], float]:
        return lambda m: gain(slow, fast, [m])

    def bandwidth(name: str, k: int, n: int) -> Callable[[int], float]:
        size = Layout(name, "f16", 64, k).random(np.random.default_rng(0)).size * n / 64
        return lambda m: (size + 2 * m * (k + n)) / times[name, k, n, m] / rate

    table("Times cuBLAS, 8B shapes; M =", {name: against("cuBLAS", name) for name in FORMATS})
    table("Times PyTorch's; M =", {"int4": against("torch", "int4")})
    table(
        f"Share of {rate / 1e6:.2f} TB/s; M =",
        {
            f"{f}, {k} x {n}": bandwidth(f, k, n)
            for f in ("int4", "int8")
            for k, n in shapes.EIGHT_B
        },
        ".0%",
    )
    verdicts = []
    for name in ("int4", "mxfp4", "nvfp4", "int8", "mxfp8"):
        verdicts.append([name])
        for first, last, *targets in BANDS:
            mean = gain("cuBLAS", name, [m for m in shapes.ROWS if first <= m <= last])
            target = targets[name.endswith("8")]
            verdicts[-1].append(f"{mean:.2f} (at least {target}: {verdict(mean >= target)})")
    head = ["Times cuBLAS", *(f"{first} to {last} rows" for first, last, *_ in BANDS)]
    print_table(head, verdicts, names_machine=False)
    if matmul_models.has_cuda():
        pairs = {name: (f"theirs {name}", f"ours {name}") for name in RUNTIME_FORMATS}
        table("Times the runtime's; M =", {name: against(*pair) for name, pair in pairs.items()})
        for name, pair in pairs.items():
            mean = gain(*pair, [m for m in shapes.ROWS if m >= 17])
            least = min(gain(*pair, [m]) for m in shapes.ROWS)
            print(
                f"{name}: {mean:.2f} from 17 rows (at least 1.3: {verdict(mean >= 1.3)});",
                f"{least:.2f} at the worst M (at least 0.9: {verdict(least >= 0.9)});",
                f"{min(ratios(*pair, shapes.ROWS)):.2f} in the worst single MatMul",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=argparse.FileType("w"), help="every time, as CSV")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    args = parser.parse_args()
    library, operators = load(args.build), args.build / "kernels" / "librewrite_ops.so"
    times: Times = {}
    for k, n in shapes.EIGHT_B:
        parts = [time_cublas(k, n), time_torch(k, n)]
        parts += [time_ours(library, Layout(name, "f16", n, k)) for name in FORMATS]
        if matmul_models.has_cuda():
            parts += [time_in_runtime(operators, Layout(f, "f16", n, k)) for f in RUNTIME_FORMATS]
        for way, m, taken in (each for part in parts for each in part):
            times[way, k, n, m] = taken
            csv.writer(args.output).writerow([way, k, n, m, f"{taken:.2f}"])
        args.output.flush()
        torch.cuda.empty_cache()
    print(torch.cuda.get_device_name(), end="\n\n")
    report(times, copy_rate())


if __name__ == "__main__":
    main()
