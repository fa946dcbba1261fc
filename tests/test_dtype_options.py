"""--keep-io-types, --dtype-exclude, and what --dtype says about all that it leaves."""

import numpy as np
import onnx
import pytest
from support.checks import assert_same_interface, assert_settled
from support.cli import GQA, refuse, rewrite, save
from support.conversion import (
    F16,
    as_declared,
    assert_agrees_in_half,
    assert_close,
    convert,
    dense,
    interface_types,
    normal,
    operand_types,
    original_outputs,
    weight_types,
)
from support.decoder import Decoder
from support.graph import Graph

X = {"x": normal(2, 32)}


def layers():
    """The nodes /a/MatMul, /b/MatMul and /c/Gemm read the weights a.w, b.w and c.w."""
    g = Graph()
    x = dense(g, g.input("x", [2, 32]), name="a.w")
    x = g.MatMul(g.Relu(x), g.Transpose(g.constant(g.random(32, 32, scale=0.2), "b.w")))
    g.output(g.Gemm(g.Relu(x), g.constant(g.random(32, 32, scale=0.2), "c.w"), out="y"), [2, 32])
    matmuls = (node for node in g.proto.node if node.op_type in ("MatMul", "Gemm"))
    for layer, node in zip("abc", matmuls, strict=True):
        node.name = f"/{layer}/{node.op_type}"
    return g.model()


def test_keep_io_types_casts_at_the_ends():
    result = convert(layers(), X, "--keep-io-types")
    assert_same_interface(result)
    assert set(weight_types(result.model).values()) == {"float16"}
    assert result.ops["Cast"] == 2


def test_keep_io_types_with_an_output_that_is_read_again():
    g = Graph()
    g.output(dense(g, g.output(dense(g, g.input("x", [2, 32])), [2, 32])), [2, 32])
    result = convert(g.model(), X, "--keep-io-types")
    assert_same_interface(result)
    assert operand_types(result.model, "MatMul") == {"float16"}


@pytest.mark.usefixtures("short_context")
@pytest.mark.parametrize(("ep", "fused"), [("cpu", 2), ("cuda", 0)])
def test_keep_io_types_leaves_attention_in_the_type_of_its_cache(ep, fused):
    result = rewrite(Decoder().build(), *F16, "--keep-io-types", "--ep", ep)
    assert_same_interface(result)
    assert_agrees_in_half(result)
    assert_settled(result)
    assert result.ops[GQA] == fused
    assert set(weight_types(result.model).values()) == {"float16"}
    casts = result.nodes("Cast")
    assert not any(node.input[0].startswith("past") for node in casts)


def test_keep_io_types_names_a_weight_that_is_an_input():
    model = layers()
    model.graph.input.append(Graph().declare("a.w", [32, 32], np.float32))
    result = convert(model, X, "--keep-io-types")
    assert "'a.w' (4.00 KiB) stays f32: it is also an input" in result.stdout


@pytest.mark.parametrize(
    ("globs", "kept"),
    [
        (["/a/MatMul"], "a"),
        (["/b/*"], "b"),
        (["c.w"], "c"),
        (["b.w"], "b"),
        (["[ac].w"], "ac"),
        (["MatMul"], "ab"),
        (["Gemm", "a.*"], "ac"),
    ],
    ids=str,
)
def test_exclude_keeps_and_names_what_it_matches(globs, kept):
    options = [word for glob in globs for word in ("--dtype-exclude", glob)]
    result = convert(layers(), X, *options, settles=False)
    matmuls = [node for node in result.model.graph.node if node.op_type in ("MatMul", "Gemm")]
    for layer, node in zip("abc", matmuls, strict=True):
        is_kept = weight_types(result.model)[node.input[1]] == "float32"
        assert is_kept == (f"'{layer}.w' (4.00 KiB) stays f32" in result.stdout) == (layer in kept)
    assert set(interface_types(result.model).values()) == {"float16"}


def test_exclude_an_operator_that_has_no_weight():
    result = convert(layers(), X, "--dtype-exclude", "Relu")
    assert operand_types(result.model, "Relu") == {"float32"}
    assert set(weight_types(result.model).values()) == {"float16"}


def test_exclude_that_matches_nothing_is_refused():
    complaint = refuse(save(layers()), *F16, "--dtype-exclude", "a.w", "--dtype-exclude", "Conv")
    assert "'Conv' matches no node, weight or operator" in complaint


def test_exclude_of_everything_warns():
    result = rewrite(layers(), *F16, "--dtype-exclude", "*")
    assert "--dtype converts no node" in result.stderr


@pytest.mark.parametrize("option", [("--keep-io-types",), ("--dtype-exclude", "a.w")])
def test_option_without_dtype_is_refused(option):
    assert "need --dtype" in refuse(save(layers()), *option)


def test_each_large_weight_that_stays_is_named_with_its_reason():
    g = Graph()
    x = g.input("x", [2, 128])
    g.output(g.MatMul(x, g.constant(g.random(128, 128, scale=1e5), "huge")))
    g.output(g.Sin(g.MatMul(x, g.weight(128, 128, name="rates"))))
    g.output(g.op("Blend", x, g.weight(128, 128, name="foreign"), domain="org.example"))
    g.output(g.MatMul(g.cast(x, np.float64), g.constant(np.eye(128), "double")), dtype=np.float64)
    g.output(g.MatMul(x, g.weight(128, 128, name="usual")))
    lines = rewrite(g.model(), *F16).stdout.splitlines()
    for name, reason in [
        ("huge", "too large or too small"),
        ("rates", "feeds Sin or Cos"),
        ("foreign", "does not know its operator"),
        ("double", "f64 is never converted"),
    ]:
        assert any(f"'{name}' (" in line and reason in line for line in lines), name
    assert not any("'usual'" in line for line in lines)


def test_model_without_floats_warns():
    g = Graph()
    g.output(g.Neg(g.input("x", [2], np.int64)), [2], np.int64)
    result = rewrite(g.model(), *F16)
    assert "--dtype converts nothing" in result.stderr
    assert result.model == onnx.load(result.source)


@pytest.mark.parametrize("options", [("--only", "dtype"), ("--skip", "clean-up")])
def test_casts_that_come_to_do_nothing_go_without_a_clean_up(options, oldest):
    g = Graph()
    x = g.cast(g.Sigmoid(g.cast(dense(g, g.input("x", [2, 32])))))
    g.output(g.Cast(dense(g, x), to=onnx.TensorProto.FLOAT, out="y"))
    feed = {"x": normal(2, 32)}
    result = convert(g.model(), feed, *options)
    assert result.ops["Cast"] == 0
    assert interface_types(result.model) == {"x": "float16", "y": "float16"}
    actual = oldest.evaluate(result.path, as_declared(result.model, feed))
    assert_close(actual, original_outputs(result, feed))
