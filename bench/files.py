"""Time and peak memory of rewriting a 2.5 GB model, beside `cp` of the same files.

Each round runs every case once, into an empty folder, with the input in the page cache.
The models are made on first use, and take 29 GB with --large and 14 GB without.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from measure import ROOT, Command, Cost, best, cost_of, print_table, verdict

MODELS = {
    "checkpoint": "--size 1b --external",
    "folded": "--size 1b --external --folded",
    "untied": "--size 8b --layers 1 --external",
    "inline": "--size 1b --layers 8",
    "8b": "--size 8b --external",
    "experts": "--size 1b-moe --dtype float32 --external",
}
FEATURE = "--features transposed-matmul"


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    options: str
    most_times_cp: float | None
    most_mib: int


CASES = [
    Case("checkpoint layout", "checkpoint", FEATURE, 1.2, 64),
    Case("folded: every weight transposed", "folded", FEATURE, 1.6, 128),
    Case("`--link-weights`", "checkpoint", f"{FEATURE} --link-weights", 0.1, 64),
    Case("`--ep cpu`: Transposes folded, wide head", "untied", "--ep cpu", None, 128),
    Case("1.5 GB inline", "inline", FEATURE, None, 64),
    Case("experts, 5.3 GB: MoE", "experts", "--ep cpu", 1.6, 128),
    Case("experts: QMoE", "experts", "--ep cpu --ort-version 1.32 --quantize int4", None, 256),
    Case("8b, 16 GB", "8b", FEATURE, None, 64),
]


def make_model(folder: Path, name: str) -> Path:
    model = folder / name / "model.onnx"
    if not model.exists():
        model.parent.mkdir(parents=True, exist_ok=True)
        maker = ROOT / "tools" / "make_decoder.py"
        subprocess.run([sys.executable, maker, model, *MODELS[name].split()], check=True)
    return model


def in_empty_folder(out: Path, command: Command) -> Cost:
    out.mkdir()
    os.sync()
    cost = cost_of(command)
    shutil.rmtree(out)
    return cost


def row(case: Case, cp: Cost, ours: Cost) -> list[str]:
    ratio, limit = ours.seconds / cp.seconds, case.most_times_cp
    return [
        case.title,
        f"{cp.seconds:.2f} s",
        f"{ours.seconds:.3f} s",
        f"{ratio:.2f}" + (f" (at most {limit}: {verdict(ratio <= limit)})" if limit else ""),
        f"{ours.peak_mib:.0f} MiB (at most {case.most_mib}: "
        f"{verdict(ours.peak_mib <= case.most_mib)})",
    ]


def measure(rewrite: Path, model: Path, case: Case, rounds: int) -> list[str]:
    # Linked weights must lie under the output's folder.
    out = model.parent.parent / "out"
    result = (out.parent if "--link-weights" in case.options else out) / "result.onnx"
    copies, rewrites = [], []
    for _ in range(rounds):
        copies.append(in_empty_folder(out, ["cp", *model.parent.iterdir(), out]))
        rewrites.append(in_empty_folder(out, [rewrite, *case.options.split(), model, "-o", result]))
        for left in out.parent.glob("result.onnx*"):
            left.unlink()
    return row(case, best(copies), best(rewrites))


def measure_readers(rewrite: Path, model: Path, rounds: int) -> list[list[str]]:
    out, result = model.parent.parent / "out", model.parent.parent / "result.onnx"
    subprocess.run([rewrite, "-q", *FEATURE.split(), model, "-o", result], check=True)
    copies, inspections, diffs = [], [], []
    for _ in range(rounds):
        copies.append(in_empty_folder(out, ["cp", *model.parent.iterdir(), out]))
        inspections.append(cost_of([rewrite, "inspect", model]))
        diffs.append(cost_of([rewrite, "diff", model, result], statuses=(1,)))
    for left in result.parent.glob("result.onnx*"):
        left.unlink()
    return [
        row(Case("`inspect`", "", "", 0.05, 64), best(copies), best(inspections)),
        row(Case("`diff` against its rewrite", "", "", 2, 128), best(copies), best(diffs)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models and the results")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--large", action="store_true", help="also the 8b model, in one round")
    parser.add_argument("--model", choices=MODELS, help="only the cases with this one")
    args = parser.parse_args()

    rows = []
    for case in CASES:
        if case.model == args.model if args.model else case.model != "8b" or args.large:
            rounds = 1 if case.model == "8b" else args.rounds
            rows.append(measure(args.rewrite, make_model(args.folder, case.model), case, rounds))
    if not args.model:
        rows += measure_readers(args.rewrite, make_model(args.folder, "checkpoint"), args.rounds)
    print_table(["Case", "`cp`", "`rewrite`", "Times `cp`", "Peak memory"], rows)


if __name__ == "__main__":
    main()
