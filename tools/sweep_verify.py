#!/usr/bin/env python3
"""Looks for false alarms: `--verify` must pass every export in every mode.

Prints each failure, and for each mode and trial the largest share of the tolerance that was used.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnxruntime
from exports import read_exports

RUNTIME = max(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
MODES = {
    "default": "",
    "f16": "--dtype f16",
    "int4": "--quantize int4",
    "bf16 for cuda": "--ep cuda --dtype bf16",
    "f16 and int8, standard": "--ep onnx-standard --dtype f16 --quantize int8",
}
# Results that are really wrong, in a way that docs/dtype.md warns of.
TRUE_ALARMS = {
    ("zoo/zamba-dynamo_step", mode): "an activation overflows f16"
    for mode in ("f16", "f16 and int8, standard")
}
Report = dict[str, Any]


def verify(binary: Path, export: bytes, options: str) -> Report | str | None:
    """The report's verification; or the error; or None if the export cannot be rewritten so."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        model.write_bytes(export)
        command = [str(binary), str(model), "--dry-run", "--max-seq-len", "256", *options.split()]
        checks = ["--verify", "--threads", "1", "--ort-lib", str(RUNTIME), "--report", "-"]
        done = subprocess.run([*command, *checks], capture_output=True, text=True)
        if done.stdout:
            verification: Report = json.loads(done.stdout)["verify"]
            return verification
        is_refused = subprocess.run(command, capture_output=True).returncode == 2
        return None if is_refused else f"status {done.returncode}: {done.stderr.strip()}"


def alarms(verification: Report | str | None) -> list[str]:
    if not isinstance(verification, dict):
        return [verification] if verification else []
    found = [f"{f['name']}: {f['reason']}" for f in verification["weights"]["faults"]]
    found += [
        f"{trial['name']}, {row['name']}: {row['error']} in {row['worst']}"
        for trial in verification["trials"]
        for row in trial["scenarios"]
        if row["status"] == "differs"
    ]
    found += [f"output {o['name']}: {o['reason']}" for o in verification["uncompared"]]
    return found or ([] if verification["same"] else ["it gave NaN, or nothing was compared"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="+", type=Path, help="archives, folders or models")
    parser.add_argument("--rewrite", type=Path, default="build/rewrite", help="the binary")
    parser.add_argument("--name", action="append", help="a part of an export's name; repeatable")
    parser.add_argument("--mode", action="append", choices=MODES, help="repeatable; all by default")
    args = parser.parse_args()

    exports = read_exports(args.places)
    names = [name for name in exports if any(part in name for part in args.name or [""])]
    cases = [(name, mode) for name in names for mode in args.mode or MODES]
    failed, refused = 0, 0
    closest: dict[tuple[str, str], tuple[float, str]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda c: verify(args.rewrite, exports[c[0]], MODES[c[1]]), cases)
        for (name, mode), verification in zip(cases, results, strict=True):
            refused += verification is None
            found = alarms(verification)
            if found and (name, mode) in TRUE_ALARMS:
                print(f"{name} [{mode}] is rightly refused: {TRUE_ALARMS[name, mode]}")
            elif found:
                failed += 1
                print(f"{name} [{mode}]: {found[0]} ({len(found)} in all)", flush=True)
            elif isinstance(verification, dict):
                for trial in verification["trials"]:
                    key = mode, trial["name"]
                    for row in trial["scenarios"]:
                        share = row.get("error", 0) / trial["tolerance"]
                        closest[key] = max(closest.get(key, (0, "")), (share, name))
    for (mode, trial), (share, name) in closest.items():
        print(f"{mode}, {trial}: {share:.0%} of the tolerance, in {name}")
    print(f"{failed} of {len(cases) - refused} failed; {refused} more cannot be rewritten so")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
