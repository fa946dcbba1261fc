"""Time spent on the graph of tiny TorchScript exports, by their depth and beside onnxslim."""

import argparse
import subprocess
import sys
from pathlib import Path

from measure import ROOT, best, cost_of, print_table, verdict


def export(folder: Path, layers: int) -> Path:
    model = folder / f"llama-{layers}.onnx"
    if not model.exists():
        exporter = ROOT / "tools" / "export_decoder.py"
        arguments = ["llama", "torchscript", "fp32", str(model), f"--layers={layers}"]
        subprocess.run([sys.executable, exporter, *arguments], check=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models and the results")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--layers", type=int, nargs="+", default=[8, 80])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    result = args.folder / "result.onnx"

    rows, previous = [], None
    for layers in args.layers:
        model, costs = export(args.folder, layers), []
        for _ in range(7):
            result.unlink(missing_ok=True)
            costs.append(cost_of([args.rewrite, model, "-o", result, "--require", "gqa"]))
        ours = best(costs)
        row = [str(layers), f"{ours.seconds:.3f} s", f"{ours.peak_mib:.0f} MiB", "", ""]
        if previous:
            growth = ours.seconds / previous.seconds
            row[3] = f"{growth:.1f} (at most 12: {verdict(growth <= 12)})"
        if layers == 80:
            peer = cost_of([sys.executable, ROOT / "bench" / "peers.py", "onnxslim", model, result])
            lead = peer.seconds / ours.seconds
            row[4] = f"{peer.seconds:.1f} s, {lead:.0f} times (at least 20: {verdict(lead >= 20)})"
        rows.append(row)
        previous = ours
    print_table(["Layers", "`rewrite`", "Peak memory", "Times the row above", "onnxslim"], rows)


if __name__ == "__main__":
    main()
