"""Whatever runs are chained on a decoder, each is refused cleanly or keeps every output.

The decoders mix spelt-out and fused layers, show inner values, and describe none, some or all of
their values. REWRITE_SEEDS=N tries N times as many. A failure names its seed and its commands, and
leaves its models in the test's folder.
"""

import json
import math
from collections import Counter
from copy import deepcopy
from functools import cache
from pathlib import Path
from random import Random

import onnx
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernelError
from support.agreement import SCENARIOS, Reference
from support.attempts import attempt
from support.cli import GQA, LIBRARY, rewrite, run, save
from support.mixed_decoder import MixedDecoder, random_decoder
from support.mutants import EXPOSURES, Mutant, with_value_info
from sweep_exports import F16_ROUNDING, F32_ROUNDING, INT8_ROUNDING
from test_properties import ROUNDS, samples_of, with_norms_outside

CHAINS = 40 * ROUNDS
BF16_ROUNDING = 2**-8
GPUS = ["cuda", "cuda", "webgpu", "dml", "trt-rtx", "mlx"]
EPS = [*["cpu"] * 5, *GPUS, "openvino", "qnn", "onnx-standard", "onnx-standard"]


@cache
def optional_passes() -> list[str]:
    """Without `lower`, a result that the target cannot run would be the user's own doing."""
    passes = json.loads(run("list", "passes", "--json").stdout)["passes"]
    names = [entry["name"] for entry in passes if not entry["opt_in"]]
    return [name for name in names if name not in ("dtype", "quantize", "lower")]


def random_options(random: Random, is_bf16: bool) -> list[str]:
    """A model in bf16 is always converted, as few targets could run it."""

    def sometimes(chance: float, *words: str) -> list[str]:
        return list(words) if random.random() < chance else []

    pick, ep = random.choice, random.choice(EPS)
    options = ["--ep", ep, "--max-seq-len", "32"]
    options += sometimes(0.4, "--ort-version", pick(["1.24", "1.26", "1.30", "1.32"]))
    options += sometimes(0.15, "--padding", "right")
    dtype = pick(["f16", "f16", "f32", *["bf16"] * (ep == "cuda")])
    if is_bf16:
        options += ["--dtype", dtype]
    else:
        options += sometimes(0.4, "--dtype", dtype, *sometimes(0.3, "--keep-io-types"))
    blocks = sometimes(0.4, "--block-size", pick(["16", "64"]))
    floats = ["mxfp8", "mxfp4", "nvfp4"] if ep in ("cpu", "cuda", "onnx-standard") else []
    formats = [["int4", *blocks], ["int8", *blocks]] * 3 + [[name] for name in floats]
    options += sometimes(0.3, "--quantize", *pick(formats))
    features = sometimes(0.12, "static-cache") + sometimes(0.15, "last-token-logits")
    features += sometimes(0.4 * (ep == "cuda"), "transposed-matmul")
    features += sometimes(0.15 * (ep in ("cpu", "cuda")), "split-k")
    options += ["--features", ",".join(features)] if features else []
    typed = [name for name in ("dtype", "quantize") if f"--{name}" in options]
    some = random.sample(optional_passes(), random.randint(1, 5))
    only = [*random.choice([some, some, some, []]), *typed, *features, "lower"]
    selections = [["--skip", ",".join(some)], ["--only", ",".join(only)]]
    return options + sometimes(0.4, *pick(selections))


def rounding_of(options: list[str]) -> float:
    """Of all runs so far. The weights quantize without loss, but the runtime may quantize the
    activations. Each kind of rounding is independent of the others, so their squares add up."""
    known = {"f16": F16_ROUNDING, "bf16": BF16_ROUNDING, "--quantize": INT8_ROUNDING}
    return math.hypot(*{known.get(word, F32_ROUNDING) for word in options})


def fit_for_cpu(model: onnx.ModelProto) -> onnx.ModelProto:
    """Lets the CPU stand in for another provider. Its own int8 MatMuls of f16 are wrong."""
    model = with_norms_outside(model)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    return model


def open_session(model: onnx.ModelProto, optimize: bool) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if any(opset.domain == "rewrite" for opset in model.opset_import):
        options.register_custom_ops_library(str(LIBRARY))
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def exposed(model: onnx.ModelProto, random: Random) -> onnx.ModelProto:
    mutant = Mutant(model, samples_of(model), random)
    for expose in random.choices(EXPOSURES, k=random.choice([0, 1, 2, 4])):
        expose(mutant)
    return with_value_info(mutant.model, mutant.samples, random)


def without_outputs(model: onnx.ModelProto, kept: set[str]) -> onnx.ModelProto:
    """Frees the layers that an extra output kept from fusing, for the next run."""
    model = deepcopy(model)
    for value in [value for value in model.graph.output if value.name not in kept]:
        model.graph.output.remove(value)
    return model


def try_chain(seed: int, outcomes: Counter[str], log: list[str]) -> None:
    random = Random(f"chain {seed}")
    decoder = random_decoder(random)
    plain = decoder.build()
    model = exposed(plain, random)
    reference, applied = Reference(model), []
    takes_padding, takes_left_padding = True, GQA not in decoder.forms
    for step in range(random.choice([2, 3])):
        source = save(model, f"{step}.onnx")
        is_bf16 = any(t.data_type == onnx.TensorProto.BFLOAT16 for t in model.graph.initializer)
        options = random_options(random, is_bf16)
        log.append(" ".join(["rewrite", str(source), *options]))
        result = attempt(source, *options, output=f"{step}.rewritten.onnx")
        if not result:
            outcomes["refused"] += 1
            continue
        names = [value.name for value in model.graph.output]
        model = onnx.load(result.path)
        assert [value.name for value in model.graph.output] == names
        applied += options
        takes_left_padding &= not any("right" in w or "static-cache" in w for w in options)
        takes_padding &= "Do not pad" not in result.stdout
        scenarios = [name for name in SCENARIOS if takes_left_padding or name != "left-padded"]
        scenarios = [name for name in scenarios if takes_padding or "padded" not in name]
        is_for_cpu = "cpu" in options
        runnable = model if is_for_cpu else fit_for_cpu(model)
        try:
            sessions = [open_session(runnable, optimize) for optimize in (False, True)]
        except NoKernelError:
            # The runtime looks for kernels only once it has found every node valid.
            assert not is_for_cpu
            outcomes["valid"] += 1
            continue
        for session in sessions:
            reference.assert_agrees(session, scenarios, rounding_of(applied))
        outcomes["agreed"] += 1
        if random.random() < 0.3:
            model = without_outputs(model, {value.name for value in plain.graph.output})


def test_each_run_of_a_chain_is_refused_or_right() -> None:
    outcomes: Counter[str] = Counter()
    for seed in range(CHAINS):
        log: list[str] = []
        try:
            try_chain(seed, outcomes, log)
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}, in {Path.cwd()}:", *log]))
            raise
    assert outcomes["agreed"] >= outcomes.total() * 2 / 3, outcomes


def test_fp8_matmuls_of_bf16_come_back_to_the_cpu() -> None:
    model = MixedDecoder(opset=21).build()
    options = ("--ep", "cuda", "--ort-version", "1.30", "--dtype", "bf16", "--quantize", "mxfp8")
    on_gpu = rewrite(model, *options, "--max-seq-len", "32", output="gpu.onnx")
    result = rewrite(on_gpu.path, "--ep", "cpu", "--dtype", "f32")
    assert "MatMulBlockQuantizedFp8Weight" in on_gpu.ops
    session = open_session(onnx.load(result.path), optimize=False)
    Reference(model).assert_agrees(session, list(SCENARIOS), BF16_ROUNDING)
