"""Damage that touches few tokens, or that would loosen the check if the second model had a say."""

import logging
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from support.checks import RUNTIME
from support.cli import GQA, refuse, rewrite, run, save
from support.corpus import exports, needs_exports
from support.decoder import Decoder, tiny
from support.graph import Graph
from support.verification import scenarios_of, verification

pytestmark = pytest.mark.usefixtures("short_context")

COS, SIN = 7, 8  # among the inputs of GroupQueryAttention


def edit(model: onnx.ModelProto, name: str, where: object, change) -> onnx.ModelProto:
    model = onnx.load_from_string(model.SerializeToString())
    tensor = next(t for t in model.graph.initializer if t.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array[where] = change(array[where])
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return model


def with_rope_spoilt(result, rows: slice, change=np.negative) -> onnx.ModelProto:
    return edit(result.model, result.nodes(GQA)[0].input[SIN], rows, change)


def differing(document: dict) -> list[str]:
    return [row["name"] for row in document["scenarios"] if row["status"] == "differs"]


def after_logits(model: onnx.ModelProto, *steps: tuple[str, list[str], dict]) -> onnx.ModelProto:
    next(node for node in model.graph.node if "logits" in node.output).output[0] = "step0"
    for i, (op, operands, attributes) in enumerate(steps):
        out = "logits" if i + 1 == len(steps) else f"step{i + 1}"
        model.graph.node.append(helper.make_node(op, [f"step{i}", *operands], [out], **attributes))
    return model


@needs_exports("corpus")
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_fault_in_one_expert_or_some_tokens_of_a_mixture_fails(dtype):
    source = Path("model.onnx")
    source.write_bytes(exports("corpus")["mixtral-dynamo-fp32"])
    result = rewrite(source, "--ep", "cuda", "--dtype", dtype)
    verification(source, result.path)
    stack = [t for t in result.model.graph.initializer if len(t.dims) == 3][-1]
    for expert in range(stack.dims[0]):
        report = verification(
            source, edit(result.model, stack.name, expert, np.zeros_like), status=1
        )
        assert stack.name in report["weights"]["faults"][0]["name"]
    assert "prefill" in differing(
        verification(source, with_rope_spoilt(result, slice(45, 66)), status=1)
    )


def test_a_float_matrix_of_zeros_is_a_fault():
    result = rewrite(tiny())
    name = next(t.name for t in result.model.graph.initializer if "down_proj" in t.name)
    report = verification(result.source, edit(result.model, name, ..., np.zeros_like), status=1)
    assert [fault["reason"] for fault in report["weights"]["faults"]] == ["it is all zeros"]


def encoder(heeds_mask: bool, pools: bool) -> onnx.ModelProto:
    """Its output is [batch, tokens], or else as wide as the first scenarios are long."""
    g = Graph()
    ids, mask = (g.input(name, ["b", "n"], np.int64) for name in ("input_ids", "attention_mask"))
    x = g.Gather(g.weight(64, 32), ids)
    weights = g.Cast(mask if heeds_mask else g.Max(mask, 1), to=TensorProto.FLOAT)
    mean = g.ReduceSum(g.Mul(x, g.Unsqueeze(weights, [2])), [1])
    if pools:
        g.output(g.Squeeze(mean, [1], out="y"), ["b", 32])
    else:
        g.output(g.ReduceSum(g.Mul(x, mean), [2], keepdims=0, out="y"), ["b", "n"])
    return g.model()


@pytest.mark.parametrize("pools", [False, True])
def test_an_encoder_that_ignores_its_mask_fails(pools):
    report = verification(encoder(True, pools), encoder(False, pools), status=1)
    assert differing(report) == ["left padding", "right padding"]


def test_an_argmax_in_the_second_model_loosens_nothing():
    result = rewrite(Decoder().build(), "--dtype", "f16")
    model = with_rope_spoilt(result, slice(62, 66))
    model.graph.node.append(helper.make_node("ArgMax", ["logits"], ["next"], axis=-1))
    model.graph.output.append(helper.make_tensor_value_info("next", TensorProto.INT64, None))
    report = verification(result.source, model, status=1)
    assert {trial["quantile"] for trial in report["trials"]} == {1}


def test_a_cast_in_the_second_model_does_not_loosen_the_check_of_the_graph():
    result = rewrite(Decoder().build())
    casts = [("Cast", [], {"to": to}) for to in (TensorProto.BFLOAT16, TensorProto.FLOAT)]
    report = verification(result.source, after_logits(result.model, *casts))
    assert report["trials"][0]["tolerance"] == 1e-4


def test_a_context_too_short_for_the_scenarios_is_a_warning():
    result = rewrite(Decoder().build(), "--max-seq-len", 8)
    assert "takes only 8 tokens" in verification(result.source, result.path)["warnings"][0]


def test_far_positions_and_given_tokens_reach_the_rest_of_a_rope_table():
    result = rewrite(Decoder().build())
    late = with_rope_spoilt(result, slice(66, None))
    assert differing(verification(result.source, late, status=1)) == ["far positions"]
    np.save("ids.npy", np.arange(200) % 64)
    middle = with_rope_spoilt(result, slice(100, 150))
    report = verification(result.source, middle, "--tokens", "ids.npy", status=1)
    assert differing(report) == ["given tokens"]


def test_nan_anywhere_in_the_given_text_fails():
    result = rewrite(Decoder().build())
    Path("ids.json").write_text(str([[1, 2, 3], [i % 64 for i in range(200)]]))
    spoilt = with_rope_spoilt(result, slice(100, 150), lambda rows: rows * np.nan)
    assert not differing(verification(result.source, spoilt, "--tokens", "ids.json", status=1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True, "weight_type": quantization.QuantType.QUInt8},
        {"reduce_range": True},
    ],
)
def test_dynamic_quantization_is_checked_weight_by_weight(options, caplog):
    caplog.set_level(logging.ERROR)
    source, path = save(Decoder().build()), Path("int8.onnx")
    quantization.quantize_dynamic(source, path, **options)
    report = verification(source, path)
    assert report["weights"]["found"] == report["weights"]["matrices"] > 10
    assert report["trials"][0]["tolerance"] == 1e-4
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.name.endswith("_quantized"):
            spoilt = edit(model, tensor.name, 3, lambda row: row[::-1])
            assert verification(source, spoilt, status=1)["weights"]["faults"]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(1.02), "gain"))
    verification(source, after_logits(model, ("Mul", ["gain"], {})), status=1)


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_static_quantization_passes(form):
    g = Graph()
    g.output(
        g.MatMul(g.Relu(g.MatMul(g.input("x", ["n", 32]), g.weight(32, 32))), g.weight(32, 32))
    )
    source = save(g.model())

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": g.rng.uniform(-1, 1, (64, 32)).astype(np.float32)}])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(source, "int8.onnx", Reader(), quant_format=form)
    verification(source, Path("int8.onnx"))


def test_a_mask_alone_decides_the_sizes_of_a_call():
    result = rewrite(Decoder().build())
    np.save("attention_mask.npy", [[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])
    report = verification(result.source, result.path, "--inputs", "attention_mask.npy")
    assert scenarios_of(report)["given inputs"]["status"] == "same"


@pytest.mark.parametrize("writer", ["--html", "--markdown", "--report", "-o"])
@pytest.mark.parametrize("reader", [("--tokens", "d/input_ids.npy"), ("--inputs", "d")])
def test_no_output_replaces_a_file_that_is_read(reader, writer):
    Path("d").mkdir()
    np.save("d/input_ids.npy", [[1, 2, 3]])
    options = ("--verify", "--ort-lib", RUNTIME, *reader, writer, "d/input_ids.npy")
    assert "is read by another option" in refuse(tiny(), *options)


def test_rows_of_a_table_of_tokens_are_sequences():
    source = tiny()
    np.savetxt("ids.txt", np.arange(12).reshape(3, 4), fmt="%d")
    assert verification(source, source, "--tokens", "ids.txt")["quality"]["tokens"] == 9
    np.savez("ids.npz", [1, 2])
    np.save("flags.npy", [True, False])
    assert ".npy array" in refuse("verify", source, source, "--tokens", "ids.npz")
    assert "integers" in refuse("verify", source, source, "--tokens", "flags.npy")


def test_the_summary_leaves_to_the_caller_what_the_guard_cannot_see():
    unchecked, _, checked = run(tiny()).stdout.partition("The model checks these itself")
    assert "from 0" in unchecked and "in every call or in none" in unchecked
    assert "from 0" not in checked


def test_a_divergence_that_only_the_text_shows_fails():
    result = rewrite(Decoder().build())
    Path("ids.json").write_text(str([[1, 2, 3], [i % 64 for i in range(200)]]))
    spoilt = with_rope_spoilt(result, slice(100, 150), lambda rows: -rows)
    assert not differing(verification(result.source, spoilt, "--tokens", "ids.json", status=1))
