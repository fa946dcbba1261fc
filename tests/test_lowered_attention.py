"""Each attribute and input of the attention operators is lowered rightly, or refused."""

import numpy as np
import onnx.reference
import pytest
from support.checks import assert_same_outputs, evaluate, random_feed
from support.cli import GQA, refuse, rewrite, save
from support.graph import Graph

MS, QNN = "com.microsoft", ("--ep", "qnn")
SOME = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 1]], bool)

ATTENTIONS = {
    "empty-row": (23, [SOME], {}),
    "empty-row-of-floats": (23, [np.where(SOME, 0.5, -np.inf).astype(np.float32)], {}),
    "emptied-by-causality": (23, [SOME], {"is_causal": 1}),
    "zero-scale": (23, [], {"scale": 0.0}),
    "softmax-in-f64": (23, [], {"softmax_precision": onnx.TensorProto.DOUBLE}),
    "short-mask": (24, [SOME[:, :3]], {}),
    "short-bias": (24, [np.float32([[0.5]] * 3)], {}),
    "lengths": (24, ["", "", "", np.array([2, 5])], {}),
    "causal-lengths": (24, ["", "", "", np.array([2, 5])], {"is_causal": 1}),
    "left-window": (25, [], {"left_window_size": 1, "is_causal": 1}),
    "both-windows": (25, [], {"left_window_size": 0, "right_window_size": 2}),
    "window-and-lengths": (25, ["", "", "", np.array([4, 5])], {"left_window_size": 1}),
    "window-and-past": (25, ["", *np.ones((2, 2, 2, 3, 8), np.float32)], {"left_window_size": 2}),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_follows_the_reference(name):
    opset, operands, attrs = ATTENTIONS[name]
    g = Graph(opset)
    q, k, v = g.input("q", [2, 4, 3, 8]), g.input("k", [2, 2, 5, 8]), g.input("v", [2, 2, 5, 8])
    g.output(g.Attention(q, k, v, *operands, **attrs), [2, 4, 3, 8])
    result = rewrite(g.model(), *QNN)
    assert "Attention" not in result.ops
    feed = random_feed(result.path)
    (expected,) = onnx.reference.ReferenceEvaluator(g.model()).run(None, feed)
    np.testing.assert_allclose(evaluate(result.path, feed)[0], expected, atol=1e-5)


GQA_INPUTS = "q k v past_k past_v last total cos sin positions bias sink k_scale v_scale"
GQA_INPUTS += " q_norm k_norm real"
TABLES = dict(zip(("cos", "sin"), Graph().random(2, 16, 8), strict=True))


def gqa(lengths, total, past, appended=3, inputs=None, **attrs):
    """Three new tokens to a row. Only the result and the keys are outputs."""
    g, rows = Graph(23), len(lengths)
    given = {
        "q": g.input("q", [rows, 3, 32]),
        "last": np.int32(lengths) - 1,
        "total": np.int32(total),
    }
    given |= {name: g.input(name, [rows, appended, 16]) for name in "kv"}
    given |= {name: g.input(name, [rows, 1, past, 16]) for name in ("past_k", "past_v")}
    operands = [(given | (inputs or {})).get(name, "") for name in GQA_INPUTS.split()]
    while isinstance(operands[-1], str) and not operands[-1]:
        operands.pop()
    g.op(GQA, *operands, out=["y", "a", "b"], domain=MS, num_heads=2, kv_num_heads=1, **attrs)
    g.output("y", [rows, 3, 32])
    return g.model()


def with_rope(positions):
    return {"inputs": TABLES | {"positions": np.array(positions)}, "do_rotary": 1}


GQAS = {
    "padded-first-call": gqa([2, 3], 3, 8, local_window_size=2),
    "smooth": gqa([6], 6, "past", smooth_softmax=1),
    "negative-softcap": gqa([6], 6, "past", softcap=-1.0),
    "bias": gqa([6], 6, "past", inputs={"bias": Graph().random(1, 2, 3, 6)}),
    "bias-on-a-static-cache": gqa([6], 6, 8, inputs={"bias": Graph().random(1, 1, 3, 6)}),
    "positions-of-a-first-call": gqa([3, 3], 3, 8, **with_rope([[2, 9, 5], [1, 0, 7]])),
    "positions-of-a-later-call": gqa([6], 6, 8, **with_rope([[2, 9, 5]])),
    "shared-cache": gqa([5], 5, 5, appended=0, inputs=TABLES, do_rotary=1, local_window_size=2),
}


@pytest.mark.parametrize("name", GQAS)
def test_gqa_follows_the_runtime(name):
    result = rewrite(GQAS[name], *QNN)
    assert GQA not in result.ops
    assert_same_outputs(result)


@pytest.mark.parametrize(("total", "past"), [(8, 8), (9, "past")])
def test_gqa_with_padded_chunks(total, past):
    model = gqa([4, 6], total, past, inputs=TABLES | {"real": np.int32([1, 3])}, do_rotary=1)
    result = rewrite(model, *QNN)
    feed, is_real = random_feed(result.source), np.arange(3) < [[1], [3]]
    actual, expected = (evaluate(path, feed)[0][is_real] for path in (result.path, result.source))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("attrs", "epsilons"),
    [
        ({"q_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}, [0.5, 0.25]),
        ({"qk_norm_epsilon": 0.125, "k_norm_epsilon": 0.25}, [0.125, 0.25]),
    ],
)
def test_each_norm_keeps_its_epsilon(attrs, epsilons):
    gains = dict.fromkeys(("q_norm", "k_norm"), Graph().random(16))
    result = rewrite(gqa([6], 6, "past", inputs=gains, **attrs), "--ep", "cpu")
    nodes = result.model.graph.node
    assert [a.f for node in nodes for a in node.attribute if "epsilon" in a.name] == epsilons


@pytest.mark.parametrize(
    ("attrs", "reason"),
    [
        ({"causal": 0}, "not causal"),
        ({"local_window_size": 0}, "window is empty"),
        ({"sliding_window_cache": 1, "local_window_size": 4}, "only a sliding window"),
        ({"v_quant_type": "PER_TENSOR"}, "quantized KV cache"),
    ],
)
def test_gqa_that_cannot_be_spelt_out_is_refused(attrs, reason):
    assert reason in refuse(save(gqa([6], 6, 8, **attrs)), *QNN)


def rope(positions, **attrs):
    g = Graph()
    y = g.RotaryEmbedding(g.input("x", [2, 3, 32]), positions, *TABLES.values(), domain=MS, **attrs)
    g.output(y, [2, 3, 32])
    return g.model()


def test_rope_counts_on_from_a_single_position():
    result = rewrite(rope(np.array([5])), *QNN)
    assert result.ops["RotaryEmbedding"] == 0
    assert_same_outputs(result)


def test_table_wider_than_the_rope_is_refused():
    model = rope(np.zeros((2, 3), np.int64), num_heads=2, rotary_embedding_dim=8)
    assert "half as wide" in refuse(save(model), *QNN)


@pytest.mark.parametrize(("mode", "start"), [("linear", 2), ("circular", 8)])
@pytest.mark.parametrize(("shape", "axis"), [([2, 5], 1), ([2, 5, 3], -2), ([2, 3, 4, 5], 3)])
def test_tensor_scatter_on_any_axis(shape, axis, mode, start):
    g = Graph(24)
    old, new = g.input("old", shape), g.input("new", [3 if n == 5 else n for n in shape])
    g.output(g.TensorScatter(old, new, [1, start], axis=axis, mode=mode), shape)
    result = rewrite(g.model(), *QNN)
    assert "TensorScatter" not in result.ops
    assert_same_outputs(result)
