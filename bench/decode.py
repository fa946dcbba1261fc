"""Decode speed of SmolLM2-135M-Instruct on ONNX Runtime's CPU provider, at 1,024 tokens.

FOLDER holds optimum/model.onnx, dynamo/model.onnx and builder/model.onnx; docs/benchmarks.md has
the commands. Each export is timed as it is, after each peer, and after `rewrite`, with the
runtime's own optimizer on. Models take turns step by step, so that all meet the same noise.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from measure import ROOT, print_table, verdict
from peers import PEERS
from transformers import AutoConfig, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A compiler engineer explains what constant folding is:"
CONTEXT, STEPS, GREEDY_TOKENS = 1024, 150, 64


class Generator:
    """One sequence on one model, with the cache fed back."""

    def __init__(self, path: Path) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        # Idle sessions must not spin on the cores that the one being timed needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = [i.name for i in self.session.get_inputs()]
        self.outputs = [o.name for o in self.session.get_outputs()]
        self.config = AutoConfig.from_pretrained(MODEL)
        self.reset()

    def reset(self) -> None:
        empty = np.zeros((1, self.config.num_key_value_heads, 0, self.config.head_dim), np.float32)
        self.cache = {name: empty for name in self.inputs if name.startswith("past")}
        self.length = 0

    def step(self, ids: list[int], advance: bool = True) -> int:
        total = self.length + len(ids)
        feeds = {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.length, total)[None],
            **self.cache,
        }
        values = self.session.run(None, {name: feeds[name] for name in self.inputs})
        results = dict(zip(self.outputs, values, strict=True))
        if advance:
            self.cache = {n: results[n.replace("past_key_values", "present")] for n in self.cache}
            self.length = total
        return int(results["logits"][0, -1].argmax())

    def greedy(self, prompt: list[int]) -> list[int]:
        self.reset()
        tokens = [self.step(prompt)]
        while len(tokens) < GREEDY_TOKENS:
            tokens.append(self.step(tokens[-1:]))
        return tokens


def variants(folder: Path, rewrite: Path) -> dict[str, Path]:
    models = {"builder": folder.parent / "builder" / "model.onnx", "export": folder / "model.onnx"}
    for peer in PEERS:
        models[peer] = folder / f"{peer}.onnx"
        if not models[peer].exists():
            script = ROOT / "bench" / "peers.py"
            subprocess.run([sys.executable, script, peer, models["export"], models[peer]])
    models["rewrite"] = folder / "rewrite.onnx"
    subprocess.run([rewrite, "-q", models["export"], "-o", models["rewrite"]], check=True)
    return models


def measure(route: str, models: dict[str, Path]) -> list[list[str]]:
    prompt = AutoTokenizer.from_pretrained(MODEL)(PROMPT).input_ids
    running, tokens, rows = {}, {}, []
    for name, path in models.items():
        try:
            generator = Generator(path)
            tokens[name] = generator.greedy(prompt)
            generator.reset()
            generator.step(list(range(100, 100 + CONTEXT - 1)))
            running[name] = generator
        except Exception as error:
            print(f"{route}, {name}: {error}", file=sys.stderr)
            rows.append([route, name, "does not run", "", ""])

    times: dict[str, list[float]] = {name: [] for name in running}
    for _ in range(STEPS):
        for name, generator in running.items():
            start = time.perf_counter()
            generator.step([42], advance=False)
            times[name].append(time.perf_counter() - start)
    median = {name: statistics.median(each) for name, each in times.items()}
    for name, seconds in median.items():
        ratio = seconds / median["builder"]
        note = ""
        if name == "rewrite":
            ahead = all(seconds < median[peer] for peer in PEERS if peer in median)
            note = f" (at most 1.03: {verdict(ratio <= 1.03)}; ahead of peers: {verdict(ahead)})"
        same = "same" if tokens[name] == tokens["export"] else "DIFFERENT"
        rows.append([route, name, f"{1000 * seconds:.1f} ms", f"{ratio:.2f}{note}", same])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    rows = []
    for route in ("optimum", "dynamo"):
        rows += measure(route, variants(args.folder / route, args.rewrite))
    print_table(["Export", "Model", "Step", "Times the builder's", "64 greedy tokens"], rows)


if __name__ == "__main__":
    main()
