"""Time and peak memory of `rewrite verify`, beside those of loading the first model alone."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import onnxruntime
from measure import ROOT, cost_of, print_table

RUNTIME = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
VARIANTS = ["", "--quantize int4"]
LOAD = "import onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1])"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    costs = {"Loading the model in Python": cost_of([sys.executable, "-c", LOAD, args.model])}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.onnx")
        for options in VARIANTS:
            subprocess.run(
                [args.rewrite, "-q", args.model, "-o", result, *options.split()], check=True
            )
            command = [args.rewrite, "verify", args.model, result, "--ort-lib", RUNTIME]
            costs[f"verify, {options or 'no options'}"] = cost_of(command)
    rows = [
        [name, f"{c.seconds:.0f} s", f"{c.peak_mib / 1024:.1f} GiB"] for name, c in costs.items()
    ]
    print_table(["Command", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
