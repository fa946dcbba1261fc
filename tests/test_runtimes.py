"""Results for each target that runs without a GPU, run there, against the export on the CPU."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from compare_decoders import SCENARIOS as ALL_SCENARIOS
from compare_decoders import Scenario
from probe_limits import allowed, findings
from support.cli import BINARY, GQA, LIBRARY, rewrite, save
from support.decoder import VOCAB, Decoder, window
from support.runtime_server import CPU, WEBGPU
from support.runtimes import OLDEST, Runtime, Target, generate
from sweep_exports import F16_ROUNDING, F32_ROUNDING, INT8_ROUNDING, Export, row_errors

pytestmark = pytest.mark.usefixtures("short_context")

EXPORT = Path("export.onnx")
TARGETS = {
    "cpu-1.24": OLDEST,
    "cpu-newest": Target("cpu"),
    "webgpu-1.25": Target("webgpu", "onnxruntime-webgpu==1.25.1"),
    "webgpu-1.27": Target("webgpu", "onnxruntime-webgpu==1.27.0"),
    "webgpu-plugin": Target("webgpu", "onnxruntime-ep-webgpu==0.4.0"),
    "openvino-1.24": Target("openvino", "onnxruntime-openvino==1.24.1"),
}
F16_SUM_ROUNDING = (
    4 * F16_ROUNDING
)  # WebGPU rounds each term of a sum, and the others only the sum.

# On lavapipe, WebGPU's flash attention goes wrong from its second tile of keys, and a tile has
# 8 of them. These builds use it for any prompt, the plugin from 32 tokens.
ONE_TILE_ONLY = {"webgpu-1.25", "webgpu-1.27"}
LONG = {"long": ALL_SCENARIOS["single"], "long chunk": ALL_SCENARIOS["chunked"]}

UNPADDED = {
    "single": Scenario(("1" * 8,), (1, 1, 1)),
    "chunked": Scenario(("1" * 5,), (3, 1)),
    "batch": ALL_SCENARIOS["batch"],
}
RIGHT_PADDED = UNPADDED | {"right-padded prompt": Scenario(("1111000", "1111111"), ())}
LEFT_PADDED = RIGHT_PADDED | {"left-padded": ALL_SCENARIOS["left-padded"]}
PADDED = LEFT_PADDED | {"right-padded": ALL_SCENARIOS["right-padded"]}

# On the CPU, any of these would cost a device more than the rewrite gained.
HEAVY = {
    *(GQA, "Attention", "RotaryEmbedding", "TensorScatter", "Softmax"),
    *("MatMul", "FusedMatMul", "Gemm", "MatMulNBits", "GatherBlockQuantized", "DequantizeLinear"),
    *("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"),
    *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
    *("Gelu", "FastGelu", "QuickGelu"),
}


@dataclass
class Small(Decoder):
    layers: int = 1


@dataclass
class Gpt(Small):
    """Layer norms, and both forms of Gelu."""

    biased: str = "qkv"

    def norm(self, x, width):
        g = self.g
        centred = g.Sub(x, g.mean(x))
        return g.Add(super().norm(centred, width), g.random(width, scale=0.2))

    def feed_forward(self, x):
        g = self.g
        x = self.linear(x, self.hidden, 48)
        x = g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0))
        x = self.linear(x, 48, 48)
        cubic = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
        return self.linear(g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(cubic), 1.0)), 48, self.hidden)


@dataclass
class Tied(Small):
    """The head reads the embedding table. Every block of weights spans the same 16 levels, so
    that int4 loses nothing, and what differs is the runtime's doing."""

    hidden: int = 64

    def levels(self, rows, columns):
        codes = self.g.rng.integers(-8, 8, (rows, columns))
        codes[:, 0::16], codes[:, 1::16] = -8, 7
        # Blocks that are shifted differently have different zero points.
        codes += self.g.rng.integers(-2, 4, (rows, columns // 32)).repeat(32, axis=1)
        return (codes / 32).astype(self.dtype)

    def embed(self):
        self.table = self.g.constant(self.levels(VOCAB, self.hidden))
        return self.g.Gather(self.table, self.g.input("input_ids", ["batch", "sequence"], np.int64))

    def linear(self, x, inputs, outputs, bias=False):
        return self.g.MatMul(x, self.levels(outputs, inputs).T)

    def feed_forward(self, x):
        return self.linear(x, self.hidden, self.hidden)

    def build(self):
        model = super().build()
        head = model.graph.node.pop()
        head.input[1] = "head"
        model.graph.node.extend([onnx.helper.make_node("Transpose", [self.table], ["head"]), head])
        return model


@dataclass
class Case:
    decoder: Decoder
    options: tuple[object, ...] = ()
    # For each operator, the capabilities with which a target must get it.
    fusions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    scenarios: dict[str, Scenario] = field(default_factory=lambda: UNPADDED)
    rounding: float = F32_ROUNDING
    # The source goes through these options first, so that it has operators to lower.
    fused_for: tuple[object, ...] = ()


def attention(*capabilities):
    return {GQA: ("gqa", "gqa-padding", *capabilities)}


def quantized(decoder, *options):
    fusions = {"MatMulNBits": ("matmul-nbits",)}
    fusions["GatherBlockQuantized"] = ("matmul-nbits", "gather-quantized")
    return Case(decoder, ("--quantize", *options), fusions, rounding=INT8_ROUNDING)


F16 = ("--dtype", "f16")
STATIC = ("--features", "static-cache", "--max-seq-len", 24)
LAST = ("--features", "last-token-logits")
STANDARD = ("--ep", "onnx-standard")
SPLIT_K = ("--quantize", "int4", "--features", "split-k")
CASES = {
    "packed-qkv-and-rope": Case(Small(), (), attention()),
    "padded": Case(Small(layers=2), (), attention(), PADDED),
    "padded-right": Case(Small(), ("--padding", "right"), attention(), RIGHT_PADDED),
    "interleaved-rope": Case(Small(interleaved=True), (), attention()),
    "partial-rope": Case(Small(head=32, rotated=16), (), attention()),
    "window": Case(Small(rules=(window(4),)), (), attention("gqa-window"), LEFT_PADDED),
    "softcap": Case(Small(softcap=2.0), (), attention("gqa-softcap")),
    "sinks": Case(Small(sinks=True), (), attention("gqa-sink"), LEFT_PADDED),
    "query-and-key-norms": Case(Small(qk_norm="before-transpose"), (), attention()),
    "layer-norm-and-gelu": Case(Gpt(bases=(None,), has_positions=False)),
    "opset-13": Case(Gpt(opset=13)),
    "rms-norm-of-opset-23": Case(Small(opset=23)),
    "opset-23": Case(Gpt(opset=23, attention_operator=True), (), attention(), PADDED),
    "attention-left": Case(Small(opset=23, attention_operator=True), ("--skip", "gqa"), {}, PADDED),
    "f16": Case(Small(), F16, attention(), PADDED, F16_ROUNDING),
    "f16-layer-norm-and-gelu": Case(Gpt(opset=23), F16, rounding=F16_ROUNDING),
    "int4": quantized(Tied(), "int4"),
    "int4-odd-blocks": quantized(Tied(hidden=96), "int4"),
    "int8-odd-blocks": quantized(Tied(hidden=96), "int8"),
    "f16-int4": quantized(Tied(), "int4", *F16),
    "f16-int8": quantized(Tied(), "int8", *F16),
    "static-cache": Case(Small(), STATIC, attention(), RIGHT_PADDED),
    "last-token-logits": Case(Small(), LAST, attention(), PADDED),
    "lowered": Case(
        Gpt(rules=(window(4),), softcap=2.0, sinks=True),
        scenarios=LEFT_PADDED,
        fused_for=("--ep", "cpu"),
    ),
    "lowered-without-positions": Case(
        Small(), scenarios=RIGHT_PADDED, fused_for=("--ep", "cpu", "--padding", "right")
    ),
}
# Standard operators are no promise of any other provider's kernels.
CPU_CASES = {
    "standard": Case(Small(), STANDARD, scenarios=PADDED, fused_for=("--ep", "cpu")),
    "standard-static-cache": Case(Small(), (*STANDARD, *STATIC), scenarios=RIGHT_PADDED),
    "split-k": Case(Tied(), SPLIT_K, {"FusedQuantizedMatMul": ("split-k",)}, PADDED, INT8_ROUNDING),
    "split-k-for-cuda": Case(
        Tied(head=64, rules=(window(4),)),
        ("--ep", "cuda", *F16, *SPLIT_K, *STATIC),
        {"DecodeAttention": ()},
        RIGHT_PADDED,
        F16_ROUNDING,
    ),
}
# The other providers take seconds to compile a model.
SLOW = {
    target: [pytest.mark.sampled(one_in=4)] for target in TARGETS if TARGETS[target].ep != "cpu"
}
PAIRS = [
    pytest.param(target, case, id=f"{target}-{name}", marks=SLOW.get(target, []))
    for target in TARGETS
    for name, case in (CASES | CPU_CASES if TARGETS[target].ep == "cpu" else CASES).items()
]


@pytest.fixture(scope="module")
def runtimes():
    """Starts each target's runtime when it is first asked for."""
    started = {}

    def runtime_for(name):
        if name not in started:
            started[name] = Runtime(TARGETS[name])
        return started[name]

    yield runtime_for
    for runtime in started.values():
        runtime.stop()


@cache
def table_for(runtime):
    return allowed(BINARY, runtime.target.ep, runtime.release)


def claimed(runtime, dtype):
    return {capability for capability, each in table_for(runtime) if each == dtype}


def judged_rows(case, path, logits, step):
    if "last-token-logits" not in case.options:
        return logits[step == 1]
    if path != EXPORT:
        return logits.squeeze(axis=1)
    return np.array([row[real == 1][-1] for row, real in zip(logits, step, strict=True)])


def logits_by_call(runtime, path, case, scenarios, optimize):
    library = str(LIBRARY) if "split-k" in case.options else None
    runtime.call("load", str(path.resolve()), optimize, library)
    model, found = onnx.load(path, load_external_data=False), {}
    for name, scenario in scenarios.items():
        # Some targets take a mask as wide as a static cache only with one row.
        calls = generate(runtime, model, scenario, wide_mask=name == "chunked")
        for index, (logits, step) in enumerate(calls):
            found[f"{name}, call {index}"] = judged_rows(case, path, logits, step).astype(float)
    return found


def rewrite_for(runtime, source, case):
    if case.fused_for:
        source = rewrite(source, *case.fused_for, output="fused.onnx").path
    ep = () if "--ep" in case.options else ("--ep", runtime.target.ep)
    return rewrite(source, *ep, "--ort-version", runtime.release, *case.options)


@pytest.mark.parametrize(("target", "case"), PAIRS)
def test_result_runs_on_its_target(target, case, runtimes):
    runtime, source = runtimes(target), save(case.decoder.build(), EXPORT)
    is_half = "f16" in case.options
    result = rewrite_for(runtime, source, case)
    capabilities = claimed(runtime, "f16" if is_half else "f32")
    for op, needs in case.fusions.items():
        assert (op in result.ops) == capabilities.issuperset(needs), result.stdout

    scenarios = case.scenarios if target in ONE_TILE_ONLY else case.scenarios | LONG
    expected = logits_by_call(runtimes("cpu-newest"), source, case, scenarios, optimize=False)
    least = F16_SUM_ROUNDING if is_half and runtime.provider == WEBGPU else 0
    tolerance = Export(source.read_bytes()).tolerance(max(case.rounding, least))
    for optimize in (False, True) if runtime.provider == CPU else (True,):
        actual = logits_by_call(runtime, result.path, case, scenarios, optimize)
        errors = {call: row_errors(actual[call], expected[call]).max() for call in expected}
        wrong = [f"{call}: {error:.1e}" for call, error in errors.items() if error > tolerance]
        assert not wrong, f"above {tolerance:.1e}: {'; '.join(wrong)}"

    kernels = runtime.call("kernels")
    assert runtime.provider in {provider for provider, _ in kernels}
    assert {op for provider, op in kernels if provider != runtime.provider} & HEAVY == set()


@pytest.mark.parametrize("target", TARGETS)
def test_forms_that_the_table_allows_are_right(target, runtimes):
    runtime = runtimes(target)

    def first_output(model, feed):
        Path("probe.onnx").write_bytes(model)
        return runtime.evaluate(Path("probe.onnx"), feed)[0]

    found = list(findings(table_for(runtime), first_output, ["f32", "f16"]))
    assert [each for each in found if each.is_fault] == []
    assert any(each.outcome == "right" for each in found)
    assert any(each.outcome != "right" for each in found)
