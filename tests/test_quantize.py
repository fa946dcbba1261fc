"""--quantize: the stored bytes, the operators that read them, and what stays in float."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from compare_decoders import SCENARIOS, generate, open_model, relative_error
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from support.checks import VERIFY, assert_settled, evaluate
from support.cli import GQA, refuse, rewrite, save, snapshot
from support.decoder import Decoder, tiny
from support.formats import (
    DEQUANTIZE,
    FP4,
    FP8,
    NBITS,
    assert_close,
    plainly_quantized,
    read_blocks,
)
from support.graph import Graph
from support.panels import E2M1, E4M3
from support.tensors import save_external, stored_bytes
from support.weights import awkward_weight, matmul

pytestmark = pytest.mark.usefixtures("short_context")

INT4, INT8 = ("--quantize", "int4"), ("--quantize", "int8")
BLOCKS = {"int4": 32, "int8": 32, "mxfp4": 32, "nvfp4": 16, "mxfp8": 32}
EMITTED = [
    ("int4", "cpu", np.float32, NBITS),
    ("int8", "cpu", np.float32, NBITS),
    ("int4", "cuda", np.float16, NBITS),
    ("int8", "cuda", np.float16, NBITS),
    ("int4", "qnn", np.float32, DEQUANTIZE),
    ("mxfp4", "cuda", np.float16, FP4),
    ("nvfp4", "cuda", np.float16, FP4),
    ("mxfp8", "cuda", np.float16, FP8),
    ("mxfp8", "cpu", np.float32, DEQUANTIZE),
    *((name, "onnx-standard", np.float32, DEQUANTIZE) for name in BLOCKS),
]


def report():
    return json.loads(Path("report.json").read_text())


def logits_error(result):
    before, after = open_model(result.source), open_model(result.path)
    scenario = SCENARIOS["left-padded"]
    return relative_error(generate(after, scenario), generate(before, scenario))


def test_reference_knows_the_published_values():
    assert E2M1[:8].tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    assert E4M3[[1, 8, 0x38, 0x7E, 0xB8]].tolist() == [2**-9, 2**-6, 1, 448, -1]


@pytest.mark.parametrize("length", [128, 70, 6])
@pytest.mark.parametrize(("name", "ep", "dtype", "op"), EMITTED)
def test_bytes_decode_to_the_nearest_values(name, ep, dtype, op, length):
    weight = awkward_weight(23, length, dtype)
    result = rewrite(matmul(weight), "--quantize", name, "--ep", ep, "--report", "report.json")
    assert result.ops[op] == 1
    blocks, weight = read_blocks(result, length), weight.astype(np.float64)
    values, errors = blocks.values, np.abs(blocks.values - weight)

    # A division in f32 may settle a near tie either way.
    assert (errors <= blocks.least_distances(weight) + 2e-7 * np.abs(weight)).all()
    assert not values[0].any() and not values[1, :32].any()
    plain = plainly_quantized(weight, name, BLOCKS[name])
    assert np.linalg.norm(errors) <= np.linalg.norm(plain - weight)
    if name.startswith("mx"):
        assert (np.frexp(blocks.scales)[0] == 0.5).all()
    if name == "mxfp4":
        shared = blocks.scales[:, 1::2]
        assert (blocks.scales[:, ::2][:, : shared.shape[1]] == shared).all()

    by_row = np.linalg.norm(errors, axis=1) / np.maximum(np.linalg.norm(weight, axis=1), 1e-30)
    expected = pytest.approx(np.sqrt(np.mean(by_row**2)), rel=1e-3)
    (entry,) = report()["quantized"]
    assert (entry["name"], entry["format"], entry["error"]) == ("w", name, expected)
    assert_settled(result)


@pytest.mark.parametrize("name", ["int4", "nvfp4", "mxfp4"])
def test_search_beats_scaling_by_the_extremes(name):
    weight = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    result = rewrite(matmul(weight), "--quantize", name, "--ep", "onnx-standard")
    plain = plainly_quantized(weight.astype(np.float64), name, BLOCKS[name])
    error = np.linalg.norm(read_blocks(result, 256).values - weight)
    assert error < 0.99 * np.linalg.norm(plain - weight)


@pytest.mark.parametrize("shape", [(32, 64), (64, 64), (23, 70), (5, 33)])
@pytest.mark.parametrize(
    ("name", "ep"),
    [
        ("int4", "openvino"),
        ("int8", "openvino"),
        ("int4", "onnx-standard"),
        ("int8", "qnn"),
        ("mxfp8", "cpu"),
    ],
)
def test_runtime_decodes_the_same_bits(name, ep, shape):
    """The MatMul with an identity matrix is the weight itself."""
    result = rewrite(matmul(awkward_weight(*shape)), "--quantize", name, "--ep", ep)
    expected = read_blocks(result, shape[1]).values.astype(np.float32).T
    feed = {"x": np.eye(shape[1], dtype=np.float32)}
    np.testing.assert_array_equal(evaluate(result.path, feed)[0], expected)
    optimized = ort.InferenceSession(result.path, providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(optimized.run(None, feed)[0], expected)


@pytest.mark.parametrize("name", BLOCKS)
def test_standard_form_satisfies_checker_and_reference(name):
    result = rewrite(matmul(awkward_weight(23, 70)), "--quantize", name, "--ep", "onnx-standard")
    onnx.checker.check_model(result.model, full_check=True)
    (actual,) = ReferenceEvaluator(result.model).run(None, {"x": np.eye(70, dtype=np.float32)})
    np.testing.assert_allclose(actual, read_blocks(result, 70).values.T, rtol=2e-7)


@pytest.mark.parametrize("block", [16, 32, 64, 128, 256])
@pytest.mark.parametrize("bits", [4, 8])
def test_block_sizes_on_cpu(bits, block):
    model = matmul(awkward_weight(24, 300))
    result = rewrite(model, "--quantize", f"int{bits}", "--block-size", block)
    for name, value in {"bits": bits, "block_size": block, "accuracy_level": 4}.items():
        assert result.attributes(NBITS, name) == [value]
    assert result.initializer(result.nodes(NBITS)[0].input[3]).data_type == TensorProto.UINT8
    # Rounding activations to int8 leaves those of an identity matrix as they are.
    (actual,) = evaluate(result.path, {"x": np.eye(300, dtype=np.float32)})
    np.testing.assert_allclose(actual, read_blocks(result, 300).values.T, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", BLOCKS)
def test_threads_do_not_change_the_bytes(name):
    source = save_external(matmul(awkward_weight(1501, 1050)))
    for threads in (1, 5):
        options = ("--quantize", name, "--ep", "onnx-standard", "--threads", threads)
        result = rewrite(source, *options, output=f"{threads}/out.onnx")
    is_identical = snapshot("1") == snapshot("5")
    assert is_identical
    result.model = onnx.load(result.path)
    errors = read_blocks(result, 1050).values - awkward_weight(1501, 1050)
    sizes = np.linalg.norm(awkward_weight(1501, 1050), axis=1)
    assert (np.linalg.norm(errors, axis=1) <= 0.2 * sizes).all()


@pytest.mark.parametrize("ep", ["cpu", "onnx-standard"])
def test_weight_of_two_matmuls_is_stored_once(ep):
    g = Graph()
    weight = g.weight(256, 256)
    for name in "ab":
        g.output(g.MatMul(g.input(name, [2, 256]), weight), [2, 256])
    result = rewrite(g.model(), *INT8, "--ep", ep)
    assert result.path.stat().st_size < 1.3 * 256 * 256
    assert_close(result, 0.02)


def test_overridable_weight_stays():
    model = matmul(awkward_weight(24, 64))
    model.graph.input.append(Graph().declare("w", [64, 24], None))
    result = rewrite(model, *INT4)
    assert "'w'" in result.reason("quantize")
    assert_close(result, 0, {"x": np.eye(64, dtype="f"), "w": np.ones((64, 24), "f")})


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weight_that_is_not_finite_is_named(value):
    weight = awkward_weight(24, 64)
    weight[7, 40] = value
    assert "'w'" in refuse(save(matmul(weight)), *INT4)


@pytest.mark.parametrize("qkv", ["separate", "split"])
@pytest.mark.parametrize("weights", ["folded", "transposed"])
def test_decoder_is_fused_packed_and_quantized(weights, qkv):
    result = rewrite(Decoder(weights=weights, qkv=qkv, biased="qkv").build(), *INT8)
    assert (result.ops[GQA], result.ops[NBITS], result.ops["MatMul"]) == (2, 9, 0)
    assert logits_error(result) < 0.05
    assert_settled(result)


@pytest.mark.parametrize("ep", ["onnx-standard", "qnn"])
@pytest.mark.parametrize("opset", [13, 17, 18, 23])
def test_nodes_are_upgraded_with_the_opset(opset, ep):
    result = rewrite(Decoder(opset=opset).build(), *INT8, "--ep", ep)
    assert result.ops[DEQUANTIZE] == 13
    assert {o.domain: o.version for o in result.model.opset_import}[""] == max(opset, 21)
    onnx.checker.check_model(result.model, full_check=True)
    assert logits_error(result) < 0.05
    assert_settled(result)


class Experts(Decoder):
    def feed_forward(self, x):
        g = self.g
        scores = g.MatMul(x, g.weight(self.hidden, 16, name=f"chooser.{self.layer}"))
        share, _ = g.TopK(g.Softmax(scores, axis=-1), [1], out=2)
        return g.Mul(super().feed_forward(x), share)


class OneExpert(Decoder):
    def feed_forward(self, x):
        g = self.g
        scores = g.MatMul(x, g.weight(self.hidden, 16, name=f"chooser.{self.layer}"))
        share = g.GatherElements(g.Softmax(scores, axis=-1), g.ArgMax(scores, axis=-1), axis=-1)
        return g.Reshape(g.Mul(super().feed_forward(x), share), g.Shape(x))


def test_classifier_is_no_router():
    g = Graph()
    g.output(g.ArgMax(g.MatMul(g.input("x", [1, 64]), g.weight(64, 16)), axis=-1), dtype=np.int64)
    assert rewrite(g.model(), *INT4).ops[NBITS] == 1


@pytest.mark.parametrize("decoder", [Experts, OneExpert])
def test_routers_stay_in_float(decoder):
    model = decoder().build()
    result = rewrite(model, *INT4, "--report", "report.json")
    assert (result.ops["MatMul"], result.ops[NBITS]) == (2, 9)
    for router in (t for t in model.graph.initializer if t.name.startswith("chooser")):
        assert stored_bytes(result.initializer(router.name)) == router.raw_data
        assert router.name in json.dumps(report()["passes"])
    assert "MoE router" in result.reason("quantize")
    assert len(report()["quantized"]) == 9


def test_a_stack_that_no_router_picks_from_is_reported():
    g = Graph()
    g.output(g.MatMul(g.input("x", [4, 3, 64]), g.weight(4, 64, 64, name="heads")), [4, 3, 64])
    assert "'heads' stays in float: it is a stack" in rewrite(g.model(), *INT4).reason("quantize")


@pytest.mark.parametrize("folded", [(), ("--folded",)])
@pytest.mark.parametrize(
    ("globs", "widths"),
    [
        (["*down_proj*"], [128, 128]),
        (["*.0.*down_proj*", "*.1.*o_proj*"], [128, 64]),
    ],
)
def test_excluded_weights_stay(globs, widths, folded):
    options = [word for glob in globs for word in ("--quantize-exclude", glob)]
    result = rewrite(tiny("--dtype", "float32", *folded), *INT8, *options)
    assert [result.initializer(n.input[1]).dims[0] for n in result.nodes("MatMul")] == widths
    assert logits_error(result) < 0.05
    assert_settled(result)


@pytest.mark.parametrize("folded", [(), ("--folded",)])
def test_excluded_part_of_qkv_keeps_its_bits(folded):
    source = tiny("--dtype", "float32", "--layers", "1", *folded)
    result = rewrite(source, *INT4, "--quantize-exclude", "*k_proj*")
    (key,) = (t for t in onnx.load(source).graph.initializer if "k_proj" in t.name)
    (node,) = result.nodes("MatMul")
    kept = onnx.numpy_helper.to_array(result.initializer(node.input[1]))
    assert np.isin(onnx.numpy_helper.to_array(key), kept).all()
    assert_settled(result)


def test_exclusion_by_node_name():
    model = matmul(awkward_weight(24, 64))
    model.graph.node[0].name = "/lm_head/MatMul"
    result = rewrite(model, *INT4, "--quantize-exclude", "*lm_head*")
    assert result.ops == {"MatMul": 1}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *((f"--quantize int{bits}", [f"int{bits}", "int4", "int8"]) for bits in (3, 5, 6)),
        ("--quantize nvfp4 --ep cpu", ["nvfp4", "--ep cuda", "--ep onnx-standard"]),
        ("--quantize mxfp4 --ep cuda", ["mxfp4", "--dtype f16"]),
        ("--quantize mxfp8 --ep cuda --dtype f16 --ort-version 1.26", ["mxfp8", "1.30"]),
        ("--quantize int7", ["int7", "nvfp4"]),
        ("--quantize int4 --block-size 24", ["--block-size"]),
        ("--quantize int4 --block-size 512", ["--block-size"]),
        ("--quantize nvfp4 --block-size 32", ["--block-size"]),
        ("--block-size 32", ["--quantize"]),
        ("--quantize int4 --quantize-exclude w --quantize-exclude absent*", ["absent*"]),
    ],
)
def test_refusal_names_the_way_out(options, words):
    complaint = refuse(save(matmul(awkward_weight(24, 64))), *options.split())
    assert all(word in complaint for word in words), complaint


@pytest.mark.parametrize(("name", "op"), [("nvfp4", FP4), ("mxfp4", FP4), ("mxfp8", FP8)])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_float_formats_choose_cuda(dtype, name, op):
    result = rewrite(Decoder().build(), "--quantize", name, "--dtype", dtype)
    assert (result.ops[op], result.ops[GQA]) == (9, 2)
    assert "cuda" in result.stdout and "1.30" in result.stdout
    assert_settled(result)


@pytest.mark.parametrize(
    "options",
    ["int4", "int8", "int4 --dtype f16", "int4 --ep qnn", "int8 --ep dml", "mxfp8 --ep cpu"],
)
def test_verify_allows_for_the_format(options):
    result = rewrite(tiny("--dtype", "float32"), *VERIFY, "--quantize", *options.split())
    assert result.ops[NBITS] + result.ops[DEQUANTIZE] >= 9


def test_exclusion_follows_a_weight_that_dtype_copies():
    g = Graph()
    w = g.weight(32, 8, name="w")
    g.output(g.MatMul(g.input("x", [2, 32]), w), [2, 8])
    g.output(g.op("Unknown", w, domain="other"))
    assert rewrite(g.model(), *INT4, "--dtype", "f16", "--quantize-exclude", "w").ops[NBITS] == 0


WAYS = {
    "int4": "int4",
    "int4 in larger blocks": "int4 --block-size 128",
    "int8": "int8",
    "nvfp4": "nvfp4",
    "mxfp4": "mxfp4",
    "mxfp8": "mxfp8",
}


@pytest.mark.parametrize("target", ["--ep cuda", "--ep onnx-standard", "--features split-k"])
@pytest.mark.parametrize("first", WAYS)
def test_quantized_weights_pass_only_as_their_own_format(first, target):
    def options(way):
        return "--quantize", *WAYS[way].split(), *target.split(), "--require", "quantize"

    result = rewrite(matmul(awkward_weight(24, 200, np.float16)), *options(first), "--strict")
    assert_settled(result)
    for other in WAYS.keys() - {first}:
        complaint = refuse(result.path, "-o", "other.onnx", *options(other), status=1)
        assert f"weights that are already {first.split()[0]} in blocks of" in complaint
        assert "--require quantize" in complaint


def test_quantized_weight_may_be_excluded():
    source = rewrite(matmul(awkward_weight(24, 64)), *INT8, output="int8.onnx").path
    assert "stays int8" in rewrite(source, *INT4, "--quantize-exclude", "w*").reason("quantize")


def test_taking_nothing_warns():
    g = Graph()
    g.output(g.Relu(g.input("x", [2])), [2])
    assert "quantize was not applied" in rewrite(g.model(), *INT4).stderr


def test_projection_of_a_type_that_cannot_run_stays_alone():
    g = Graph(dtype=np.float16)
    h = g.MatMul(g.input("x", [2, 64]), g.weight(64, 64))
    head = g.constant(g.random(64, 8).astype(np.float32), "head")
    g.output(g.MatMul(g.cast(h, np.float32), head), [2, 8], np.float32)
    result = rewrite(g.model(), "--quantize", "nvfp4", "--ep", "cuda")
    assert (result.ops[FP4], result.ops["MatMul"]) == (1, 1)
    assert "'head' stays in float: cuda cannot run nvfp4" in result.reason("quantize")
    assert_settled(result)
