"""--dtype on models that are no plain decoder: other operators, old formats, and odd interfaces."""

import os

import numpy as np
import onnx
import pytest
from compare_decoders import empty_cache
from onnx import TensorProto, numpy_helper
from support.checks import VERIFY, assert_settled, session_for
from support.cli import rewrite, run, save
from support.conversion import (
    F16,
    convert,
    dense,
    interface_types,
    normal,
    operand_types,
    weight_types,
)
from support.decoder import Decoder
from support.graph import Graph

X = {"x": normal(2, 32)}
IMAGE = {"x": normal(2, 3, 8, 8)}
HALF = {"float16"}


def types_of(named):
    return set(named.values())


@pytest.mark.parametrize("op", ["HardSigmoid", "HardSwish", "LogSoftmax", "Mish", "Selu", "Atan"])
def test_operator_that_no_pass_has_a_rule_for(op):
    g = Graph()
    g.output(g.op(op, dense(g, g.op(op, dense(g, g.input("x", [2, 32]))))))
    result = convert(g.model(), X, "--strict")
    assert types_of(weight_types(result.model)) == HALF
    assert types_of(interface_types(result.model)) == HALF


def test_operator_of_another_domain_keeps_its_types():
    g = Graph()
    inner = g.op("Blend", dense(g, g.input("x", [2, 32])), domain="org.example")
    g.proto.value_info.append(g.declare(inner, [2, 32], np.float32))
    g.output(dense(g, inner), [2, 32])
    result = rewrite(g.model(), *F16)
    assert [n.op_type for n in result.model.graph.node] == [
        "MatMul",
        "Cast",
        "Blend",
        "Cast",
        "MatMul",
    ]
    assert operand_types(result.model, "Blend") == {"float32"}
    assert operand_types(result.model, "MatMul") == HALF


def cnn(opset):
    g = Graph(opset)
    x = g.Conv(g.input("x", ["n", 3, 8, 8]), g.random(8, 3, 3, 3, scale=0.2), pads=[1] * 4)
    x = g.BatchNormalization(x, *(g.random(8, scale=0.1, mean=1) for _ in range(4)))
    small = g.MaxPool(g.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    scales = np.float32([1, 1, 2, 2])
    if opset < 9:
        large = g.Upsample(small, scales=scales.tolist())
    elif opset < 11:
        large = g.op("Upsample" if opset == 9 else "Resize", small, scales)
    else:
        large = g.Resize(small, np.float32([]), scales)
    pooled = g.Flatten(g.GlobalAveragePool(g.Concat(x, large, axis=1)))
    g.output(g.Gemm(pooled, g.random(10, 16, scale=0.25), g.random(10), transB=1), ["n", 10])
    return g


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 13, 22])
def test_cnn(opset):
    result = convert(cnn(opset).model(), IMAGE)
    assert types_of(weight_types(result.model)) == HALF
    assert result.ops["Cast"] == 0
    assert result.model.opset_import[0].version == opset


def list_weights_as_inputs(g):
    for tensor in g.proto.initializer:
        g.input(tensor.name, tensor.dims)
    return g


def test_weights_of_ir_3_become_constants():
    result = convert(list_weights_as_inputs(cnn(8)).model(ir_version=3), IMAGE)
    onnx.checker.check_model(result.model, full_check=True)
    assert types_of(weight_types(result.model)) == HALF
    assert [value.name for value in result.model.graph.input] == ["x"]


def test_weight_that_is_an_input_can_still_be_overridden():
    g = Graph()
    g.output(dense(g, g.input("x", [2, 32]), name="w"))
    model = list_weights_as_inputs(g).model()
    assert weight_types(convert(model, X).model) == {"w": "float16"}
    convert(model, X | {"w": normal(32, 32)})


def recurrent(op, gates, opset=14):
    g = Graph(opset)
    weights = [g.random(2, gates * 16, width, scale=0.2) for width in (32, 16)]
    operands = g.input("x", ["steps", 1, 32]), *weights, g.random(2, gates * 32, scale=0.1)
    states, last = g.op(op, *operands, hidden_size=16, direction="bidirectional", out=2)
    g.output(states, ["steps", 2, 1, 16])
    g.output(last, [2, 1, 16])
    return g.model()


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_operator(op, gates):
    result = convert(recurrent(op, gates), {"x": normal(5, 1, 32)}, *VERIFY)
    assert types_of(weight_types(result.model)) == HALF
    assert result.ops == {op: 1}


def experts(scatter, opset=18):
    """Each token goes to its best expert, and a scatter adds up what the experts give."""
    g = Graph(opset)
    x = g.input("x", [2, 32])
    share, best = g.TopK(g.Softmax(dense(g, x, 32, 4)), [1], out=2)
    stack = g.constant(g.random(4, 32, 32, scale=0.2), "experts")
    y = g.Mul(g.Einsum(x, g.Gather(stack, g.Squeeze(best, [1])), equation="ti,tio->to"), share)
    rows = np.zeros((2, 32 if scatter == "ScatterElements" else 1), np.int64)
    g.output(g.op(scatter, x, rows, y, reduction="add"), [2, 32])
    return g.model()


@pytest.mark.parametrize("scatter", ["ScatterElements", "ScatterND"])
def test_stacked_experts_convert_and_their_sum_runs(scatter):
    result = convert(experts(scatter), X)
    assert weight_types(result.model)["experts"] == "float16"
    assert operand_types(result.model, scatter) == {"float32"}


def test_statically_quantized_convolution_keeps_its_scales():
    g = Graph(13)
    grid = np.float32(0.05), np.uint8(128)
    codes = g.rng.integers(-50, 50, (3, 3, 1, 1), np.int8), np.float32(0.01), np.int8(0)
    x = g.QLinearConv(g.QuantizeLinear(g.input("x", [2, 3, 8, 8]), *grid), *grid, *codes, *grid)
    g.output(g.Conv(g.DequantizeLinear(x, *grid), g.weight(4, 3, 1, 1, name="w")))
    assert weight_types(convert(g.model(), IMAGE).model)["w"] == "float16"


@pytest.mark.parametrize("opset", [21, 23, 24])
def test_weights_are_dequantized_in_f32_where_nothing_does_it_in_bf16(opset):
    """On 1.24, cuda leaves DequantizeLinear of opset 23 to the CPU, which has no bf16 either."""
    g = Graph(opset)
    weight = g.DequantizeLinear(g.rng.integers(0, 255, (32, 32), np.uint8), np.float32(0.01))
    g.output(g.MatMul(g.input("x", [2, 32]), weight))
    result = rewrite(g.model(), "--ep", "cuda", "--dtype", "bf16").model
    (scale,) = [tensor for tensor in result.graph.initializer if not tensor.dims]
    assert scale.data_type == TensorProto.FLOAT
    assert operand_types(result, "MatMul") == {"bfloat16"}


def test_operator_that_makes_floats_from_none():
    g = Graph()
    g.output(g.MatMul(g.EyeLike(g.input("i", [2, 2], np.int32), dtype=TensorProto.FLOAT), "x"))
    g.input("x", [2, 32])
    result = convert(g.model(), X | {"i": np.zeros((2, 2))})
    assert operand_types(result.model, "MatMul") == HALF


def test_bit_cast_keeps_its_width():
    g = Graph(26)
    g.output(dense(g, g.BitCast(g.input("bits", [2, 32], np.int32), to=TensorProto.FLOAT)))
    result = convert(g.model(13), {"bits": X["x"].view(np.int32)})
    assert types_of(weight_types(result.model)) == HALF


def test_operator_whose_attributes_have_its_type():
    g = Graph()
    tensors = {
        "nodes_splits": np.float32([0]),
        "nodes_modes": np.uint8([0]),
        "leaf_weights": np.float32([-1, 1]),
    }
    one_split = {
        **{name: numpy_helper.from_array(array) for name, array in tensors.items()},
        **dict.fromkeys(("tree_roots", "nodes_featureids", "nodes_truenodeids"), [0]),
        **dict.fromkeys(("nodes_trueleafs", "nodes_falseleafs", "nodes_falsenodeids"), [1]),
    }
    x = dense(g, g.input("x", [2, 32]))
    g.output(
        g.TreeEnsemble(x, domain="ai.onnx.ml", n_targets=1, leaf_targetids=[0, 0], **one_split)
    )
    model = g.model()
    model.opset_import[1].version = 5
    assert types_of(weight_types(convert(model, X).model)) == HALF


@pytest.mark.parametrize(("number", "dtype"), [(2, "float16"), (1e6, "float32")])
def test_output_that_is_a_constant_node(number, dtype):
    g = Graph()
    g.output(g.Constant(value_floats=[float(number)], out="y"), [1])
    assert interface_types(convert(g.model(), {}).model) == {"y": dtype}


def test_outputs_that_no_node_makes():
    g = Graph()
    g.output(g.Add(g.input("x", [2, 32]), g.weight(32, name="anchors")), [2, 32])
    g.output("anchors", [32])
    g.output("x", [2, 32])
    result = convert(g.model(), X)
    onnx.checker.check_model(result.model, full_check=True)
    assert types_of(interface_types(result.model)) == HALF


def test_second_ids_are_tokens_and_not_positions():
    """An encoder and its decoder in one graph, with one embedding."""
    g = Graph()
    table = g.weight(50, 32, name="shared")

    def attend(ids, context=None):
        x = g.rms_norm(g.Gather(table, g.input(ids, [1, 4], np.int64)), g.random(32, mean=1))
        keys, values = dense(g, context or x), dense(g, context or x)
        scores = g.MatMul(g.Mul(dense(g, x), 0.05), g.Transpose(keys, perm=[0, 2, 1]))
        return g.Add(x, g.MatMul(g.Softmax(scores), values))

    g.output(attend("target", attend("source")))
    result = convert(g.model(), {"source": [[1, 2, 3, 4]], "target": [[5, 6, 7, 8]]})
    assert types_of(weight_types(result.model)) == HALF


def test_with_int8_weights_verifies():
    g = Graph()
    y = dense(g, g.Add(g.input("x", ["n", 64]), 1.0), 64, 64)
    g.output(g.Add(y, y), ["n", 64])
    result = rewrite(g.model(), *F16, "--quantize", "int8", *VERIFY)
    assert result.ops["MatMulNBits"] == 1


@pytest.mark.usefixtures("short_context")
@pytest.mark.parametrize("ep", ["trt-rtx", "webgpu", "qnn"])
def test_second_run_leaves_a_decoder_as_it_is(ep):
    assert_settled(rewrite(Decoder().build(), *F16, "--ep", ep))


def test_time_is_linear_in_the_outputs():
    def seconds(count):
        graph = onnx.GraphProto(name="graph", input=[Graph().declare("x", [1], None)])
        for i in range(count):
            graph.node.add(op_type="LeakyRelu", input=["x"], output=[f"y{i}"])
            graph.output.add(name=f"y{i}", type=graph.input[0].type)
        path = save(onnx.helper.make_model(graph, opset_imports=Graph().model().opset_import))
        start = os.times().children_user
        run(path, *F16, "--keep-io-types", "--dry-run")
        return os.times().children_user - start

    assert seconds(20_000) < 30 * max(seconds(2_000), 0.02)


# bf16, which the CPU cannot run.


def bf16_result(model, ep):
    result = rewrite(model, "--dtype", "bf16", "--ep", ep)
    onnx.checker.check_model(result.model, full_check=True)
    assert_settled(result)
    return result


@pytest.mark.parametrize("ep", ["cuda", "onnx-standard"])
@pytest.mark.parametrize("op", ["Cos", "Sin", "Softplus"])
def test_bf16_goes_around_an_operator_that_lacks_it(op, ep):
    g = Graph(17)
    g.output(dense(g, g.op(op, g.input("x", [2, 32]))), [2, 32])
    model = bf16_result(g.model(), ep).model
    assert operand_types(model, op) == {"float32"}
    assert operand_types(model, "MatMul") == {"bfloat16"}


@pytest.mark.parametrize("ep", ["cuda", "onnx-standard"])
def test_bf16_experts_are_valid(ep):
    model = bf16_result(experts("ScatterElements"), ep).model
    assert operand_types(model, "TopK") == operand_types(model, "Einsum") == {"float32"}
    assert operand_types(model, "MatMul") == {"bfloat16"}


def test_bf16_is_widened_for_an_operator_that_only_measures():
    """At this opset, ONNX Runtime 1.24 has no Size for bf16."""
    g = Graph(25)
    g.output(g.Size(g.input("x", ["n"])), [], np.int64)
    assert operand_types(rewrite(g.model(), "--dtype", "bf16").model, "Size") == {"float32"}


def test_bf16_raises_the_opset_for_a_convolution():
    model = bf16_result(cnn(13).model(), "onnx-standard").model
    assert model.opset_import[0].version == 22
    assert types_of(weight_types(model)) == {"bfloat16"}


def test_bf16_raises_the_opset_no_further_than_it_needs():
    g = Graph(11)
    g.output(dense(g, g.input("x", [2, 32])), [2, 32])
    assert bf16_result(g.model(), "cuda").model.opset_import[0].version == 16


def test_masked_scores_stay_finite_in_f16():
    """Or left padding, which sees no key, gets NaN. The CPU rounds only what leaves the graph."""
    result = rewrite(Decoder(scale=8.0).build(), "--dtype", "f16", "--skip", "gqa")
    scores = [node.input[0] for node in result.nodes("Softmax")]
    result.model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in scores)
    session, ids = session_for(save(result.model)), np.arange(8)[None]
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "position_ids": ids}
    feed |= {name: past.astype(np.float16) for name, past in empty_cache(session, 1, {}).items()}
    assert all(np.isfinite(array).all() for array in session.run(scores, feed))
