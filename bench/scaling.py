"""Time and peak memory on graphs as deep as a 70B model's, and on graphs ten times as deep.

The layers are narrow, so that the work is on the graph and not on the weights.
"""

import argparse
import resource
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from measure import ROOT, Command, best, cost_of, print_table, verdict

sys.path += [str(ROOT / "tests"), str(ROOT / "tools")]
from support.decoder import Decoder, tiny

LAYERS, FACTOR = 80, 10
# Work that is quadratic would grow a hundredfold. Above tenfold is the cost of leaving the caches.
MOST_GROWTH = 20
KINDS = ["decomposed", "opset 23"]
OPTIONS = [
    "",
    "--quantize int4",
    "--features transposed-matmul",
    "--quantize int4 --features split-k",
]


@dataclass(frozen=True)
class Figures:
    wall: float
    cpu: float
    peak_mib: float


def make_model(folder: Path, kind: str, layers: int) -> Path:
    model = folder / f"{kind}-{layers}.onnx"
    if not model.exists() and kind == "decomposed":
        decoder = Decoder(layers=layers, hidden=64, dtype=np.float16, weights="checkpoint")
        onnx.save(decoder.build(), model)
    elif not model.exists():
        tiny("--layers", str(layers), "--external", path=str(model))
    return model


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: Command, result: Path, rounds: int) -> Figures:
    costs, cpu_times = [], []
    for _ in range(rounds):
        start = cpu_of_children()
        costs.append(cost_of([*command, "-o", result]))
        cpu_times.append(cpu_of_children() - start)
        for left in result.parent.glob(f"{result.name}*"):
            left.unlink()
    cost = best(costs)
    return Figures(cost.seconds, min(cpu_times), cost.peak_mib)


def cells(small: Figures, large: Figures) -> list[str]:
    cpu, memory = large.cpu / small.cpu, large.peak_mib / small.peak_mib
    return [
        f"{small.wall:.2f} s, {large.wall:.2f} s",
        f"{small.cpu:.2f} s, {large.cpu:.2f} s",
        f"{small.peak_mib:.0f} MiB, {large.peak_mib:.0f} MiB",
        f"{cpu:.1f}, {memory:.1f} ({verdict(max(cpu, memory) <= MOST_GROWTH)})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models and the results")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    result = args.folder / "result.onnx"

    rows = []
    for kind in KINDS:
        models = [make_model(args.folder, kind, n) for n in (LAYERS, FACTOR * LAYERS)]
        nodes = [len(onnx.load(m, load_external_data=False).graph.node) for m in models]
        for options in OPTIONS:
            command = [args.rewrite, "--require", "gqa", *options.split()]
            small, large = (measure([*command, m], result, args.rounds) for m in models)
            title = f"{kind}: {nodes[0]:,} and {nodes[1]:,} nodes"
            rows.append([title, f"`{options}`" if options else "none", *cells(small, large)])
    growth = f"Growth of CPU time, memory (at most {MOST_GROWTH})"
    print_table(["Graph", "Options", "Wall time", "CPU time", "Peak memory", growth], rows)


if __name__ == "__main__":
    main()
