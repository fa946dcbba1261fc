"""split-k: which MatMuls it takes, and that their panels hold the very same values."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.checks import VERIFY, assert_same_generation, assert_same_outputs, assert_settled
from support.cli import LIBRARY, refuse, rewrite, run, save
from support.decoder import Decoder, tiny
from support.formats import plainly_quantized, read_blocks
from support.graph import Graph
from support.panels import FORMATS, Layout
from support.tensors import stored_bytes
from support.weights import awkward_weight, matmul

pytestmark = pytest.mark.usefixtures("short_context")

OURS, NBITS = "QuantizedMatMul", "MatMulNBits"
SPLIT_K = ("--features", "split-k")
ON_CPU = (*SPLIT_K, "--ep", "cpu")


def values_of(result, dtype):
    (node,) = result.nodes(OURS)
    is_ = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    assert (node.domain, is_["layout"]) == ("rewrite", 1)
    layout = Layout(
        is_["format"].decode(), dtype, is_["N"], is_["K"], is_["block_size"], is_.get("factor", 1)
    )
    tensor = result.initializer(node.input[1])
    return layout.decode(np.frombuffer(stored_bytes(tensor), np.uint8).reshape(tensor.dims))


def nbits(bits=4, block=32, k=200, n=70, zeros="packed", bias=False, flat=False, **extra):
    """A model with one MatMulNBits, and the values of its weight."""
    g, blocks = Graph(), -(-k // block)

    def pack(codes):
        planes = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
        return np.packbits(planes.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")

    codes = g.rng.integers(0, 2**bits, (n, blocks, block), np.uint8)
    points = g.rng.integers(0, 2**bits, (n, blocks), np.uint8)
    points = np.full_like(points, 2 ** (bits - 1)) if zeros == "none" else points
    scales = g.random(n, blocks, scale=0.1)
    operands = [
        g.constant(pack(codes), "codes"),
        g.constant(scales.ravel() if flat else scales, "scales"),
        {"none": "", "packed": pack(points), "float": points.astype("f")}[zeros],
        extra.pop("groups", ""),
        g.random(n) if bias else "",
    ]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block} | extra
    g.op(NBITS, g.input("x", ["rows", k]), *operands, out="y", domain="com.microsoft", **attributes)
    g.output("y", ["rows", n])
    values = (codes - points[..., None].astype(float)) * scales[..., None]
    return g.model(), values.reshape(n, -1)[:, :k]


@pytest.mark.parametrize("name", ["int4", "int8", "mxfp4", "nvfp4", "mxfp8"])
@pytest.mark.parametrize("shape", [(6, 2), (70, 202), (1100, 4096)], ids=str)
def test_panels_hold_what_the_runtimes_operator_would(name, shape):
    model = matmul(awkward_weight(*shape, np.float16))
    plain = rewrite(model, "--quantize", name, "--ep", "cuda", "--report", "plain.json")
    expected = read_blocks(plain, shape[1]).values
    ours = rewrite(model, "--quantize", name, *SPLIT_K, "--report", "ours.json", output="ours.onnx")
    assert ours.attributes(OURS, "format") == [name.encode()]
    assert np.array_equal(values_of(ours, "f16"), expected)
    reports = [json.loads(Path(f"{side}.json").read_text()) for side in ("plain", "ours")]
    assert reports[0]["quantized"] == reports[1]["quantized"]
    assert [report["needs_ops_library"] for report in reports] == [False, True]
    assert reports[1]["min_ort_version"] == "1.24"
    if name != "mxfp8":
        later = rewrite(plain.path, *SPLIT_K, output="later.onnx")
        assert np.array_equal(values_of(later, "f16"), expected)


@pytest.mark.parametrize("block", [16, 32, 64, 256])
@pytest.mark.parametrize("name", ["int3", "int5", "int6"])
def test_odd_widths_beat_plain_rounding(name, block):
    weight = awkward_weight(70, 333)
    result = rewrite(matmul(weight), "--quantize", name, "--block-size", block, *ON_CPU)
    values = values_of(result, "bf16")
    assert np.linalg.norm(values - weight) <= np.linalg.norm(
        plainly_quantized(weight, name, block) - weight
    )
    assert not values[0].any()
    assert len(np.unique(values[9, :block])) <= 2 ** int(name[3])


@pytest.mark.parametrize("zeros", ["packed", "none"])
@pytest.mark.parametrize("block", [16, 32, 64, 128])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_existing_matmuls_are_repacked_exactly(bits, block, zeros):
    model, expected = nbits(bits, block, zeros=zeros, flat=block == 64)
    result = rewrite(model, *ON_CPU)
    assert np.array_equal(values_of(result, "f32"), expected)
    assert [tensor.name for tensor in result.model.graph.initializer] == ["codes_panels"]
    assert ("half as large again" in result.stderr) == (bits == 2)


def test_row_longer_than_a_tile():
    model, expected = nbits(8, k=40001, n=65)
    assert np.array_equal(values_of(rewrite(model, *ON_CPU), "f32"), expected)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"zeros": "float"}, "zero points are floats"),
        ({"groups": np.arange(200, dtype=np.int32) // 32}, "g_idx"),
        ({"weight_prepacked": 1}, "prepacked"),
        ({"block": 8}, "bit width or block size"),
        ({"block": 48}, "bit width or block size"),
        ({"bits": 7}, "bit width or block size"),
        ({"N": 71}, "do not have the expected sizes"),
        ({"K": 0}, "not between 1 and 2^30"),
    ],
)
def test_what_cannot_be_repacked_is_left_with_a_reason(options, reason):
    result = rewrite(nbits(**options)[0], *ON_CPU)
    assert result.ops == {NBITS: 1}
    assert reason in result.reason("split-k")
    assert "split-k was not applied" in result.stderr
    assert "librewrite_ops" not in result.stdout


def test_omitted_projection_is_left():
    model = nbits()[0]
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.zeros((0, 7, 16), "B"), "codes"))
    assert "do not have the expected sizes" in rewrite(model, *ON_CPU).reason("split-k")


@pytest.mark.parametrize(
    ("name", "reason"), [("nvfp4", "not weight-only"), ("mxfp8", "not known to be powers of two")]
)
def test_matmul_with_a_scale_for_its_activations_is_left(name, reason):
    model = rewrite(matmul(awkward_weight(24, 64, np.float16)), "--quantize", name).model
    model.graph.initializer.append(numpy_helper.from_array(np.float32(0.5), "input_scale"))
    model.graph.node[0].input.append("input_scale")
    assert reason in rewrite(model, "--features", "split-k").reason("split-k")


def test_overridable_weight_is_left():
    model, _ = nbits()
    model.graph.input.append(helper.make_tensor_value_info("scales", 1, [70, 7]))
    assert "'scales' is computed, or the caller" in rewrite(model, *ON_CPU).reason("split-k")


def test_targets():
    model = matmul(awkward_weight(8, 64))
    result = rewrite(model, "--quantize", "int4", *SPLIT_K)
    assert "cuda (chosen for split-k)" in result.stdout
    assert result.ops == {NBITS: 1}
    assert "try --dtype f16" in result.stderr
    result = rewrite(model, "--quantize", "int4", *SPLIT_K, "--ep", "webgpu")
    assert "split-k is ignored" in result.stderr
    assert "add --quantize" in rewrite(model, *SPLIT_K).stderr

    source = save(model)
    for options in ((), (*ON_CPU, "--skip", "split-k"), (*ON_CPU, "--only", "quantize")):
        assert "try one of: --features split-k" in refuse(source, "--quantize", "int3", *options)
    result = rewrite(source, "--quantize", "int3", "--dtype", "bf16", *SPLIT_K)
    assert result.ops == {OURS: 1}
    assert "register_custom_ops_library" in result.stdout


def test_one_weight_in_two_branches_is_stored_once():
    g = Graph()
    x, w = g.input("x", [2, 64]), g.weight(64, 8)
    branches = {}
    for side, activation in (("then", "Relu"), ("else", "Neg")):
        inner = g.subgraph()
        inner.output(inner.MatMul(inner.op(activation, x), w), [2, 8])
        branches[f"{side}_branch"] = inner.proto
    g.output(g.If(g.input("c", [], bool), **branches), [2, 8])
    graph = rewrite(g.model(), "--quantize", "int5", *ON_CPU).model.graph
    (panels,) = graph.initializer
    assert [a.g.node[-1].input[1] for a in graph.node[0].attribute] == [panels.name] * 2


@pytest.mark.parametrize("bias", [False, True])
def test_library_agrees_with_the_runtimes_operator(bias):
    result = rewrite(nbits(bias=bias)[0], *ON_CPU)
    assert result.ops == {OURS: 1}
    assert_same_outputs(result)
    assert_settled(result)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_library_generates_as_the_runtimes_operator_does(dtype):
    # For this target the MatMuls keep their type, and do not round their activations.
    options = ("--quantize", "int4", "--ep", "webgpu", "--ort-version", "1.28")
    first = rewrite(Decoder(dtype=dtype, biased="qkv").build(), *options, output="q.onnx")
    for tensor in first.model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    result = rewrite(first.model, *ON_CPU, "--skip", "kernel-fusion")
    assert result.ops[OURS] == first.ops[NBITS] > 0
    assert sum(len(node.input) == 3 for node in result.nodes(OURS)) == 2
    assert_same_generation(result)
    assert_settled(result)


@pytest.mark.parametrize("name", FORMATS)
def test_library_is_found_by_verify(name):
    result = rewrite(tiny("--dtype", "float32"), "--quantize", name, *ON_CPU, *VERIFY)
    assert (result.ops[OURS], result.ops["FusedQuantizedMatMul"]) == (2, 7)
    assert result.stdout.count(" same ") >= 6
    assert result.ops["QuantizedGather"] == 1 and " has a note on " not in result.stdout
    assert_settled(result)


def test_library_runs_where_the_runtime_widens_a_lone_f16_node():
    g = Graph(dtype=np.float16)
    x = g.input("x", ["rows", 64])
    for _ in range(3):
        x = g.MatMul(g.Softmax(x), g.weight(64, 64))
    g.output(g.Softmax(x), ["rows", 64])
    result = rewrite(g.model(), "--quantize", "int8", *ON_CPU)
    assert result.ops["QuantizedMatMul"] == 3
    assert_same_outputs(result, tolerance=0.01)


def test_library_shows_verify_a_head_of_zeros():
    result = rewrite(tiny("--dtype", "float32"), "--quantize", "int3", *ON_CPU)
    head = result.initializer(result.nodes("QuantizedGather")[0].input[0])
    head.raw_data = bytes(len(head.raw_data))
    done = run("verify", result.source, save(result.model, "zeros.onnx"), *VERIFY[1:], status=1)
    assert " same " not in done.stdout


def test_library_may_be_named():
    path = rewrite(nbits()[0], *ON_CPU).path
    verify = ("verify", "model.onnx", path, *VERIFY[1:], "--ops-lib")
    assert " same " in run(*verify, LIBRARY).stdout
    assert "--ops-lib: ./none.so" in refuse(*verify, "none.so")
    assert "RegisterCustomOps" in refuse(*verify, VERIFY[2])


def test_library_keeps_its_type_under_dtype():
    first = rewrite(nbits()[0], *ON_CPU, output="first.onnx")
    result = rewrite(first.path, "--dtype", "f16", *VERIFY)
    assert result.ops == {"Cast": 2, OURS: 1}
    assert "--dtype does not convert the MatMuls that split-k made" in result.stderr
    assert result.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("name", ["int4", "int5"])
def test_activations_are_rounded_on_the_cpu_unless_the_level_says_no(name, dtype):
    options = (matmul(awkward_weight(8, 64)), "--quantize", name, "--dtype", dtype, *SPLIT_K)
    assert rewrite(*options, "--ep", "cpu").attributes(OURS, "accuracy_level") == [4]
    for more in ("--ep", "cpu", "--accuracy-level", 0), ("--dtype", "f16"):
        (node,) = rewrite(*options, *more).nodes(OURS)
        assert "accuracy_level" not in {attribute.name for attribute in node.attribute}
