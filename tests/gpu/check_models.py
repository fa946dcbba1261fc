"""Checks that results for CUDA load there, and compute what the originals do on the CPU.

CORPUS holds tiny exports from tools/export_decoder.py, named FAMILY-ROUTE-PRECISION.onnx. The
reference is each row of a batch run alone, without its padding. Every case has a process of its
own, since a failed kernel spoils the CUDA context. Exits 0 when all pass.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

sys.path += [str(Path(__file__).resolve().parents[2] / folder) for folder in ("tests", "tools")]
from support import decoder as built
from support.cli import ROOT
from support.io_binding import Array, Decoder
from support.panels import E2M1, FORMATS

MADE = {
    "tied": "--size tiny --dtype float32",
    # Heads of 64 in groups of 4, which the runtime's fastest decode kernel takes.
    "wide": "--size 1b --layers 2 --dtype float32 --external",
}
# Forms of attention for DecodeAttention.
BUILT = {
    "window-softcap": built.Decoder(head=64, hidden=64, rules=(built.window(5),), softcap=3.0),
    "partial-interleaved": built.Decoder(head=128, hidden=64, rotated=32, interleaved=True),
}
PROMPTS = {
    "single": ["1" * 19],
    "batch": ["1" * 7] * 2,
    "left-padded": ["0001111", "1111111"],
    "right-padded": ["1111000", "1111111"],
}
# The names of the guard's checks that refuse a prompt. Right padding is followed by decode steps.
REFUSED_BY = {
    "left-padded": "broken assumption .*right-padding",
    "right-padded": "broken assumption .*mid-row-padding",
}
STEPS, GREEDY_TOKENS = 4, 32
F16, BF16, NEW = "--dtype f16", "--dtype bf16", "--ort-version 1.30"
STATIC = "--max-seq-len 64 --features static-cache"
LLAMA, QWEN3 = "llama-dynamo-fp32", "qwen3-dynamo-fp32"
SPLIT_K, ROUTER = "--features split-k", "--features bf16x3-router"


@dataclass(frozen=True)
class Case:
    model: str
    options: str
    tolerance: float = 0.02
    # Compare with the result's own weights, decoded: that leaves the kernels' error alone.
    decoded: bool = False
    # Judge the median position: f16 can tip a near tie between experts, and change that token.
    median: bool = False


CASES = [
    *(Case(f"llama-{route}-fp16", "") for route in ("dynamo", "optimum", "torchscript")),
    Case("llama-dynamo23-fp16", "--features transposed-matmul"),
    Case(LLAMA, ""),
    Case(LLAMA, f"{F16} --padding right"),
    *(
        Case(f"{family}-dynamo-fp32", f"{F16} {version}".strip())
        for family in ("llama", "mistral", "gemma2", "gemma3", "qwen3")
        for version in ("", NEW)
    ),
    *(
        Case(f"{family}-dynamo-fp32", f"{F16} {NEW}")
        for family in ("qwen2", "phi3", "cohere", "gpt2", "gpt_neox", "stablelm")
    ),
    *(
        Case(model, f"{BF16} {NEW}", 0.1)
        for model in (LLAMA, "llama-optimum-fp32", "gemma2-dynamo-fp32", QWEN3, "tied")
    ),
    Case(LLAMA, BF16, 0.1),
    Case(LLAMA, f"{F16} --features last-token-logits"),
    *(
        Case(LLAMA, f"{F16} --quantize {name}", decoded=True)
        for name in ("int4", "int8", "mxfp4", "nvfp4", "mxfp8")
    ),
    Case("tied", f"{F16} {NEW} --quantize int4", decoded=True),
    Case(LLAMA, f"{BF16} --quantize int8", 0.1),
    *(Case(LLAMA, f"{BF16} --quantize {name}", 0.1, decoded=True) for name in ("nvfp4", "mxfp8")),
    *(
        Case(model, f"{F16} {NEW} {STATIC}")
        for model in (LLAMA, "llama-optimum-fp32", "mistral-dynamo-fp32", QWEN3, "wide")
    ),
    Case(LLAMA, f"{F16} {STATIC}"),
    Case(LLAMA, f"{BF16} {STATIC}", 0.1),
    Case("wide", f"{F16} {NEW} {STATIC},transposed-matmul,last-token-logits"),
    Case("tied", f"{F16} {NEW} --quantize int4 {STATIC}", decoded=True),
    *(Case(model, f"{F16} {STATIC},fp8-kv-cache", 0.2) for model in (LLAMA, QWEN3, "wide")),
    *(Case(LLAMA, f"{F16} --quantize {name} {SPLIT_K}", decoded=True) for name in FORMATS),
    Case("qwen2-dynamo-fp32", f"{F16} --quantize int6 {SPLIT_K}", decoded=True),
    Case(LLAMA, f"{BF16} --quantize int8 {SPLIT_K}", 0.1),
    *(
        Case("wide", f"{F16} {NEW} --quantize {name} {SPLIT_K} {STATIC}", decoded=True)
        for name in ("int4", "nvfp4")
    ),
    Case("wide", f"{BF16} {NEW} --quantize int8 {SPLIT_K} {STATIC}", 0.1),
    *(
        Case(model, f"{F16} {NEW} --quantize int8 {SPLIT_K} {STATIC}", decoded=True)
        for model in BUILT
    ),
    Case("tied", f"{F16} --quantize int5 {SPLIT_K}", decoded=True),
    Case("tied", f"{F16} {NEW} --quantize nvfp4 {STATIC}", decoded=True),
    *(
        Case(f"{family}-dynamo-fp32", f"{F16} {ROUTER}", median=True)
        for family in ("mixtral", "qwen3_moe")
    ),
]


def decode_weight(node: onnx.NodeProto, stored: dict[str, Array]) -> Array:
    codes, scales = stored[node.input[1]], stored[node.input[2]]
    if node.op_type.endswith("Fp4Weight"):
        values = E2M1[np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)]
        scales = scales.view(ml_dtypes.float8_e4m3fn).astype(np.float32) * stored[node.input[3]]
        block = 16
    else:
        values, block = codes.astype(np.float32), 128
    block = next((a.i for a in node.attribute if a.name == "block_size"), block)
    return np.asarray(values * scales.repeat(block, 1)[:, : values.shape[1]], np.float16)


def write_decoded(source: Path, result: Path) -> None:
    """Replaces the FP4 and FP8 operators by MatMul. The CPU can run the integer formats."""
    model = onnx.load(source)
    stored = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type.startswith("MatMulBlockQuantized"):
            weight = numpy_helper.from_array(decode_weight(node, stored).T, f"{node.output[0]}_w")
            model.graph.initializer.append(weight)
            node.CopyFrom(helper.make_node("MatMul", [node.input[0], weight.name], node.output))
    # The CPU has no bf16 kernels.
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.BFLOAT16:
            narrow = stored[tensor.name].astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    del model.graph.value_info[:]
    onnx.save(model, result)


def logits_by_row(decoder: Decoder, ids: Array, mask: Array, last_only: bool) -> list[Array]:
    """Of the real tokens. The last STEPS columns go in one at a time."""
    decoder.reset(len(ids))
    prompt = ids.shape[1] - STEPS
    rows: list[list[Array]] = [[] for _ in ids]
    for part in (slice(prompt), *(slice(i, i + 1) for i in range(prompt, prompt + STEPS))):
        logits = decoder.step(ids[:, part], mask[:, part])
        for row, each, real in zip(rows, logits, mask[:, part], strict=True):
            kept = each[real == 1] if len(each) == len(real) else each
            row.append(kept[-1:] if last_only else kept)
    return [np.vstack(row) for row in rows]


def error_of(case: Case, reference: Decoder, result: Decoder, prompt: list[str]) -> float:
    last_only = "last-token-logits" in case.options
    mask = np.array([[int(c) for c in row + "1" * STEPS] for row in prompt])
    ids = np.random.default_rng(0).integers(3, 64, mask.shape)
    actual = np.vstack(logits_by_row(result, ids, mask, last_only))
    alone = (row[real == 1][None] for row, real in zip(ids, mask, strict=True))
    expected = np.vstack(
        [logits_by_row(reference, row, np.ones_like(row), last_only)[0] for row in alone]
    )
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return float(np.median(errors) if case.median else np.max(errors))


def greedy(decoder: Decoder) -> list[int]:
    decoder.reset(1)
    ids, tokens = np.arange(3, 12)[None], []
    for _ in range(GREEDY_TOKENS):
        ids = decoder.step(ids, np.ones_like(ids))[:, -1:].argmax(-1)
        tokens.append(int(ids[0, 0]))
    return tokens


def check(case: Case, model: Path, rewrite: Path, device: str, folder: Path) -> list[str]:
    def rewritten(name: str, options: str) -> Path:
        path = folder / f"{name}.onnx"
        command = [str(rewrite), "-q", "--ep", device, *options.split(), str(model)]
        if subprocess.run([*command, "-o", path]).returncode:
            sys.exit(1)
        return path

    static = "static-cache" in case.options
    path, expected = rewritten("result", case.options), model
    if case.decoded:
        expected = folder / "decoded.onnx"
        write_decoded(path, expected)
    reference = Decoder(expected, "cpu")
    result = Decoder(path, device, capture=static and device == "cuda")
    names = [node.name for node in onnx.load(path, load_external_data=False).graph.node]
    errors = {
        name: error_of(case, reference, result, prompt)
        for name, prompt in PROMPTS.items()
        if name not in REFUSED_BY or not any(re.match(REFUSED_BY[name], node) for node in names)
    }
    passed, tokens = all(error <= case.tolerance for error in errors.values()), ""
    if static:
        # An fp8 cache cannot grow, so its replay is compared with its own plain run.
        if "fp8-kv-cache" not in case.options:
            options = case.options.replace("static-cache,", "")
            path = rewritten("growing", options.replace("--features static-cache", ""))
        same = greedy(result) == greedy(Decoder(path, device))
        passed, tokens = passed and same, "same" if same else "DIFFERENT"
    cells = [f"{errors[name]:.1e}" if name in errors else "" for name in PROMPTS]
    return [*cells, tokens, "passed" if passed else "FAILED"]


def check_apart(number: int, made: str) -> list[str]:
    case = CASES[number]
    command = [sys.executable, *sys.argv, "--case", str(number), "--made", made]
    done = subprocess.run(command, capture_output=True, text=True)
    cells = done.stdout.rstrip("\n").split("\n")[-1].split("\t")
    if done.returncode:
        print(f"{case.model} {case.options}:\n{done.stderr[-1500:]}", file=sys.stderr)
        cells = [*[""] * (len(PROMPTS) + 1), "FAILED to run"]
    return [case.model, case.options, *cells]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--match", default="", help="a regular expression for model and options")
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--case", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--made", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        if args.case is not None:
            case = CASES[args.case]
            model = (
                args.made if case.model in (*MADE, *BUILT) else args.corpus
            ) / f"{case.model}.onnx"
            print(*check(case, model, args.rewrite, args.device, Path(folder)), sep="\t")
            return 0
        chosen = [i for i, c in enumerate(CASES) if re.search(args.match, f"{c.model} {c.options}")]
        for name in MADE.keys() & {CASES[i].model for i in chosen}:
            maker = [sys.executable, str(ROOT / "tools" / "make_decoder.py")]
            subprocess.run([*maker, f"{folder}/{name}.onnx", *MADE[name].split()], check=True)
        for name, decoder in BUILT.items():
            onnx.save(decoder.build(), f"{folder}/{name}.onnx")
        with ThreadPoolExecutor(args.jobs) as pool:
            rows = list(pool.map(lambda number: check_apart(number, folder), chosen))
    head = ["Model", "Options", *PROMPTS, "Replayed tokens", "Verdict"]
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(row), "|")
    return 0 if all(row[-1] == "passed" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
