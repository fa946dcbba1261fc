"""The check before writing, and the minimum version that comes from it."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.checks import assert_same_outputs, evaluate, random_feed
from support.cli import GQA, refuse, rewrite, run, save
from support.decoder import Decoder
from support.formats import NBITS
from support.graph import Graph

MS = "com.microsoft"


def minimum_version(result):
    return re.search(r"ONNX Runtime (\S+) or later", result.stdout)[1]


def unary(op, opset, dtype=np.float32, ir_version=10, **attrs):
    g = Graph(opset, dtype)
    g.output(g.op(op, g.Identity(g.input("x", [2, 8])), **attrs))
    return g.model(ir_version)


def scatter_into_cache():
    g = Graph(24)
    g.output(g.TensorScatter(g.input("cache", [1, 2, 8, 4]), g.input("new", [1, 2, 3, 4])))
    return g.model()


NEEDS = {
    "opset-25": (unary("Relu", 25), "1.24"),
    "opset-26": (unary("Relu", 26), "1.25"),
    "opset-27": (unary("Relu", 27), "1.32"),
    "ir-13": (unary("Relu", 21, ir_version=13), "1.24"),
    "ir-14": (unary("Relu", 21, ir_version=14), "1.32"),
    "later-kernel": (scatter_into_cache(), "1.25"),
}

# What the oldest release says of those that it cannot load.
LOAD_ERRORS = {
    "opset-26": "Opset 26",
    "opset-27": "Opset 27",
    "ir-14": "IR version: 14",
    "later-kernel": "implementation for TensorScatter",
}


@pytest.mark.parametrize("name", NEEDS)
def test_minimum_version_is_that_of_the_runtime(name, oldest):
    model, version = NEEDS[name]
    result = rewrite(model, "--strict")
    assert minimum_version(result) == version
    assert_same_outputs(result)
    if version == "1.24":
        oldest.evaluate(result.path, random_feed(result.path))
    else:
        with pytest.raises(RuntimeError, match=LOAD_ERRORS[name]):
            oldest.call("load", str(result.path.resolve()), False)


@pytest.mark.parametrize(("name", "cause"), [("opset-27", "opset 27"), ("ir-14", "IR version 14")])
def test_release_that_cannot_load_the_result_is_refused(name, cause):
    complaint = refuse(save(NEEDS[name][0]), "--ort-version", "1.30")
    assert cause in complaint and "needs 1.32" in complaint


def test_later_kernel_is_lowered_for_a_named_release(oldest):
    result = rewrite(scatter_into_cache(), "--ort-version", "1.24")
    feed = random_feed(result.source)
    np.testing.assert_array_equal(oldest.evaluate(result.path, feed), evaluate(result.source, feed))
    assert "TensorScatter" in refuse(result.source, "--ort-version", "1.24", "--skip", "lower")


def test_node_of_the_input_opens_no_later_fusion():
    source = rewrite(
        Decoder(qk_norm="before-transpose", dtype=np.float16).build(),
        *("--skip", "gqa", "--max-seq-len", 32),
        output="fused.onnx",
    )
    result = rewrite(source.path, "--ep", "cuda", "--max-seq-len", 32)
    assert minimum_version(result) == "1.30"  # for the skip-norms in f16
    assert [len(node.input) < 14 for node in result.nodes(GQA)] == [True, True]


def test_later_attribute_at_its_default_is_dropped(oldest):
    fused = rewrite(Decoder().build(), "--max-seq-len", 32, output="fused.onnx")
    for node in fused.nodes(GQA):
        node.attribute.append(onnx.helper.make_attribute("causal", 1))
    result = rewrite(fused.model, "--ort-version", "1.24")
    assert result.attributes(GQA, "causal") == [None, None]
    oldest.call("load", str(result.path.resolve()), False)


def test_opset_that_no_release_has_is_said():
    result = rewrite(unary("Relu", 29))
    assert "which lacks opset 29" in result.stdout and "opset 29" in result.stderr


def test_fault_of_the_input_is_a_warning():
    result = rewrite(unary("Softplus", 21, np.int32))
    assert "Softplus" in result.stderr and "or later" not in result.stdout
    assert "--strict: 1 warning" in refuse(result.source, "-o", "strict.onnx", "--strict", status=1)


def test_node_that_we_made_and_the_target_lacks_is_an_error():
    g = Graph(21)
    g.output(g.MatMul(g.input("x", [2, 64]), g.weight(64, 8)))
    options = ("--quantize", "int4", "--ep", "onnx-standard", "--skip", "lower")
    complaint = refuse(save(g.model()), *options)
    assert "would not run" in complaint and NBITS in complaint


def test_ir_version_rises_with_the_types():
    g = Graph(23)
    g.output(g.MatMul(g.input("x", [2, 64]), g.weight(64, 8)), [2, 8])
    result = rewrite(g.model(10), "--quantize", "nvfp4", "--ep", "onnx-standard")
    assert result.model.ir_version == 11
    onnx.checker.check_model(result.model, full_check=True)


def test_capability_that_a_file_takes_away_is_not_kept():
    rows = [{"capability": "ms-gelu", "types": []}]
    Path("eps.json").write_text(json.dumps({"version": 1, "eps": [{"name": "cpu", "rows": rows}]}))
    result = rewrite(unary("QuickGelu", 21, domain=MS), "--ep-file", "eps.json")
    assert {node.domain for node in result.model.graph.node} == {""}
    assert_same_outputs(result)


def test_hardware_that_a_node_needs_is_said():
    model = Decoder(sinks=True, dtype=np.float16).build()
    document = run(save(model), "--ep", "cuda", "--max-seq-len", 32, "--report", "-").stdout
    assert "compute-capability" in {each["id"] for each in json.loads(document)["assumptions"]}


@pytest.mark.parametrize("ep", ["cpu", "onnx-standard"])
@pytest.mark.parametrize("op", ["RandomUniformLike", "Bernoulli"])
def test_node_whose_newest_version_has_no_kernel_is_said(op, ep):
    g = Graph(18)
    g.output(g.op(op, g.Sigmoid(g.MatMul(g.input("x", [2, 64]), g.weight(64, 8)))))
    assert "or later" in rewrite(g.model(), "--ep", ep, "--strict").stdout
    g.opset = 22
    assert (op in rewrite(g.model(), "--ep", ep).stderr) == (ep == "cpu")


def test_standard_result_keeps_the_kernels_of_its_nodes():
    decoder = Decoder(opset=18)
    model = decoder.build()
    model.graph.node.append(onnx.helper.make_node("RandomUniform", [], ["draw"], shape=[1]))
    model.graph.output.append(decoder.g.declare("draw", [1], np.float32))
    options = ("--ep", "onnx-standard", "--features", "static-cache", "--ort-version", "1.32")
    complaint = refuse(save(model), *options, "--max-seq-len", 32)
    assert "RandomUniform" in complaint and "no kernel" in complaint


@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ("--padding any --features static-cache --max-seq-len 32", "--padding any"),
        ("--max-seq-len 32 --skip gqa", "--max-seq-len"),
        ("--max-seq-len 32 --link-weights", "--link-weights"),
    ],
)
def test_option_without_an_effect_warns(options, ignored):
    assert f"{ignored} is ignored" in rewrite(Decoder().build(), *options.split()).stderr
