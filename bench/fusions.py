"""What each default fusion gains on the ONNX Runtime that is installed, with its optimizer on.

Each MODEL, a decoder or an encoder, is rewritten with every fusion, those that the table gates as
slow too, and then without each one in turn. A cell is the time with the fusion over the time
without it, so a gain is below 1. The models take turns call by call, to meet the same noise.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from measure import ROOT, median_milliseconds, print_table
from sessions import Feeds, bind, open_session

FUSIONS = ["unflatten-gemm", "layer-norm", "rms-norm", "gelu", "silu"]
FUSIONS += ["gqa", "mha", "bias-tables", "skip-norm", "qk-norm", "pack-qkv"]
FUSIONS += ["moe", "causal-conv", "linear-attention", "gated-norm"]
TOKENS = 250
# Rows, tokens in the cache, new tokens, and rounds.
PHASES = {"Prefill": (2, 0, TOKENS, 25), "Decode": (1, TOKENS, 1, 300)}


def bound_call(
    session: ort.InferenceSession, device: str, rows: int, past: int, new: int
) -> Callable[[], None]:
    rng = np.random.default_rng(0)
    known: Feeds = {
        "input_ids": rng.integers(3, 64, (rows, new)),
        "token_type_ids": np.zeros((rows, new), np.int64),
        "attention_mask": np.ones((rows, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (rows, 1)),
    }
    for value in session.get_inputs():
        if value.name not in known:
            sizes = [size if isinstance(size, int) else past for size in value.shape[1:]]
            known[value.name] = rng.standard_normal((rows, *sizes))
    return bind(session, device, known)


def write_ungated_table(rewrite: Path, path: Path) -> None:
    table = json.loads(subprocess.check_output([rewrite, "list", "eps", "--json"]))
    for ep in table["eps"]:
        for row in ep["rows"]:
            row.pop("slow_from", None)
    path.write_text(json.dumps(table))


def variants(args: argparse.Namespace, model: Path, folder: Path) -> dict[str, Path]:
    release = ort.__version__.rpartition(".")[0]
    target = ["--ep", args.device, "--ort-version", release, "--max-seq-len", "256"]
    target += ["--dtype", "f16"] * (args.device == "cuda")
    write_ungated_table(args.rewrite, folder / "eps.json")
    ungated = ["--ep-file", str(folder / "eps.json")]
    paths: dict[str, Path] = {}

    def add(name: str, *options: str) -> Any:
        paths[name] = folder / f"{name}.onnx"
        command = [args.rewrite, *target, *options, model, "-o", paths[name], "--report", "-"]
        return json.loads(subprocess.check_output(command))

    add("none", "--skip", ",".join(FUSIONS))
    add("default")
    for each in add("all", *ungated)["passes"]:
        if each["name"] in FUSIONS and each["taken"]:
            add(each["name"], *ungated, "--skip", each["name"])
    return paths


def measure(args: argparse.Namespace, model: Path) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        paths = variants(args, model, Path(folder))
        sessions = {name: open_session(p, args.device, args.threads) for name, p in paths.items()}
    is_decoder = any(value.name.startswith("past") for value in sessions["all"].get_inputs())
    takes_prompts = sessions["all"].get_inputs()[0].shape[1] != 1
    rows = []
    for phase in ["Prefill"] * takes_prompts + ["Decode"] * is_decoder:
        *sizes, rounds = PHASES[phase]
        calls = {name: bound_call(s, args.device, *sizes) for name, s in sessions.items()}
        medians = median_milliseconds(list(calls.values()), rounds, warm_ups=3)
        times = dict(zip(calls, medians, strict=True))
        ratios = [f"{times['all'] / times[name]:.2f}" if name in times else "" for name in FUSIONS]
        whole = f"{times['default'] / times['none']:.2f} of {times['none']:.2f} ms"
        rows.append([model.stem, phase, *ratios, whole])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    rows = [row for model in args.models for row in measure(args, model)]
    print(f"ONNX Runtime {ort.__version__}, {args.device}")
    print_table(["Model", "Call", *FUSIONS, "The defaults, over no fusion"], rows)


if __name__ == "__main__":
    main()
