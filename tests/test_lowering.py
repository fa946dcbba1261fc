"""A model that was fused for one provider is sent to another, and back."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from compare_decoders import SCENARIOS, TOLERANCE, generate, open_model, relative_error
from onnx import TensorProto
from support.checks import (
    NO_MID_ROW_PADDING,
    VERIFY,
    assert_same_interface,
    assert_same_outputs,
    assert_settled,
)
from support.cli import GQA, TRANSPOSED, refuse, rewrite, run, save
from support.corpus import exports, needs_exports
from support.decoder import Decoder, causal, tiny, window
from support.graph import Graph

pytestmark = pytest.mark.usefixtures("short_context")

MS = "com.microsoft"
STANDARD = ("--ep", "onnx-standard")
EPS = ("qnn", "onnx-standard", "dml", "openvino", "trt-rtx", "mlx", "cuda", "webgpu")
CAPABILITIES = {
    GQA: "gqa",
    "SkipLayerNormalization": "skip-norm",
    "SkipSimplifiedLayerNormalization": "skip-norm",
    "SimplifiedLayerNormalization": "early-norms",
    "FusedMatMul": "fused-matmul",
    "MatMulNBits": "matmul-nbits",
    "Attention": "attention",
    "RotaryEmbedding": "rotary",
    "TensorScatter": "tensor-scatter",
}


@cache
def rows():
    return {ep["name"]: ep["rows"] for ep in json.loads(run("list", "eps", "--json").stdout)["eps"]}


def needs(node, opset):
    attrs = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type in CAPABILITIES:
        yield CAPABILITIES[node.op_type]
    if node.domain == MS and node.op_type not in CAPABILITIES:
        yield "ms-other"
    if node.op_type == "LayerNormalization" and opset < 17:
        yield "early-norms"
    if node.op_type == GQA:
        used = {
            "packed-qkv": not node.input[1],
            "gqa-rotary": attrs.get("do_rotary"),
            "gqa-window": attrs.get("local_window_size", -1) > 0,
            "gqa-softcap": attrs.get("softcap"),
            "gqa-sink": any(node.input[11:12]),
            "gqa-qk-norm": any(node.input[14:]),
        }
        yield from (name for name, is_used in used.items() if is_used)


def assert_allowed(result, ep):
    graph = result.model.graph
    is_half = graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT16
    allowed = {r["capability"] for r in rows()[ep] if ("f16" if is_half else "f32") in r["types"]}
    opset = next(o.version for o in result.model.opset_import if not o.domain)
    assert {need for node in graph.node for need in needs(node, opset)} <= allowed
    if ep in ("onnx-standard", "qnn"):
        assert {node.domain for node in graph.node} == {""}
        onnx.checker.check_model(result.model, full_check=True)


def assert_round_trip(fused, ep, scenarios=SCENARIOS):
    there = rewrite(fused.path, "--ep", ep, output="there.onnx")
    back = rewrite(there.path, "--ep", "cpu", output="back.onnx")
    original = open_model(fused.source)
    expected = {name: generate(original, scenario) for name, scenario in scenarios.items()}
    for result, target in ((there, ep), (back, "cpu")):
        assert_allowed(result, target)
        assert_same_interface(result)
        model = open_model(result.path)
        for name, logits in expected.items():
            error = relative_error(generate(model, scenarios[name]), logits)
            assert error <= TOLERANCE[logits.dtype.name], f"{name} on {target}"
    assert_settled(there)
    return there


def assert_export_travels(name, ep):
    model = onnx.load_from_string(exports("corpus")[name])
    fused = rewrite(model, *(TRANSPOSED if name.endswith("fp16") else ()), output="fused.onnx")
    scenarios = NO_MID_ROW_PADDING if "after a right-padded prompt" in fused.stdout else SCENARIOS
    if any(node.op_type == GQA for node in model.graph.node):
        scenarios = {name: s for name, s in SCENARIOS.items() if "left" not in name}
    assert_round_trip(fused, ep, scenarios)


@needs_exports("corpus")
@pytest.mark.parametrize(
    ("name", "ep"), [(name, EPS[i % len(EPS)]) for i, name in enumerate(sorted(exports("corpus")))]
)
@pytest.mark.sampled(one_in=3)
def test_export_travels(name, ep):
    assert_export_travels(name, ep)


VARIANTS = {
    "opset-12": {"opset": 12},
    "opset-23": {"opset": 23, "attention_operator": True},
    "opset-24": {"opset": 24},
    "biased": {"biased": "qkv", "scale": 0.4},
    "window": {"rules": (window(4), causal)},
    "softcap": {"softcap": 3.0},
    "sinks": {"sinks": True},
    "interleaved": {"interleaved": True},
    "partly-rotated": {"head": 32, "rotated": 16},
    "not-rotated": {"bases": (None, 500.0)},
    "qk-norm": {"qk_norm": "before-transpose", "opset": 23},
    "equal-heads": {"kv_heads": 4},
    "no-positions": {"has_positions": False},
}


@pytest.mark.parametrize(
    ("ep", "dtype"), [("qnn", np.float32), ("onnx-standard", np.float32), ("dml", np.float16)]
)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.sampled(one_in=2)
def test_every_form_of_attention_travels(variant, ep, dtype):
    fused = rewrite(Decoder(**VARIANTS[variant], dtype=dtype).build(), output="fused.onnx")
    assert fused.ops[GQA] == 2
    assert_round_trip(
        fused,
        ep,
        NO_MID_ROW_PADDING if "after a right-padded prompt" in fused.stdout else SCENARIOS,
    )


def test_dml_keeps_gqa_only_for_a_cache_in_place():
    growing = rewrite(tiny(), *TRANSPOSED, output="fused.onnx")
    assert assert_round_trip(growing, "dml").ops[GQA] == 0
    static = rewrite(tiny(), "--features", "static-cache", "--max-seq-len", 32, "--ep", "cuda")
    there = rewrite(static.path, "--ep", "dml", output="there.onnx")
    assert there.attributes(GQA, "do_rotary", 0) == [0, 0]
    assert all(node.input[1] for node in there.nodes(GQA))


def test_norms_come_out_of_gqa():
    model = Decoder(qk_norm="before-transpose", dtype=np.float16).build()
    fused = rewrite(model, "--ep", "cuda", "--ort-version", "1.30", output="fused.onnx")
    assert all(node.input[14] for node in fused.nodes(GQA))
    assert assert_round_trip(fused, "cpu").ops[GQA] == 2


def test_export_with_standard_attention_goes_to_qnn():
    result = rewrite(tiny("--dtype", "float32"), "--ep", "qnn", *VERIFY)
    assert_round_trip(result, "qnn")


@pytest.mark.parametrize("weights", ["int4", "int4-zero-points", "int4-zero-points-flat"])
def test_quantized_weights_are_dequantized(weights):
    fused = rewrite(Decoder(weights=weights, opset=21).build(), output="fused.onnx")
    assert assert_round_trip(fused, "onnx-standard").ops["DequantizeLinear"] == 8


@pytest.mark.parametrize("ep", ["qnn", "onnx-standard", "dml", "cuda"])
def test_verify_accepts_a_lowered_model(ep):
    fused = rewrite(tiny(), output="fused.onnx")
    assert_allowed(rewrite(fused.path, "--ep", ep, *VERIFY), ep)


def fused_matmul(**attrs):
    return lambda g: [g.FusedMatMul("x", g.input("z", [8, 8, 8]), domain=MS, **attrs)]


def skip_norm(op, constants):
    def build(g):
        operands = [g.input("z", [8, 8, 8]), *(g.random(8) for _ in range(constants))]
        return g.op(op, "x", *operands, out=["y", "", "", "sum"], domain=MS, epsilon=0.1)[::3]

    return build


SINGLE_NODES = {
    "matmul-alpha": fused_matmul(alpha=0.5),
    "matmul-transposed": fused_matmul(transA=1, transB=1),
    "skip-norm": skip_norm("SkipLayerNormalization", 1),
    "skip-norm-biased": skip_norm("SkipLayerNormalization", 3),
    "skip-rms-norm": skip_norm("SkipSimplifiedLayerNormalization", 1),
    "skip-rms-norm-biased": skip_norm("SkipSimplifiedLayerNormalization", 2),
    "early-rms-norm": lambda g: [g.SimplifiedLayerNormalization("x", g.random(8), epsilon=0.1)],
    "gelu": lambda g: [g.Gelu("x", domain=MS)],
    "fast-gelu": lambda g: [g.FastGelu("x", g.random(8), domain=MS)],
    "bias-gelu": lambda g: [g.BiasGelu("x", g.random(8), domain=MS)],
    "quick-gelu": lambda g: [g.QuickGelu("x", domain=MS)],
}


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize("name", SINGLE_NODES)
def test_single_node_is_lowered(name, opset):
    g = Graph(opset)
    g.input("x", [8, 8, 8])
    for output in SINGLE_NODES[name](g):
        g.output(output, [8, 8, 8])
    result = rewrite(g.model(), *STANDARD)
    assert_allowed(result, "onnx-standard")
    assert_same_outputs(result)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize("shape", [[2, 3, 64], [2, 4, 3, 16]])
@pytest.mark.parametrize("domain", ["", MS])
def test_rope_is_spelt_out(domain, shape, width, interleaved):
    g = Graph(23)
    x, tables = g.input("x", shape), [g.random(9, width // 2) for _ in range(2)]
    positions = np.array([[4, 0, 8], [1, 2, 3]])
    operands = [positions, *tables] if domain else [*tables, positions]
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": width, "num_heads": 4}
    g.output(g.RotaryEmbedding(x, *operands, domain=domain, **attrs), shape)
    result = rewrite(g.model(), "--ep", "qnn")
    assert_allowed(result, "qnn")
    assert_same_outputs(result)


@pytest.mark.parametrize("starts", [[], [np.array([1, 5])]])
def test_tensor_scatter_is_spelt_out(starts):
    g = Graph(24)
    old, new = g.input("old", [2, 3, 8, 4]), g.input("new", [2, 3, 2, 4])
    g.output(g.TensorScatter(old, new, *starts), [2, 3, 8, 4])
    result = rewrite(g.model(), "--ep", "qnn")
    assert_allowed(result, "qnn")
    assert_same_outputs(result)


def test_what_cannot_be_lowered_is_named():
    g = Graph()
    g.output(g.Inverse(g.input("x", [4, 4]), domain=MS), [4, 4])
    assert g.proto.node[0].name in refuse(save(g.model()), *STANDARD)


def test_rows_from_a_file_decide_what_is_lowered():
    row = {"capability": "packed-qkv", "types": []}
    Path("eps.json").write_text(json.dumps({"version": 1, "eps": [{"name": "cpu", "rows": [row]}]}))
    fused = rewrite(tiny(), output="fused.onnx")
    result = rewrite(fused.path, "--ep-file", "eps.json", *VERIFY)
    assert [bool(node.input[1]) for node in result.nodes(GQA)] == [True, True]
