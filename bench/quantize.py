"""int4 beside ONNX Runtime's MatMulNBitsQuantizer, at equal block size: cost and accuracy.

Time and peak memory are those of the 2.5 GB model in its folded layout, since that quantizer does
not see a weight behind a Transpose. Accuracy is the mean KL divergence from the float model's
next-token distribution, on SmolLM2-135M-Instruct as Optimum exports it.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from divergence import kl_divergence, megabytes, open_session, predictions
from files import in_empty_folder, make_model
from measure import ROOT, Command, best, print_table, verdict

EMBEDDING = "*embed_tokens*"
TEXT = """\
The ferry left the harbour a little after six, when the fog had lifted enough for the pilot to see \
the outer buoy. Most of the passengers were going to work on the island, and they sat inside with \
their coffee, but an old woman stayed on deck and watched the town grow small. She had not been \
back for forty years. "It looks the same," she said to nobody, although it did not.

Water expands when it freezes, which is unusual for a liquid. In ice each molecule is held to four \
neighbours by hydrogen bonds, and the open lattice takes up about nine percent more room. That is \
why ice floats, why lakes freeze from the top down, and why pipes burst in winter.

def mean(values):
    if not values:
        raise ValueError("no values")
    total = 0
    for value in values:
        total += value
    return total / len(values)

Question: A train travels 180 kilometres in two hours and then 60 kilometres in one hour. What is \
its average speed?
Answer: It covers 240 kilometres in three hours, so its average speed is 80 kilometres per hour.

To make a simple soup, chop two onions and cook them slowly in butter until they are soft. Add \
three potatoes, cut into cubes, and enough stock to cover them. Simmer for twenty minutes, season \
with salt and pepper, and serve with bread.

The printing press spread through Europe in the second half of the fifteenth century. Books became \
cheaper, more people learned to read, and ideas could travel faster than those who wished to stop \
them. Governments answered with licences and censors, but a press was small and easy to move.

Dear Mr. Okafor, thank you for your letter of 3 March. I am sorry that the parts arrived late. We \
have changed our carrier, and we will refund the cost of delivery by the end of the month.
"""


def run_their_quantizer(source: str, result: str, block_size: str, kind: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        source, block_size=int(block_size), is_symmetric=kind == "symmetric"
    )
    quantizer.process()
    quantizer.model.save_model_to_file(result, use_external_data_format=True)


def theirs(source: Path, result: Path, block_size: int, kind: str = "asymmetric") -> Command:
    return [sys.executable, __file__, "--theirs", source, result, str(block_size), kind]


def ours(rewrite: Path, source: Path, result: Path, block_size: int, *options: str) -> Command:
    quantize = ["--quantize", "int4", "--block-size", str(block_size)]
    return [rewrite, "-q", *quantize, *options, source, "-o", result]


def measure_cost(args: argparse.Namespace) -> None:
    model, out = make_model(args.folder, "folded"), args.folder / "quantized"
    result = out / "result.onnx"
    commands = {
        "`MatMulNBitsQuantizer`": theirs(model, result, args.block_size),
        "`rewrite`": ours(args.rewrite, model, result, args.block_size),
    }
    rounds = [[in_empty_folder(out, c) for c in commands.values()] for _ in range(args.rounds)]
    peer, own = (best(costs) for costs in zip(*rounds, strict=True))
    ratio = peer.seconds / own.seconds
    rows = [
        ["`MatMulNBitsQuantizer`", f"{peer.seconds:.1f} s", "", f"{peer.peak_mib:.0f} MiB"],
        [
            "`rewrite`",
            f"{own.seconds:.1f} s",
            f"{ratio:.1f} (at least 5: {verdict(ratio >= 5)})",
            f"{own.peak_mib:.0f} MiB (at most 128: {verdict(own.peak_mib <= 128)})",
        ],
    ]
    print_table(["Quantizer", "Time", "Times faster", "Peak memory"], rows)


def measure_formats(args: argparse.Namespace) -> None:
    """Writing nvfp4 beside writing int4, for CUDA."""
    model, out = make_model(args.folder, "folded"), args.folder / "quantized"
    start = [args.rewrite, "-q", model, "-o", out / "result.onnx", "--ep", "cuda"]
    rows = []
    for more in "--ort-version 1.30", "--features split-k":
        commands = [[*start, *more.split(), "--quantize", name] for name in ("int4", "nvfp4")]
        rounds = [[in_empty_folder(out, c) for c in commands] for _ in range(args.rounds)]
        int4, nvfp4 = (best(costs).seconds for costs in zip(*rounds, strict=True))
        ratio = f"{nvfp4 / int4:.1f} (at most 3: {verdict(nvfp4 <= 3 * int4)})"
        rows.append([f"`{more}`", f"{int4:.1f} s", f"{nvfp4:.1f} s", ratio])
    print_table(["Options", "int4", "nvfp4", "Ratio"], rows)


def set_accuracy_level(path: Path, level: int) -> Counter[int]:
    """Returns how many output rows are quantized, by row length; packing QKV leaves that alone."""
    model = onnx.load(path, load_external_data=False)
    rows: Counter[int] = Counter()
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            attributes = {a.name: a.i for a in node.attribute} | {"accuracy_level": level}
            rows[attributes["K"]] += attributes["N"]
            del node.attribute[:]
            node.attribute.extend(onnx.helper.make_attribute(*a) for a in attributes.items())
    path.write_bytes(model.SerializeToString())
    return rows


def measure_accuracy(args: argparse.Namespace, folder: Path) -> None:
    from transformers import AutoTokenizer

    model, block = args.smollm, args.block_size
    ids = AutoTokenizer.from_pretrained(model.parent)(TEXT).input_ids
    expected = predictions(open_session(model), np.array([ids]))
    paths = [folder / f"{i}.onnx" for i in range(4)]
    commands = {
        "`MatMulNBitsQuantizer`": theirs(model, paths[0], block),
        "`MatMulNBitsQuantizer`, symmetric": theirs(model, paths[1], block, "symmetric"),
        "`rewrite`, same weights": ours(
            args.rewrite, model, paths[2], block, "--quantize-exclude", EMBEDDING
        ),
        "`rewrite`, default": ours(args.rewrite, model, paths[3], block),
    }
    rows, quantized, divergences = [], [], []
    for (name, command), path in zip(commands.items(), paths, strict=True):
        subprocess.run([str(word) for word in command], check=True, capture_output=True)
        each = []
        for level in (0, 4):
            sizes = set_accuracy_level(path, level)
            actual = predictions(open_session(path), np.array([ids]))
            each.append(kl_divergence(expected, actual))
        weights = sum(length * count for length, count in sizes.items())
        size = megabytes(path)
        rows.append([name, f"{weights:,}", f"{size:.0f} MB", *(f"{d:.4f}" for d in each)])
        quantized.append(sizes)
        divergences.append(each)
    print_table(["Quantizer", "Weights in int4", "Size", "KL, level 0", "KL, level 4"], rows)
    if not quantized[0] == quantized[1] == quantized[2]:
        sys.exit("the quantizers took different weights")
    closer = bool(np.all(divergences[2] < np.min(divergences[:2], axis=0)))
    print(f"\n{len(ids)} tokens; closer on the same weights: {verdict(closer)}")


def main() -> None:
    if sys.argv[1:2] == ["--theirs"]:
        run_their_quantizer(*sys.argv[2:])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the 2.5 GB model, as in files.py")
    parser.add_argument("smollm", type=Path, help="model.onnx, with the tokenizer beside it")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--block-size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"ONNX Runtime {ort.__version__}, blocks of {args.block_size}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        measure_accuracy(args, Path(folder))
    measure_cost(args)
    measure_formats(args)


if __name__ == "__main__":
    main()
