"""KL divergence against size on SmolLM2: `rewrite`, onnxruntime-genai's builder and llama.cpp.

It prints a table and draws a plot. What FOLDER already holds of the models is not made again.
llama.cpp's files are dequantized and run by transformers, so their activations stay in float, while
ONNX Runtime rounds the others' to int8.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from calibration import CALIBRATE
from divergence import (
    Array,
    calibration_text,
    judging_windows,
    kl_divergence,
    log_softmax,
    megabytes,
    open_session,
    predictions,
)
from gguf_file import write_gguf
from measure import ROOT, Command, print_table
from transformers import AutoModelForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPLIT_K = "--features split-k --ep cpu"
OURS = {
    "rewrite": ["int4", "int4 --quantize-as head=int8"],
    "rewrite --calibrate": ["int4", "int4 --max-size 105MB", "int4 --max-size 120MB"],
    "rewrite --calibrate, split-k": [f"int5 {SPLIT_K}", f"int6 {SPLIT_K}"],
}
BUILDER = ["default", "k_quant_last", "k_quant_mixed"]
LLAMA_CPP = ["Q4_0", "Q4_K_M", "Q5_K_M"]


@dataclass(frozen=True)
class Variant:
    tool: str
    setting: str
    path: Path


def make(path: Path, command: Command) -> Path:
    if not path.exists():
        subprocess.run([str(word) for word in command], check=True, stdout=sys.stderr)
    return path


def our_variants(rewrite: Path, export: Path, folder: Path) -> Iterator[Variant]:
    statistics = folder / "model.stats"
    start: Command = [rewrite, "-q", export, "--quantize"]
    make(statistics, [*start, "int4", *CALIBRATE, "--dry-run", "--save-statistics", statistics])
    for tool, settings in OURS.items():
        more = [*CALIBRATE, "--statistics", str(statistics)] if "--calibrate" in tool else []
        for setting in settings:
            path = folder / f"{tool} {setting}.onnx"
            make(path, [*start, *setting.split(), *more, "-o", path])
            yield Variant(tool, setting.removesuffix(SPLIT_K).strip(), path)


def builder_variants(folder: Path) -> Iterator[Variant]:
    for algorithm in BUILDER:
        out = folder / f"builder-{algorithm}"
        command = f"-m onnxruntime_genai.models.builder -m {MODEL} -p int4 -e cpu --extra_options"
        options = [
            "hf_token=false",
            f"algo_config={algorithm}",
            "-o",
            f"{out}",
            "-c",
            f"{folder}/cache",
        ]
        path = make(out / "model.onnx", [sys.executable, *command.split(), *options])
        yield Variant("onnxruntime-genai's builder", algorithm, path)


def llama_cpp_variants(programs: Path, export: Path, folder: Path) -> Iterator[Variant]:
    floats, text, matrix = folder / "f16.gguf", folder / "text.txt", folder / "importance.gguf"
    write_gguf(MODEL, export.with_name("tokenizer.json"), floats)
    text.write_text(calibration_text())
    make(matrix, [programs / "llama-imatrix", "-m", floats, "-f", text, "-o", matrix, "--no-ppl"])
    for kind in LLAMA_CPP:
        path = folder / f"{kind}.gguf"
        make(path, [programs / "llama-quantize", "--imatrix", matrix, floats, path, kind])
        yield Variant("llama.cpp, importance matrix", kind, path)


def predictions_of(path: Path, windows: Array, ops_library: Path) -> Array:
    if path.suffix == ".onnx":
        return predictions(open_session(path, ops_library), windows)
    model = AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name)
    with torch.no_grad():
        return log_softmax(model(torch.from_numpy(windows)).logits.flatten(0, 1).numpy())


def draw(points: list[tuple[Variant, float, float]], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 4.8), layout="constrained")
    for tool in dict.fromkeys(variant.tool for variant, _, _ in points):
        sizes, divergences = zip(*(p[1:] for p in points if p[0].tool == tool), strict=True)
        axes.plot(sizes, divergences, "o-" if tool in OURS else "s--", label=tool)
    axes.set(xlabel="Size in MB", ylabel="KL divergence (lower is better)", yscale="log")
    axes.set_title("SmolLM2-135M-Instruct")
    axes.grid(which="both", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="model.onnx, with tokenizer.json beside it")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs" / "quality.png")
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    variants = [
        *builder_variants(args.folder),
        *llama_cpp_variants(args.llama_cpp, args.export, args.folder),
        *our_variants(args.build / "rewrite", args.export, args.folder),
    ]
    windows, library = judging_windows(args.export), args.build / "kernels/librewrite_ops.so"
    expected = predictions_of(args.export, windows, library)
    points = [
        (v, megabytes(v.path), kl_divergence(expected, predictions_of(v.path, windows, library)))
        for v in variants
    ]
    rows = [[v.tool, f"`{v.setting}`", f"{size:.1f} MB", f"{kl:.3f}"] for v, size, kl in points]
    print_table(["Tool", "Setting", "Size", "KL divergence"], rows, names_machine=False)
    draw(points, args.plot)


if __name__ == "__main__":
    main()
