"""Forms that a kernel gets wrong, though its registry has it, are neither made nor kept."""

import numpy as np
import onnx
import pytest
from support.checks import assert_same_outputs, assert_settled, evaluate, random_feed
from support.cli import rewrite, save
from support.formats import NBITS
from support.graph import Graph


@pytest.mark.parametrize("has_residual", [False, True])
def test_layer_norm_takes_a_large_mean_on_the_oldest_release(has_residual, oldest):
    g = Graph(18)
    x = g.input("x", [1, 4, 64])
    x = g.Add(x, g.Tanh(x)) if has_residual else x
    g.output(g.rms_norm(g.Sub(x, g.mean(x)), g.weight(64)))
    result = rewrite(g.model())
    assert result.ops["LayerNormalization"] == 1
    feed = {"x": g.random(1, 4, 64, mean=3000)}
    expected = evaluate(result.source, feed)
    np.testing.assert_allclose(oldest.evaluate(result.path, feed), expected, atol=2e-3)
    assert "1.27 or later" in rewrite(g.model(), "--ort-version", "1.28").stdout


@pytest.mark.parametrize("part", [2, 3], ids=["scales", "zero-points"])
def test_int8_kernel_gets_only_scales_that_it_can_pack(part, oldest):
    g = Graph(21)
    g.output(g.MatMul(g.input("x", [3, 128]), g.weight(128, 64)))
    made = rewrite(g.model(), "--quantize", "int8", output="made.onnx")
    tensor = made.initializer(made.nodes(NBITS)[0].input[part])
    declared = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    made.model.graph.input.append(declared)
    result = rewrite(save(made.model, "overridable.onnx"))
    assert result.attributes(NBITS, "accuracy_level") == [None]
    feed = random_feed(made.source)
    (expected,) = evaluate(made.source, feed)
    for (actual,) in oldest.evaluate(result.path, feed), evaluate(result.path, feed):
        assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("made_for", ["cpu", "webgpu"])
def test_f16_int8_matmul_between_nodes_that_the_runtime_casts(made_for, oldest):
    """The second stands for a model of an earlier release, with f16 scales and level 4."""
    g = Graph(21, np.float16)
    g.output(g.Softsign(g.MatMul(g.Softsign(g.input("x", [3, 128])), g.random(128, 64, scale=0.1))))
    made = rewrite(g.model(), "--quantize", "int8", "--ep", made_for, output="made.onnx")
    if made_for == "webgpu":
        made.nodes(NBITS)[0].attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    result = rewrite(save(made.model, "stored.onnx"))
    assert result.attributes(NBITS, "accuracy_level") == [4]
    feed = random_feed(made.source)
    expected = evaluate(made.source, feed)
    for actual in oldest.evaluate(result.path, feed), evaluate(result.path, feed):
        np.testing.assert_allclose(actual, expected, atol=0.03)


@pytest.mark.parametrize(("ep", "block", "width"), [("cuda", 256, 512), ("dml", 32, 96)])
def test_blocks_that_the_kernel_lacks_are_dequantized_with_a_warning(ep, block, width):
    g = Graph(18)
    g.output(g.MatMul(g.input("x", [3, width]), g.weight(width, 8)))
    result = rewrite(g.model(), "--quantize", "int8", "--block-size", block, "--ep", ep)
    assert (result.ops[NBITS], result.ops["DequantizeLinear"]) == (0, 1)
    assert "--block-size" in result.stderr
    feed = random_feed(result.source)
    (actual,), (expected,) = evaluate(result.path, feed), evaluate(result.source, feed)
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("source_type", [np.float32, np.float16])
def test_grouped_attention_without_a_past_in_f16(source_type, oldest):
    g = Graph(23, source_type)
    q, k = g.input("q", [1, 5, 64]), g.input("k", [1, 5, 32])
    g.output(g.Attention(q, k, k, q_num_heads=4, kv_num_heads=2))
    result = rewrite(g.model(), "--dtype", "f16", "--ort-version", "1.24")
    feed = random_feed(result.path)
    expected = evaluate(result.source, {name: x.astype(source_type) for name, x in feed.items()})
    np.testing.assert_allclose(oldest.evaluate(result.path, feed), expected, atol=5e-3)


def test_node_that_cuda_gets_wrong_in_f16_runs_in_f32():
    g = Graph(23, np.float16)
    g.output(g.Gelu(g.input("x", [1, 3]), approximate="tanh"))
    result = rewrite(g.model(), "--ep", "cuda", "--ort-version", "1.27")
    assert result.attributes("Cast", "to") == [onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16]
    assert_same_outputs(result, tolerance=2e-3)


def test_attention_with_odd_heads_is_replaced_for_cuda_in_f16():
    g = Graph(23, np.float16)
    q = g.input("q", [1, 2, 4, 10])
    g.output(g.Attention(q, q, q))
    result = rewrite(g.model(), "--ep", "cuda", "--ort-version", "1.27")
    assert (result.ops["Attention"], result.ops["MultiHeadAttention"]) == (0, 1)
    assert_same_outputs(result, tolerance=2e-3)


def test_attention_with_a_window_is_lowered_for_cuda():
    g = Graph(25)
    q = g.input("q", [1, 2, 6, 8])
    g.output(g.Attention(q, q, q, is_causal=1, left_window_size=2))
    result = rewrite(g.model(), "--ep", "cuda")
    assert result.ops["Attention"] == 0
    assert_same_outputs(result)


@pytest.mark.parametrize(("ep", "op"), [("cpu", "Squeeze"), ("cuda", "Gather")])
def test_size_for_cuda_does_not_share_the_buffer_of_its_shape(ep, op):
    g = Graph(18)
    x = g.Relu(g.input("x", ["n", 4]))
    g.output(g.Range(0, g.size(g.Tanh(x), 0), 1), dtype=np.int64)
    result = rewrite(g.model(), "--ep", ep)
    assert result.ops == {"Shape": 1, op: 1, "Range": 1}
    assert_same_outputs(result)
    assert_settled(result)
