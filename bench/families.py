"""Counts the model families whose attention fuses, and says why the others' does not.

EXPORTS holds files named FAMILY-ROUTE.onnx or FAMILY+VARIANT-ROUTE.onnx. A family counts as its
least fused export does. Further options go to rewrite.
"""

import argparse
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from measure import ROOT, print_table

OUTCOMES = NO_ATTENTION, GQA, MHA, LEFT = (
    "No attention",
    "`GroupQueryAttention` in every layer",
    "`MultiHeadAttention`, or the export's own `Attention`, in some layers",
    "Some layers are not fused",
)


def outcome_of(rewrite: Path, export: Path, options: list[str]) -> str:
    command: list[str | Path] = [rewrite, "-q", "--dry-run", "--report", "-", export, *options]
    passes = {each["name"]: each for each in json.loads(subprocess.check_output(command))["passes"]}
    gqa, mha = passes["gqa"], passes["mha"]
    if mha["left"]:
        print(f"{export.stem}: {mha['reasons'][0]['reason']}")
        return LEFT
    if mha["taken"] or mha["already"] or gqa["left"]:
        return MHA
    return GQA if gqa["taken"] or gqa["already"] else NO_ATTENTION


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args, options = parser.parse_known_args()
    outcomes = defaultdict(list)
    for export in sorted(args.exports.glob("*.onnx")):
        family = re.split("[-+]", export.stem)[0]
        outcomes[family].append(outcome_of(args.rewrite, export, options))
    rows = []
    for outcome in OUTCOMES:
        names = [name for name, own in outcomes.items() if max(own, key=OUTCOMES.index) == outcome]
        rows.append([outcome, str(len(names)), ", ".join(names)])
    print_table(["Attention", "Families", "Which"], rows, names_machine=False)


if __name__ == "__main__":
    main()
