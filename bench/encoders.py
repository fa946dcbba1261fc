"""The latency of encoders and encoder-decoders: as exported, after ONNX Runtime's transformers
optimizer, and after rewrite.

FOLDER holds Optimum's exports in whisper/, t5/ and minilm/. The optimizer gets the better of its
two attention operators, and the decoder that is not merged, since it does not look into an If. On
CUDA all three are in f16.
"""

import argparse
import json
import logging
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from measure import ROOT, median_milliseconds, print_table
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from sessions import Feeds, bind, open_session

PAST = 32
OPTIMIZER_TYPES = {"whisper": "bart", "t5": "t5", "minilm": "bert"}
# The runtime's own recipe. On plain text, t5-small's residuals come within 20% of f16's limit.
KEPT_IN_F32 = {
    "t5": ["SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization", "Relu", "Add"]
}
MERGED, WITH_PAST = "decoder_model_merged", "decoder_with_past_model"


@dataclass(frozen=True)
class Case:
    title: str
    family: str
    file: str
    batch: int
    length: int  # of the encoder's sequence

    @property
    def is_step(self) -> bool:
        return self.file in (MERGED, WITH_PAST)


CASES = [
    Case("MiniLM, 1 x 30 tokens", "minilm", "model", 1, 30),
    Case("MiniLM, 16 x 128, padded", "minilm", "model", 16, 128),
    Case("t5-small's encoder, 1 x 128", "t5", "encoder_model", 1, 128),
    Case("t5-small's decode step", "t5", WITH_PAST, 1, 128),
    Case("The same, merged", "t5", MERGED, 1, 128),
    Case("whisper-tiny's encoder", "whisper", "encoder_model", 1, 1500),
    Case("whisper-tiny's decode step", "whisper", WITH_PAST, 1, 1500),
    Case("The same, merged", "whisper", MERGED, 1, 1500),
]


def head_count_and_width(folder: Path) -> tuple[int, int]:
    config = json.loads((folder / "config.json").read_text())
    names = ("num_attention_heads", "encoder_attention_heads", "num_heads")
    heads = next(config[name] for name in names if name in config)
    return heads, config.get("d_model") or config["hidden_size"]


def optimize(source: Path, result: Path, device: str, uses_mha: bool) -> None:
    kind = OPTIMIZER_TYPES[source.parent.name]
    options = FusionOptions(kind)
    options.use_multi_head_attention = uses_mha
    sizes = head_count_and_width(source.parent)
    model = optimize_model(str(source), kind, *sizes, options, opt_level=0)
    if device == "cuda":
        model.convert_float_to_float16(keep_io_types=False, op_block_list=KEPT_IN_F32.get(kind))
    model.topological_sort()
    onnx.save(model.model, result)


def variants(args: argparse.Namespace, case: Case) -> list[Path]:
    """The export, the optimizer's two, and ours. What the folder holds is not made again."""
    source = args.folder / case.family / f"{case.file}.onnx"
    unmerged = source.with_stem(WITH_PAST) if case.file == MERGED else source
    names = ("export", "attention", "mha", "rewrite")
    paths = [
        file.with_suffix(f".{args.device}.{name}.onnx")
        for file, name in zip((source, unmerged, unmerged, source), names, strict=True)
    ]
    target = ["--ep", args.device, "--ort-version", ort.__version__.rpartition(".")[0]]
    target += ["--dtype", "f16" if args.device == "cuda" else "f32"]
    for path, options in (paths[0], ["--only", "dtype"]), (paths[3], []):
        if not path.exists():
            subprocess.run([args.rewrite, "-q", source, "-o", path, *target, *options], check=True)
    for path, uses_mha in (paths[1], False), (paths[2], True):
        if not path.exists():
            optimize(unmerged, path, args.device, uses_mha)
    return paths


def inputs_for(case: Case, session: ort.InferenceSession) -> Feeds:
    rng, tokens = np.random.default_rng(0), 1 if case.is_step else case.length
    lengths = np.linspace(case.length, case.length / 2, case.batch)
    mask = np.arange(case.length) < lengths[:, None]
    known: Feeds = {
        "input_ids": rng.integers(3, 1000, (case.batch, tokens)),
        "token_type_ids": np.zeros((case.batch, tokens)),
        "attention_mask": mask,
        "encoder_attention_mask": mask,
        "cache_position": np.array([PAST]),
        "use_cache_branch": np.array([True]),
    }
    for value in session.get_inputs():
        length = PAST if ".decoder." in value.name else case.length
        if value.name == "input_features":
            known[value.name] = rng.standard_normal((case.batch, 80, 2 * case.length))
        elif value.name not in known:
            sizes = [size if isinstance(size, int) else length for size in value.shape[1:]]
            known[value.name] = rng.standard_normal((case.batch, *sizes))
    return known


def measure(args: argparse.Namespace, case: Case) -> list[str]:
    calls = {}
    for index, path in enumerate(variants(args, case)):
        try:
            session = open_session(path, args.device)
            call = bind(session, args.device, inputs_for(case, session))
            call()
            calls[index] = call
        except Exception:
            # The optimizer's result does not always run.
            if index not in (1, 2):
                raise
    rounds = args.rounds * (10 if case.is_step else 1)
    medians = median_milliseconds(list(calls.values()), rounds, warm_ups=3)
    times = dict(zip(calls, medians, strict=True))
    optimized = [times[index] for index in (1, 2) if index in times]
    cells = [
        f"{times[0]:.3g}",
        f"{min(optimized):.3g}" if optimized else "fails",
        f"{times[3]:.3g}",
    ]
    return [case.title, *cells, f"{times[3] / min(times[0], *optimized, np.inf):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=30, help="and ten times as many for a step")
    parser.add_argument("--rewrite", type=Path, default=ROOT / "build" / "rewrite")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = [measure(args, case) for case in CASES]
    print(f"ONNX Runtime {ort.__version__}, {args.device}; milliseconds")
    print_table(["Model", "Export", "Optimizer", "rewrite", "Over the better"], rows)


if __name__ == "__main__":
    main()
