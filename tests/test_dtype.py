"""--dtype: how weights are rounded, and what becomes of a decoder."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from compare_decoders import Scenario, generate, open_model
from onnx import TensorProto, numpy_helper
from support.checks import VERIFY, assert_settled, evaluate
from support.cli import GQA, refuse, rewrite, save
from support.conversion import F16, assert_agrees_in_half
from support.decoder import Decoder, tiny
from support.graph import Graph
from support.tensors import assert_holds, noise, save_external

pytestmark = pytest.mark.usefixtures("short_context")

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
CODES = {"f32": TensorProto.FLOAT, "f16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}


def interface(model):
    return {v.name: v.type.tensor_type.elem_type for v in (*model.graph.input, *model.graph.output)}


def inferred_types(model):
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    return {v.name: v.type.tensor_type.elem_type for v in graph.value_info}


def matmul(weight):
    g = Graph(dtype=weight.dtype)
    g.MatMul(g.input("x", [1, weight.shape[0]]), g.constant(weight, "dense.weight"), out="y")
    g.output("y", [1, weight.shape[1]])
    return g.model()


@pytest.mark.parametrize("shape", [(3, 5), (301, 1031)])
@pytest.mark.parametrize(("old", "new"), [(a, b) for a in TYPES for b in TYPES if a != b])
def test_weights_round_to_nearest_even(old, new, shape):
    """Random bits reach subnormals, and in the narrow types they reach ties too."""
    weight = noise(shape, TYPES[old]).copy()
    with np.errstate(invalid="ignore"):
        weight[~(np.abs(weight.astype(np.float32)) < 65000)] = 1
    weight[0, :4] = 1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 1 + 3 * 2.0**-8
    result = rewrite(save_external(matmul(weight)), "--dtype", new, "--ep", "cuda")
    assert_holds(result.initializer("dense.weight"), weight.astype(np.float32).astype(TYPES[new]))
    assert result.ops == {"MatMul": 1}


@pytest.mark.parametrize("value", [65520, -1e6])
def test_weight_that_overflows_stays_and_is_named(value):
    weight = np.ones((30, 50), np.float32)
    weight[-1, -1] = value
    result = rewrite(matmul(weight), *F16)
    assert_holds(result.initializer("dense.weight"), weight)
    assert "'dense.weight' (5.86 KiB) stays f32" in result.stdout
    x = np.full((1, 30), 2, np.float16)
    np.testing.assert_array_equal(evaluate(result.path, {"x": x})[0], x @ weight, strict=True)


@pytest.mark.parametrize("value", [65520, -1e6])
def test_overflow_beyond_the_sample_of_a_weight_is_refused(value):
    weight = np.ones((301, 1031), np.float32)
    weight[-1, -1] = value
    complaint = refuse(save(matmul(weight)), *F16)
    assert "'dense.weight'" in complaint and "--dtype-exclude" in complaint
    result = rewrite(matmul(weight), *F16, "--dtype-exclude", "dense.weight")
    assert_holds(result.initializer("dense.weight"), weight)


def test_largest_f16_fits():
    result = rewrite(matmul(np.full((3, 5), 65504, np.float32)), *F16)
    assert_holds(result.initializer("dense.weight"), np.full((3, 5), 65504, np.float16))


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("opset", [13, 18, 23])
def test_fp32_export_gets_gqa_on_cuda(opset, dtype):
    model = Decoder(opset=opset).build()
    assert rewrite(model, "--ep", "cuda").ops[GQA] == 0
    result = rewrite(model, "--ep", "cuda", "--dtype", dtype)
    assert result.ops[GQA] == 2
    assert interface(result.model) == {
        name: CODES[dtype] if code == TensorProto.FLOAT else code
        for name, code in interface(model).items()
    }
    assert all(t.data_type == CODES[dtype] for t in result.model.graph.initializer if t.dims[1:])
    if dtype == "f16":
        assert_agrees_in_half(result)
    assert_settled(result)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("opset", [12, 13, 18, 23])
def test_unfused_result_is_well_typed(opset, dtype):
    result = rewrite(Decoder(opset=opset).build(), "--ep", "onnx-standard", "--dtype", dtype)
    onnx.checker.check_model(result.model, full_check=True)
    assert interface(result.model)["logits"] == CODES[dtype]
    assert_settled(result)


@pytest.mark.parametrize("form", ["additive", "arithmetic", "ten-thousand", "select", "fill"])
def test_mask_constants_stay_finite(form):
    result = rewrite(Decoder(mask_form=form).build(), *F16, "--skip", "gqa")
    for tensor in result.model.graph.initializer:
        assert np.isfinite(numpy_helper.to_array(tensor)).all(), tensor.name
    assert_agrees_in_half(result)
    assert_settled(result)


def test_lowest_f32_is_finite_in_bf16():
    result = rewrite(Decoder(mask_form="select").build(), "--dtype", "bf16", "--skip", "gqa")
    for tensor in result.model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        assert array.dtype.kind == "i" or np.isfinite(array.astype(ml_dtypes.bfloat16)).all()


@pytest.mark.parametrize("ep", ["cpu", "qnn"])
def test_norm_takes_values_whose_squares_overflow(ep):
    g = Graph()
    g.Identity(g.rms_norm(g.input("x", [1, 2, 64]), g.random(64, mean=1)), out="y")
    g.output("y", [1, 2, 64])
    result = rewrite(g.model(), *F16, "--ep", ep)
    x = g.random(1, 2, 64, scale=3000).astype(np.float16)
    (expected,) = evaluate(result.source, {"x": x.astype(np.float32)})
    np.testing.assert_allclose(evaluate(result.path, {"x": x})[0], expected, rtol=3e-3)


def test_statistics_and_angles_stay_f32():
    """The CPU provider widens f16 by itself, so only the types can show this."""
    result = rewrite(Decoder().build(), *F16, "--ep", "qnn")
    types = inferred_types(result.model)
    for op in ("Pow", "ReduceMean", "Sqrt", "Cos", "Sin"):
        assert {types[node.input[0]] for node in result.nodes(op)} == {TensorProto.FLOAT}, op
    assert {types[node.input[0]] for node in result.nodes("MatMul")} == {TensorProto.FLOAT16}


def test_rope_table_is_rounded_only_at_the_end():
    model, options = Decoder().build(), ("--max-seq-len", 8192)
    wide, half = rewrite(model, *options), rewrite(model, *options, *F16, output="half.onnx")
    for index in (7, 8):
        table = numpy_helper.to_array(wide.initializer(wide.nodes(GQA)[0].input[index]))
        assert_holds(half.initializer(half.nodes(GQA)[0].input[index]), table.astype(np.float16))


def test_half_model_widens():
    result = rewrite(tiny(), "--dtype", "f32")
    assert {t.data_type for t in result.model.graph.initializer if t.dims[1:]} == {CODES["f32"]}
    assert generate(open_model(result.path), Scenario(("1",), ())).dtype == np.float32
    assert_agrees_in_half(result)
    assert_settled(result)


@pytest.mark.parametrize("weights", ["folded", "int4-zero-points"])
def test_fused_model_converts(weights):
    fused = rewrite(Decoder(weights=weights, biased="qkv").build(), output="fused.onnx")
    result = rewrite(fused.path, *F16)
    assert result.ops[GQA] == 2
    assert_agrees_in_half(result)


def test_own_type_changes_nothing():
    model = Decoder().build()
    assert rewrite(model).model == rewrite(model, "--dtype", "f32", output="b/out.onnx").model


def test_tied_table_stays_tied():
    result = rewrite(tiny("--dtype", "float32"), *F16)
    embedding = result.initializer("model.embed_tokens.weight")
    assert embedding.data_type == TensorProto.FLOAT16
    assert sum(embedding.name in node.input for node in result.model.graph.node) == 2


def test_bf16_chooses_cuda_and_is_refused_on_cpu():
    assert "cuda" in rewrite(Decoder().build(), "--dtype", "bf16").stdout
    assert "cuda" in refuse("model.onnx", "--dtype", "bf16", "--ep", "cpu")


@pytest.mark.parametrize("name", ["f64", "int8", "half", ""])
def test_other_types_are_refused(name):
    assert "f16, bf16 or f32" in refuse(tiny(), "--dtype", name)


@pytest.mark.parametrize(("old", "new"), [("float32", "f16"), ("float16", "f32")])
def test_verify_allows_for_the_type(old, new):
    result = rewrite(tiny("--dtype", old), "--dtype", new, *VERIFY)
    assert interface(result.model)["present.0.key"] == CODES[new]
